"""The shape and strides that StridedView.view() means where the caller leaves them out."""

import math

from ._native import ViewBase

Axes = tuple[int, ...]


def with_itemsize(source: ViewBase, itemsize: int) -> tuple[Axes, Axes]:
    """As in torch and NumPy, the last axis takes up a change of element size."""
    shape, strides = source.shape, source.byte_strides
    if itemsize == source.itemsize:
        return shape, source.strides
    if not shape or (shape[-1] > 1 and source.strides[-1] != 1 and source.size):
        raise ValueError(
            "a dtype of another size needs a contiguous last axis; pass shape and strides too"
        )
    row = shape[-1] * source.itemsize
    steps = [stride for size, stride in zip(shape[:-1], strides, strict=False) if size > 1]
    if any(length % itemsize for length in (row, *steps)):
        raise ValueError(
            f"shape {shape} with byte strides {strides} does not divide into {itemsize}-byte"
            " elements; pass shape and strides too"
        )
    return (*shape[:-1], row // itemsize), (*(stride // itemsize for stride in strides[:-1]), 1)


def with_inferred_axis(shape: Axes, nbytes: int, itemsize: int) -> Axes:
    """Fills in one size of -1."""
    if shape.count(-1) != 1:
        return shape
    rest = -math.prod(shape) * itemsize
    if rest <= 0 or nbytes % rest:
        raise ValueError(f"no size for -1 makes shape {shape} hold the view's {nbytes} bytes")
    return tuple(nbytes // rest if size == -1 else size for size in shape)
