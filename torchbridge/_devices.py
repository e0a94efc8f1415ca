"""DLPack's device types beside torch's."""

import torch

CPU, CUDA, CUDA_HOST, ROCM, ROCM_HOST, EXTENSION, CUDA_MANAGED, XPU = 1, 2, 3, 10, 11, 12, 13, 14
HOST = (CPU, CUDA_HOST, ROCM_HOST)
CUDA_MEMORY = (CUDA, CUDA_MANAGED)

# A ROCm build of torch calls its GPUs "cuda".
TORCH_GPU = ROCM if torch.version.hip else CUDA
_TORCH_TYPES = {
    CUDA: "cuda",
    CUDA_MANAGED: "cuda",
    ROCM: "cuda" if TORCH_GPU == ROCM else "hip",
    XPU: "xpu",
    EXTENSION: "privateuseone",
}


def torch_device(kind: int, index: int) -> torch.device:
    if kind in HOST:
        return torch.device("cpu")
    device = torch.device(_TORCH_TYPES[kind], index)
    if device.index != index:  # Torch wraps an index that it cannot hold.
        raise BufferError(f"torch cannot name {name(kind, index)}: the index is too large")
    return device


def name(kind: int, index: int) -> str:
    """For messages. A negative index means any."""
    if kind in HOST:
        return "cpu"
    return _TORCH_TYPES[kind] + (f":{index}" if index >= 0 else "")


def is_usable(kind: int, index: int) -> bool:
    """Whether the running torch can make tensors there."""
    if kind in HOST:
        return True
    if kind in (*CUDA_MEMORY, ROCM):
        return (kind == ROCM) == (TORCH_GPU == ROCM) and index < torch.cuda.device_count()
    backend = getattr(torch, torch.device(_TORCH_TYPES[kind]).type, None)
    return backend is not None and bool(index < backend.device_count())


def usable_torch_device(kind: int, index: int) -> torch.device:
    if not is_usable(kind, index):
        raise BufferError(
            f"torch {torch.__version__} has no device {name(kind, index)} here;"
            " use a torch build and driver for it, or copy the array to the host"
        )
    device = torch_device(kind, index)
    if device.type == "cuda":
        torch.cuda.init()  # Torch starts CUDA for its own factories, but not for a foreign pointer.
    return device


def empty(shape: tuple[int, ...], dtype: torch.dtype, kind: int, index: int) -> torch.Tensor:
    pinned = kind in HOST and kind != CPU
    return torch.empty(
        shape, dtype=dtype, device=usable_torch_device(kind, index), pin_memory=pinned
    )


def parse(device: object) -> tuple[int, int]:
    """A user's device argument, as a DLPack type and an index that is -1 where none was named."""
    try:
        if not isinstance(device, str | torch.device):
            raise TypeError
        parsed = torch.device(device)
    except (RuntimeError, TypeError, ValueError):
        raise ValueError(
            f"{device!r} is not a device; pass a torch.device or a name such as 'cpu' or 'cuda:0'"
        ) from None
    if parsed.type == "cpu":
        return CPU, 0
    # Torch wraps an index that it cannot hold, so a name is the better witness.
    index = int(str(device).partition(":")[2] or -1)
    for kind in (TORCH_GPU, XPU, EXTENSION):
        if parsed.type == torch.device(_TORCH_TYPES[kind]).type:
            return kind, index
    raise ValueError(
        f"memory on device {device!r} has no address; use the CPU or a CUDA, ROCm or XPU device"
    )


def current_index(kind: int) -> int:
    if kind in HOST or not is_usable(kind, 0):
        return 0
    return int(torch.get_device_module(torch_device(kind, 0)).current_device())
