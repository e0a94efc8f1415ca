"""Moves the bytes of a copy that a caller asked for. csrc/protocols/copies.cpp orders it."""

import math

import torch

from .. import _dtypes, _names, _native
from .._view import StridedView


def _copy_into(result: torch.Tensor, source: StridedView) -> None:
    """The elements move as plain integers, so this serves any dtype and any alignment."""
    unit = math.gcd(source.itemsize, source.alignment, 8)
    integers = _dtypes.in_torch(f"int{8 * unit}")
    axes = [axis for axis in zip(source.shape, source.byte_strides, strict=True) if axis[0] != 1]
    axes.append((source.itemsize // unit, unit))
    forwards = _native.from_blob(
        source.ptr + sum((size - 1) * min(stride, 0) for size, stride in axes),
        [size for size, _ in axes],
        strides=[abs(stride) // unit for _, stride in axes],
        dtype=integers,
        device=source.device,
        owner=source,  # A tracer keeps this tensor.
    )
    backwards = [axis for axis, (_, stride) in enumerate(axes) if stride < 0]
    ordered = forwards.flip(backwards) if backwards else forwards
    result.view(integers).view(forwards.shape).copy_(ordered)


def copy_bytes(source: StridedView, stream: int | None, to_host: bool) -> torch.Tensor:
    """The elements in C order as flat uint8, made on `stream`; None is torch's current one."""
    _names.require("copies")
    if stream is not None:
        from . import streams

        return streams.copy_on(source.device, stream, lambda: copy_bytes(source, None, to_host))
    device = "cpu" if to_host else source.device
    result = torch.empty(source.nbytes, dtype=_dtypes.in_torch("uint8"), device=device)
    if source.size:
        _copy_into(result, source)
    return result


def copy_tensor(source: StridedView, stream: int | None) -> torch.Tensor:
    assert source.torch_dtype is not None
    return copy_bytes(source, stream, False).view(source.torch_dtype).view(source.shape)
