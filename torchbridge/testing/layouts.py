"""The ways in which the same values can lie in memory. The declaration decides which it admits."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from .._signature.rules import Argument

PAGE = 4096
# A padded stride is a multiple of the first of these that the declaration admits.
_MULTIPLES = 1, 2, 4, 8, 16, 32, 64, 128, 256


class Layout(NamedTuple):
    strides: tuple[int, ...]
    offset: int = 0  # In elements, from a well aligned address.
    reach: int = 0  # For huge strides: how many elements before the first a wrapped offset may be.


class Array(NamedTuple):
    """An argument, or one item of a list, as one call has it."""

    argument: Argument
    item: int | None
    dtype: torch.dtype
    shape: tuple[int, ...]
    device: torch.device

    @property
    def label(self) -> str:
        return self.argument.name + ("" if self.item is None else f"[{self.item}]")

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def span(self, strides: Sequence[int]) -> int:
        """The number of elements from the first to the last."""
        steps = ((size - 1) * stride for size, stride in zip(self.shape, strides, strict=True))
        return 1 + sum(steps) if self.nbytes else 0

    def has_gaps(self, layout: Layout) -> bool:
        return self.span(layout.strides) > math.prod(self.shape)

    def describe(self, layout: Layout) -> str:
        dtype = str(self.dtype).removeprefix("torch.")
        text = f"{self.label} is {dtype} of shape {self.shape} with strides {layout.strides}"
        skipped = layout.offset * self.dtype.itemsize
        return text + (f", aligned to only {skipped & -skipped} bytes" if skipped else "")


Kinds = dict[str, list[Layout]]  # For each kind of layout, the forms of it to try in turn.


def _packed(shape: Sequence[int], order: Sequence[int], multiple: int = 1) -> Layout:
    """`order` has the fastest axis first. Its rows are padded to the multiple."""
    strides, step = [0] * len(shape), 1
    for place, axis in enumerate(order):
        strides[axis] = step = -(-step // multiple) * multiple if place == 1 else step
        step *= max(shape[axis], 1)
    return Layout(tuple(strides))


def c_order(array: Array) -> Layout:
    return _packed(array.shape, range(len(array.shape))[::-1])


def _with_gap(array: Array, base: Layout, order: Sequence[int], at: int, multiple: int) -> Layout:
    strides = list(base.strides)
    least = (strides[at] // multiple + 1) * multiple
    for axis in order[order.index(at) :]:
        strides[axis] = max(strides[axis], least)
        least = strides[axis] * max(array.shape[axis], 1)
    return Layout(tuple(strides))


def _orders(rank: int) -> dict[str, list[int]]:
    usual = list(range(rank))[::-1]
    orders = {"in Fortran order": usual[::-1]}
    for axis in usual:
        orders[f"with axis {axis} as the fastest"] = [axis, *(a for a in usual if a != axis)]
    for axis in range(rank - 2):
        swapped = {axis: axis + 1, axis + 1: axis}
        orders[f"with axes {axis} and {axis + 1} swapped"] = [swapped.get(a, a) for a in usual]
    return orders


def ordinary_kinds(array: Array, base: Layout) -> Kinds:
    shape, rank = array.shape, len(array.shape)
    order = sorted(range(rank), key=lambda axis: (base.strides[axis], -axis))
    kinds: Kinds = {}
    for at in order[1:]:
        forms = [_with_gap(array, base, order, at, multiple) for multiple in _MULTIPLES]
        kinds[f"as a slice, with a gap after each step along axis {at - rank}"] = forms
    kinds["as every second element"] = [Layout(tuple(2 * one for one in base.strides))]
    for text, axes in _orders(rank).items():
        kinds[text] = list(dict.fromkeys(_packed(shape, axes, one) for one in _MULTIPLES))
    # No element is reached through such a stride, so torch lets it be anything.
    odd = tuple(1031 if size == 1 else one for size, one in zip(shape, base.strides, strict=True))
    kinds["with an odd stride on each axis of length 1"] = [Layout(odd)]
    least = max(array.argument.spec.align // array.dtype.itemsize, 1)
    kinds["as a slice that starts at an odd address"] = [Layout(base.strides, least)]
    return kinds


def huge_kinds(array: Array, base: Layout) -> Kinds:
    """Each reaches an offset that overflows int32. Where memory costs nothing, uint32 too."""
    kinds: Kinds = {}
    farthest = 2**32 if array.device.type == "cpu" else 2**31
    for axis, size in enumerate(array.shape):
        # Each step along the axis touches a page of its own.
        if size < 2 or not array.nbytes or size * PAGE > 2**25 + array.nbytes:
            continue
        strides = list(base.strides)
        strides[axis] = (farthest // (size - 1) // 1024 + 1) * 1024
        if strides[axis] >= array.span(base.strides):
            text = f"with offsets past 2**31 along axis {axis - len(strides)}"
            kinds[text] = [Layout(tuple(strides), reach=2**31)]
    return kinds
