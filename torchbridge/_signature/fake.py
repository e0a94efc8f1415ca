"""An operator's outputs for tensors that have no data, whose sizes may be symbolic.

The real call checks every rule, so this checks only what it needs. It lays out each output as
csrc/contract/outputs.cpp does.
"""

import contextlib
from typing import Any

import torch

from .._names import require
from .expressions import Step
from .rules import Argument, Pattern, Rules
from .symbolic import MOST_CHOICES, Names, Values, idle_axes, is_true, rest_of, spread, value_of


def _shape(pattern: Pattern, values: Values) -> list[Any]:
    shape = [value_of(pattern, item, values) for item in pattern.items]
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
            strides[rest_of(pattern, ndim)] = rest
        for axis, item in spread(argument, pattern, ndim):
            strides[axis] = value_of(pattern, item, values)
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


def _breaks_a_rule(argument: Argument, tensor: torch.Tensor, values: Values) -> bool:
    """Of those rules that the choice of an idle stride can decide."""
    shape, strides, idle = tensor.shape, tensor.stride(), idle_axes(tensor)
    for pattern, found in (argument.shape, shape), (argument.strides, strides):
        for axis, item in spread(argument, pattern, len(shape)) if pattern else ():
            wanted = value_of(pattern, item, values) if pattern else None
            if (
                wanted is not None
                and (found is shape or not idle[axis])
                and is_true(wanted != found[axis])
            ):
                return True
    # An output overlaps itself where the axes with shorter strides reach as far as one step.
    taken = [(strides[a], a) for a in range(len(shape)) if argument.spec.allocate and not idle[a]]
    return any(
        is_true(step <= sum(s * (shape[b] - 1) for s, b in taken if b != a and is_true(s <= step)))
        for step, a in taken
    )


def _with_outputs(
    rules: Rules, given: dict[int, torch.Tensor], names: Names
) -> dict[int, torch.Tensor]:
    tensors = dict(given)
    outputs = [i for i, argument in enumerate(rules.arguments) if argument.spec.allocate]
    for i in sorted(outputs, key=lambda i: rules.arguments[i].shape is None):
        argument = rules.arguments[i]
        if argument.shape:
            shape = _shape(argument.shape, names.values)
        else:
            shape = list(tensors[argument.shape_like or 0].shape)
        dtype = (
            argument.dtypes[0].torch if argument.dtypes else tensors[argument.dtype_like or 0].dtype
        )
        strides = _strides(argument, shape, names.values)
        device = _device(rules, argument, tensors)
        tensors[i] = torch.empty_strided(shape, strides, dtype=dtype, device=device)
        names.read(argument, tensors[i], is_new=True)
    return tensors


def fake_outputs(rules: Rules, named: dict[str, Any]) -> list[torch.Tensor]:
    require("tracing an operator")
    arguments = dict(enumerate(rules.arguments))
    given = {i: named[a.name] for i, a in arguments.items() if named.get(a.name) is not None}

    def read(own_strides: int) -> Names:
        names = Names(own_strides)
        for i, tensor in given.items():
            names.read(arguments[i], tensor, is_new=False)
        return names

    def holds(names: Names, tensors: dict[int, torch.Tensor]) -> bool:
        known = [c for c in rules.conditions if names.values.keys() >= set(c.names)]
        return all(is_true(c.evaluate(names.values)) for c in known) and not any(
            _breaks_a_rule(arguments[i], tensor, names.values) for i, tensor in tensors.items()
        )

    # As the real call does, take the first choice of idle strides that passes.
    chosen = read(0)
    for own_strides in range(
        2 ** min(chosen.idle_count, MOST_CHOICES) if chosen.provisional else 0
    ):
        with contextlib.suppress(ZeroDivisionError, RuntimeError):  # Or a size is negative.
            if holds(names := read(own_strides), _with_outputs(rules, given, names)):
                chosen = read(own_strides)
                break
    tensors = _with_outputs(rules, given, chosen)
    return [tensors[i] for i, argument in arguments.items() if argument.spec.allocate]
