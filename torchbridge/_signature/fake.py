"""An operator's outputs for tensors that have no data, whose sizes may be symbolic.

The real call checks every rule, so this checks only what it needs. It lays out each output as
csrc/contract/outputs.cpp does.
"""

from collections.abc import Iterator, Sequence
from itertools import islice, product
from typing import Any

import torch

from .._names import find, require
from .expressions import Step
from .rules import Argument, Pattern, Rules

Values = dict[int, Any]


def _spread(argument: Argument, pattern: Pattern, ndim: int) -> Iterator[tuple[int, Step]]:
    """Each single item, with its axis."""
    extra = ndim - len(pattern.items)
    if extra < 0 or (extra and pattern.rest_at is None):
        raise ValueError(f"{argument.name}: rank {ndim} does not fit {pattern.text}")
    for k, item in enumerate(pattern.items):
        yield (k if pattern.rest_at is None or k < pattern.rest_at else k + extra), item


def _rest(pattern: Pattern, ndim: int) -> slice:
    start = pattern.rest_at or 0
    return slice(start, start + ndim - len(pattern.items))


def _is(condition: Any) -> bool:
    """False where it depends on data, which no trace can know."""
    return bool(find("fx.experimental.symbolic_shapes.guard_or_false")(condition))


def _packed_stride(shape: Sequence[Any], axis: int) -> Any:
    stride = 1
    for size in shape[axis + 1 :]:
        stride *= torch.sym_max(size, 1)
    return stride


def _read(argument: Argument, tensor: torch.Tensor, values: Values, idle_strides: Values) -> None:
    """Takes the value of each name that this is the first argument to give."""
    shape, ndim = tensor.shape, len(tensor.shape)
    if pattern := argument.shape:
        for axis, item in _spread(argument, pattern, ndim):
            if item.kind == "name":
                values.setdefault(item.value, shape[axis])
        if pattern.rest_name is not None:
            values.setdefault(pattern.rest_name, shape[_rest(pattern, ndim)])
    if pattern := argument.strides:
        idle = [_is(size <= 1) or _is(tensor.numel() == 0) for size in shape]
        strides = [_packed_stride(shape, a) if idle[a] else tensor.stride(a) for a in range(ndim)]
        for axis, item in _spread(argument, pattern, ndim):
            if item.kind == "name" and idle[axis]:
                idle_strides.setdefault(item.value, [strides[axis]]).append(tensor.stride(axis))
            elif item.kind == "name":
                values.setdefault(item.value, strides[axis])
        if pattern.rest_name is not None:
            values.setdefault(pattern.rest_name, strides[_rest(pattern, ndim)])


def _settle(rules: Rules, values: Values, idle_strides: Values) -> Values:
    """A name that only idle axes give takes the first of its strides that fits the conditions."""
    choices = {name: strides for name, strides in idle_strides.items() if name not in values}
    mixes = [
        values | dict(zip(choices, mix, strict=True))
        for mix in islice(product(*choices.values()), 64)
    ]
    conditions = [
        c for c in rules.conditions if choices.keys() & c.names and mixes[0].keys() >= set(c.names)
    ]
    return next((mix for mix in mixes if all(_is(c.evaluate(mix)) for c in conditions)), mixes[0])


def _value(pattern: Pattern, item: Step, values: Values) -> Any:
    """None where it is free, or depends on a name that has no value."""
    if item.kind == "expression":
        expression = pattern.expressions[item.value]
        return expression.evaluate(values) if values.keys() >= set(expression.names) else None
    return {"number": item.value, "name": values.get(item.value)}.get(item.kind)


def _shape(pattern: Pattern, values: Values) -> list[Any]:
    shape = [_value(pattern, item, values) for item in pattern.items]
    if pattern.rest_name is not None:
        shape[pattern.rest_at : pattern.rest_at] = values[pattern.rest_name]
    return shape


def _strides(argument: Argument, shape: list[Any], values: Values) -> list[Any]:
    ndim = len(shape)
    if argument.order_rank not in (None, ndim):
        raise ValueError(f"{argument.name}: expected rank {argument.order_rank}, got rank {ndim}")
    strides: list[Any] = [None] * ndim
    span: Any = 1
    if (pattern := argument.strides) and not argument.spec.contiguous:
        rest = None if pattern.rest_name is None else values.get(pattern.rest_name)
        if rest is not None and len(rest) == ndim - len(pattern.items):
            strides[_rest(pattern, ndim)] = rest
        for axis, item in _spread(argument, pattern, ndim):
            strides[axis] = _value(pattern, item, values)
            if item == Step("number", 1):
                span = torch.sym_max(span, shape[axis])
    backwards = range(ndim - 1, -1, -1)
    orders = {"C": backwards, "F": range(ndim), "channels_last": [1, *backwards[:-2], 0]}
    for axis in orders[argument.order]:
        if strides[axis] is None:
            strides[axis] = span
            span = span * torch.sym_max(shape[axis], 1)
        else:
            span = torch.sym_max(span, strides[axis] * shape[axis])
    return strides


def _device(rules: Rules, argument: Argument, tensors: dict[int, torch.Tensor]) -> torch.device:
    if any(tensor.device.type == "meta" for tensor in tensors.values()):
        return torch.device("meta")
    if argument.device_type == "cpu":
        return torch.device("cpu")
    if argument.device_index is not None:
        return torch.device(argument.device_type, argument.device_index)
    sharing = [t.device for i, t in tensors.items() if rules.arguments[i].device_index is None]
    others = [t.device for t in tensors.values() if t.device.type != "cpu"]
    shared = next(iter(sharing + others), torch.device("cpu"))
    fits = sharing or argument.device_type in ("", shared.type)
    return shared if fits else torch.device(argument.device_type)


def fake_outputs(rules: Rules, named: dict[str, Any]) -> list[torch.Tensor]:
    require("tracing an operator")
    arguments = dict(enumerate(rules.arguments))
    tensors = {i: named[a.name] for i, a in arguments.items() if named.get(a.name) is not None}
    values: Values = {}
    idle_strides: Values = {}
    for i, tensor in tensors.items():
        _read(arguments[i], tensor, values, idle_strides)
    outputs = [i for i, argument in arguments.items() if argument.spec.allocate]
    for i in sorted(outputs, key=lambda i: arguments[i].shape is None):
        argument, known = arguments[i], _settle(rules, values, idle_strides)
        if argument.shape:
            shape = _shape(argument.shape, known)
        else:
            shape = list(tensors[argument.shape_like or 0].shape)
        dtype = (
            argument.dtypes[0].torch if argument.dtypes else tensors[argument.dtype_like or 0].dtype
        )
        tensors[i] = torch.empty_strided(
            shape,
            _strides(argument, shape, known),
            dtype=dtype,
            device=_device(rules, argument, tensors),
        )
        _read(argument, tensors[i], values, idle_strides)
    return [tensors[i] for i in outputs]
