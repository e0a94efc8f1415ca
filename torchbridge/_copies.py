"""Moves the bytes of a copy that a caller asked for. csrc/protocols/copies.cpp orders it."""

import contextlib
import math

import torch

from . import _native, _streams
from ._view import StridedView

_UNITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def _copy_into(result: torch.Tensor, source: StridedView) -> None:
    """The elements move as plain integers, so this serves any dtype and any alignment."""
    unit = math.gcd(source.itemsize, source.alignment, 8)
    axes = [axis for axis in zip(source.shape, source.byte_strides, strict=True) if axis[0] != 1]
    axes.append((source.itemsize // unit, unit))
    forwards = _native.from_blob(
        source.ptr + sum((size - 1) * min(stride, 0) for size, stride in axes),
        [size for size, _ in axes],
        strides=[abs(stride) // unit for _, stride in axes],
        dtype=_UNITS[unit],
        device=source.device,
        owner=source,  # A tracer keeps this tensor.
    )
    backwards = [axis for axis, (_, stride) in enumerate(axes) if stride < 0]
    ordered = forwards.flip(backwards) if backwards else forwards
    result.view(_UNITS[unit]).view(forwards.shape).copy_(ordered)


def copy_bytes(source: StridedView, stream: int | None, to_host: bool) -> torch.Tensor:
    """The elements in C order as flat uint8, made on `stream`; None is torch's current one."""
    device = source.device
    other = None if stream is None else _streams.torch_stream(device, stream)
    with contextlib.nullcontext() if other is None else torch.cuda.stream(other):
        result = torch.empty(source.nbytes, dtype=torch.uint8, device="cpu" if to_host else device)
        if source.size:
            _copy_into(result, source)
    if other is not None and not to_host and (current := _streams.lasting_stream(device)):
        # Its block belongs to the other stream, and torch may go on to use it on this one.
        result.record_stream(current)
    return result


def copy_tensor(source: StridedView, stream: int | None) -> torch.Tensor:
    assert source.torch_dtype is not None
    return copy_bytes(source, stream, False).view(source.torch_dtype).view(source.shape)
