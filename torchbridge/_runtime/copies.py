"""Moves the bytes of a copy or a fill that a caller asked for. The extension orders it.

The elements move as plain integers, so this serves any dtype and any alignment.
"""

import contextlib
import math

import torch

from .. import _dtypes, _names, _native
from .._view import StridedView


def _units(array: StridedView, unit: int) -> tuple[torch.Tensor, list[int]]:
    """With a last axis for the parts of an element. Also lists the axes that it has reversed."""
    axes = [axis for axis in zip(array.shape, array.byte_strides, strict=True) if axis[0] != 1]
    axes.append((array.itemsize // unit, unit))
    forwards = _native.from_blob(
        array.ptr + sum((size - 1) * min(stride, 0) for size, stride in axes),
        [size for size, _ in axes],
        strides=[abs(stride) // unit for _, stride in axes],
        dtype=f"int{8 * unit}",
        device=array.device,
        owner=array,  # A tracer keeps this tensor.
    )
    return forwards, [axis for axis, (_, stride) in enumerate(axes) if stride < 0]


def _unit(array: StridedView) -> int:
    return math.gcd(array.itemsize, array.alignment, 8)


def _in_order(source: StridedView) -> torch.Tensor:
    forwards, backwards = _units(source, _unit(source))
    return forwards.flip(backwards) if backwards else forwards


def _on(array: StridedView, stream: int | None) -> contextlib.AbstractContextManager[object]:
    """None is torch's current stream."""
    if stream is None:
        return contextlib.nullcontext()
    from . import streams

    return streams.current(array.device, stream)


def require_real_tensors() -> None:
    if type(torch.empty(0, device="cpu")) is not torch.Tensor:
        raise BufferError(
            "a mode such as FakeTensorMode would swallow a copy or a fill; call it outside"
        )


def copy_into(
    result: StridedView, source: StridedView, stream: int | None, for_autograd: bool
) -> None:
    _names.require("copies")
    original = source.exporting_obj
    with _on(result, stream):
        if for_autograd and isinstance(original, torch.Tensor) and original.requires_grad:
            result.exporting_obj.copy_(original)
        elif source.size:
            target, _ = _units(result, _unit(source))
            # A copy may keep its original's strides, and torch writes through no stride of 0.
            once = tuple(slice(None if stride else 1) for stride in target.stride())
            target[once].copy_(_in_order(source)[once])


def fill(array: StridedView, number: float, stream: int | None) -> None:
    if not array.size:
        return
    units, _ = _units(array, _unit(array))
    with _on(array, stream):
        if array.torch_dtype and array._dtype.format and units.shape[-1] == 1:
            units.view(array.torch_dtype).fill_(number)
        elif not number and math.copysign(1, number) > 0:
            units.zero_()
        else:
            element = torch.full((1,), number, dtype=array.torch_dtype, device="cpu")
            for k, part in enumerate(element.view(units.dtype)):
                units[..., k].fill_(int(part))


def copy_bytes(source: StridedView, stream: int | None, to_host: bool) -> torch.Tensor:
    """The elements in C order as flat uint8, made on `stream`; None is torch's current one."""
    _names.require("copies")
    if stream is not None:
        from . import streams

        return streams.copy_on(source.device, stream, lambda: copy_bytes(source, None, to_host))
    device = "cpu" if to_host else source.device
    result = torch.empty(source.nbytes, dtype=_dtypes.in_torch("uint8"), device=device)
    if source.size:
        units = _in_order(source)
        result.view(units.dtype).view(units.shape).copy_(units)
    return result


def copy_tensor(source: StridedView, stream: int | None) -> torch.Tensor:
    assert source.torch_dtype is not None
    return copy_bytes(source, stream, False).view(source.torch_dtype).view(source.shape)
