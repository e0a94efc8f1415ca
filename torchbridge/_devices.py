"""Torch's devices. The extension asks once for each, and keeps the answers."""

import reprlib
from typing import NamedTuple

import torch


class Place(NamedTuple):
    type: str
    index: int | None  # type: ignore[assignment]

    def __str__(self) -> str:
        return (
            self.type if self.index is None or self.type == "cpu" else f"{self.type}:{self.index}"
        )


class Started(NamedTuple):
    is_usable: bool
    is_accelerator: bool


def parse_device(device: object) -> Place:
    """A user's device argument. The type is cpu, cuda, xpu or privateuseone."""
    try:
        if not isinstance(device, str | torch.device):
            raise TypeError
        parsed = torch.device(device)
    except (RuntimeError, TypeError, ValueError):
        raise ValueError(
            f"{reprlib.repr(device)} is not a device; pass a torch.device or a name such as 'cpu'"
            " or 'cuda:0'"
        ) from None
    if parsed.type == "cpu":
        return Place("cpu", 0)
    # Torch wraps an index that it cannot hold, so a name is the better witness.
    index = str(device).partition(":")[2]
    if index and int(index) >= 2**31:
        raise ValueError(f"device {device!r} has an impossible index")
    for kind in ("cuda", "xpu", "privateuseone"):
        if parsed.type == torch.device(kind).type:
            return Place(kind, int(index) if index else None)
    raise ValueError(
        f"memory on device {device!r} has no address; use the CPU or a CUDA, ROCm or XPU device"
    )


def start_device(device: torch.device) -> Started:
    backend = getattr(torch, device.type, None)
    if backend is None or device.index >= backend.device_count():
        return Started(False, False)
    if device.type == "cuda":
        torch.cuda.init()  # Torch starts CUDA for its own factories, but not for a foreign pointer.
    accelerator = torch.accelerator.current_accelerator()
    return Started(True, device.type == "cuda" and getattr(accelerator, "type", None) == "cuda")


def current_index(device: torch.device) -> int:
    return int(torch.get_device_module(device).current_device())


def exchange_device(device: torch.device) -> torch.device:
    previous = torch.device(device.type, current_index(device))
    torch.get_device_module(device).set_device(device.index)
    return previous


def empty(
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    dtype: torch.dtype,
    device: torch.device,
    pinned: bool,
    align: int,
) -> torch.Tensor:
    tensor = torch.empty_strided(shape, strides, dtype=dtype, device=device, pin_memory=pinned)
    if tensor.data_ptr() % align == 0:
        return tensor
    count = (tensor.untyped_storage().nbytes() + align) // dtype.itemsize
    block = torch.empty(count, dtype=dtype, device=device)
    return block.as_strided(shape, strides, -block.data_ptr() % align // dtype.itemsize).detach()
