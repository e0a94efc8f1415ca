"""The ways in which the same values can lie in memory."""

import itertools
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch

PAGE = 4096
# A padded stride is a multiple of the first of these that the function takes.
_MULTIPLES = 1, 2, 4, 8, 16, 32, 64, 128, 256
ODD_STRIDE = "with an odd stride on an axis of length 1"
ODD_ADDRESS = "as a slice that starts at an odd address"

# "state" may change or not, as a running mean does. An "output" is allocated by a declaration and
# may be passed instead, which a "hidden" one may not.
Role = Literal["input", "written", "parameter", "state", "output", "hidden", "incoming"]


class Layout(NamedTuple):
    strides: tuple[int, ...]
    offset: int = 0  # In elements, from a well aligned address.
    reach: int = 0  # For huge strides: how many elements before the first a wrapped offset may be.


class Array(NamedTuple):
    """One tensor of a call."""

    label: str  # Such as "x" or "weights[2]".
    name: str  # Of the argument. The items of a list change their layouts together.
    dtype: torch.dtype
    shape: tuple[int, ...]
    device: torch.device
    role: Role = "hidden"
    align: int = 0  # As declared.

    @classmethod
    def like(cls, tensor: torch.Tensor, label: str, name: str, role: Role = "hidden") -> "Array":
        return cls(label, name, tensor.dtype, tuple(tensor.shape), tensor.device, role)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def span(self, strides: Sequence[int]) -> int:
        """The number of elements from the first to the last."""
        steps = ((size - 1) * stride for size, stride in zip(self.shape, strides, strict=True))
        return 1 + sum(steps) if self.nbytes else 0

    def is_same_place(self, first: Layout, second: Layout) -> bool:
        """Whether each element has one address in both."""
        axes = zip(self.shape, first.strides, second.strides, strict=True)
        return first.offset == second.offset and all(n <= 1 or a == b for n, a, b in axes)

    def describe(self, layout: Layout) -> str:
        dtype = str(self.dtype).removeprefix("torch.")
        text = f"{self.label} is {dtype} of shape {self.shape} with strides {layout.strides}"
        skipped = layout.offset * self.dtype.itemsize
        return text + (f", aligned to only {skipped & -skipped} bytes" if skipped else "")


Layouts = dict[str, Layout]  # By label.
Kinds = dict[str, list[Layout]]  # For each kind of layout, the forms of it to try in turn.


def layout_of(tensor: torch.Tensor) -> Layout:
    offset = tensor.data_ptr() % 64 // tensor.itemsize  # Torch's own memory is aligned to 64.
    return Layout(tensor.stride(), offset)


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
    kinds[ODD_STRIDE] = [Layout(odd)]
    kinds[ODD_ADDRESS] = [Layout(base.strides, max(array.align // array.dtype.itemsize, 1))]
    return kinds


def huge_kinds(array: Array, base: Layout) -> Kinds:
    """Each reaches an offset that overflows int32, or uint32.

    It takes the smallest stride that does, since Triton gives one past 2**31 a wider type.
    """
    kinds: Kinds = {}
    for bits, (axis, size) in itertools.product((31, 32), enumerate(array.shape)):
        # Each step along the axis touches pages of its own, so the other axes may need packing.
        if size < 2 or not array.nbytes or size * PAGE > 2**25 + array.nbytes:
            continue
        step = array._replace(shape=(*array.shape[:axis], 1, *array.shape[axis + 1 :]))
        is_compact = (
            size * step.span(base.strides) * array.dtype.itemsize < 2**24 + 2 * array.nbytes
        )
        strides = list(base.strides if is_compact else c_order(step).strides)
        strides[axis] = (2**bits // (size - 1) // 1024 + 1) * 1024
        if strides[axis] >= step.span(strides):
            # A stride that is cut to 32 bits leads further back, where memory costs nothing.
            reach = 2**bits if array.device.type == "cpu" else 2**31
            text = f"with offsets past 2**{bits} along axis {axis - len(strides)}"
            kinds[text] = [Layout(tuple(strides), reach=reach)]
    return kinds
