"""The copies that a caller asks for with copy=True."""

import math

import torch

from . import _devices, _native, _streams
from ._blob import from_blob
from ._layouts import Description
from ._view import StridedView

_UNITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def _copy_bytes(source: StridedView, to_host: bool) -> torch.Tensor:
    """The elements in C order as a flat uint8 tensor, made on the view's stream.

    They move as plain integers, so this serves any dtype and any alignment.
    """
    kind, index = source.__dlpack_device__()
    device = _devices.usable_torch_device(kind, index)
    unit = math.gcd(source.itemsize, source.alignment, 8)
    axes = [axis for axis in zip(source.shape, source.byte_strides, strict=True) if axis[0] != 1]
    axes.append((source.itemsize // unit, unit))
    with _streams.on_stream(kind, index, source.stream):
        result = torch.empty(source.nbytes, dtype=torch.uint8, device="cpu" if to_host else device)
        if source.size == 0:
            return result
        forwards = from_blob(
            source.ptr + sum((size - 1) * min(stride, 0) for size, stride in axes),
            [size for size, _ in axes],
            strides=[abs(stride) // unit for _, stride in axes],
            dtype=_UNITS[unit],
            device=device,
        )
        backwards = [axis for axis, (_, stride) in enumerate(axes) if stride < 0]
        ordered = forwards.flip(backwards) if backwards else forwards
        result.view(_UNITS[unit]).view(forwards.shape).copy_(ordered)
    return result


def copy_tensor(source: StridedView) -> torch.Tensor:
    """For to_torch. Releases `source`, so that its producer waits for the copy."""
    with source:
        assert source.torch_dtype is not None
        return _copy_bytes(source, False).view(source.torch_dtype).view(source.shape)


def copy_view(source: StridedView, to_host: bool, consumer: int | None) -> StridedView:
    """For __dlpack__. The copy is ready on the consumer's stream."""
    stream = source.stream if consumer is None else consumer
    with _native.view(source, stream=-1 if stream is None else stream) as ready:
        copied = _native.view(_copy_bytes(ready, to_host), stream=-1)
        device = copied.__dlpack_device__()
        return copied._reinterpret(Description(copied.ptr, ready.shape, None, ready._dtype, device))
