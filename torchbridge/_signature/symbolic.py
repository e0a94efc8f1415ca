"""The values that tensors give to a signature's names, where their sizes may be symbolic."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from .._names import find
from .expressions import Step
from .rules import Argument, Pattern

Values = dict[int, Any]
MOST_CHOICES = 6


def spread(argument: Argument, pattern: Pattern, ndim: int) -> Iterator[tuple[int, Step]]:
    """Each single item, with its axis."""
    extra = ndim - len(pattern.items)
    if extra < 0 or (extra and pattern.rest_at is None):
        raise ValueError(f"{argument.name}: rank {ndim} does not fit {pattern.text}")
    for k, item in enumerate(pattern.items):
        yield (k if pattern.rest_at is None or k < pattern.rest_at else k + extra), item


def rest_of(pattern: Pattern, ndim: int) -> slice:
    start = pattern.rest_at or 0
    return slice(start, start + ndim - len(pattern.items))


def is_true(condition: Any) -> bool:
    """False where it depends on data, which no trace can know."""
    return bool(find("fx.experimental.symbolic_shapes.guard_or_false")(condition))


def idle_axes(tensor: torch.Tensor) -> list[bool]:
    return [is_true(size <= 1) or is_true(tensor.numel() == 0) for size in tensor.shape]


def _packed_stride(shape: Sequence[Any], axis: int) -> Any:
    stride = 1
    for size in shape[axis + 1 :]:
        stride *= torch.sym_max(size, 1)
    return stride


class Names:
    """The names' values, taken as csrc/contract/checker.cpp takes them.

    `own_strides` has a bit for each idle axis, to give its name its own stride and not the packed.
    """

    def __init__(self, own_strides: int) -> None:
        self.values: Values = {}
        self.provisional: set[object] = set()  # Names, and (name, item) for a tuple.
        self.own_strides, self.idle_count = own_strides, 0

    def _take(self, name: int, value: Any) -> None:
        if name not in self.values or name in self.provisional:
            self.values[name] = value
            self.provisional.discard(name)

    def _take_tuple(self, name: int, items: list[Any], idle: list[bool], is_new: bool) -> None:
        if name not in self.values:
            self.values[name] = items
            self.provisional |= {(name, k) for k in range(len(items)) if idle[k]}
        for k, item in enumerate(() if is_new else items):
            if (name, k) in self.provisional and not idle[k]:
                self.values[name][k] = item
                self.provisional.remove((name, k))

    def read(self, argument: Argument, tensor: torch.Tensor, is_new: bool) -> None:
        shape, ndim = list(tensor.shape), len(tensor.shape)
        if pattern := argument.shape:
            for axis, item in spread(argument, pattern, ndim):
                if item.kind == "name":
                    self._take(item.value, shape[axis])
            if pattern.rest_name is not None:
                self._take_tuple(
                    pattern.rest_name, shape[rest_of(pattern, ndim)], [False] * ndim, is_new
                )
        if not (pattern := argument.strides):
            return
        idle = idle_axes(tensor)
        strides = [_packed_stride(shape, a) if idle[a] else tensor.stride(a) for a in range(ndim)]
        for axis, (kind, name) in spread(argument, pattern, ndim):
            if kind == "name" and not idle[axis]:
                self._take(name, strides[axis])
            elif kind == "name":
                own = not is_new and self.own_strides >> min(self.idle_count, MOST_CHOICES - 1) & 1
                self.idle_count += not is_new
                if name not in self.values or (own and name in self.provisional):
                    self.values[name] = tensor.stride(axis) if own else strides[axis]
                    self.provisional.add(name)
        if pattern.rest_name is not None:
            rest = rest_of(pattern, ndim)
            self._take_tuple(pattern.rest_name, strides[rest], idle[rest], is_new)


def value_of(pattern: Pattern, item: Step, values: Values) -> Any:
    """None where it is free, or depends on a name that has no value."""
    if item.kind == "expression":
        expression = pattern.expressions[item.value]
        return expression.evaluate(values) if values.keys() >= set(expression.names) else None
    return {"number": item.value, "name": values.get(item.value)}.get(item.kind)
