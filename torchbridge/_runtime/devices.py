"""Torch's devices. The extension asks once for each, and keeps the answers."""

import reprlib
from pathlib import Path
from typing import NamedTuple

import torch

from .._names import find, require
from .._text import plain_text


class Place(NamedTuple):
    type: str
    index: int | None  # type: ignore[assignment]

    def __str__(self) -> str:
        return (
            self.type if self.index is None or self.type == "cpu" else f"{self.type}:{self.index}"
        )


def parse_device(device: object) -> Place:
    """A user's device argument. The type is cpu, cuda, xpu or privateuseone."""
    try:
        if not isinstance(device, str | torch.device):
            raise TypeError
        device = plain_text(device) if isinstance(device, str) else device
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


def is_rocm() -> bool:
    """The name is None in a build for anything else, so only its absence says nothing."""
    hip = find("version.hip", absent=...)
    return any(Path(torch.__file__).parent.glob("lib/*torch_hip*")) if hip is ... else bool(hip)


def start_device(device: torch.device) -> bool:
    """Whether torch can use it."""
    if device.type == "cuda":
        require("starting CUDA")
    backend = find(device.type)
    if backend is None or device.index >= backend.device_count():
        return False
    if device.type == "cuda":
        torch.cuda.init()  # Torch starts CUDA for its own factories, but not for a foreign pointer.
    return True


def cuda_is_the_accelerator() -> bool:
    current = find("accelerator.current_accelerator")
    return current is not None and getattr(current(), "type", None) == "cuda"


def current_index(device: torch.device) -> int:
    require("changing device")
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
    stream: int | None,
    is_traceable: bool,
) -> torch.Tensor:
    """A trace takes an operator's output to start at the start of its storage."""
    require("pinned, widely aligned or side-stream memory")
    if stream is not None:
        from . import streams

        with streams.current(device, stream):
            return empty(shape, strides, dtype, device, pinned, align, None, is_traceable)
    tensor = torch.empty_strided(shape, strides, dtype=dtype, device=device, pin_memory=pinned)
    if tensor.data_ptr() % align == 0:
        return tensor
    size = tensor.untyped_storage().nbytes()
    block = torch.empty((size + align) // dtype.itemsize, dtype=dtype, device=device)
    skipped = -block.data_ptr() % align
    if is_traceable:
        return tensor.set_(block.untyped_storage()[skipped : skipped + size], 0, shape, strides)
    return block.as_strided(shape, strides, skipped // dtype.itemsize).detach()
