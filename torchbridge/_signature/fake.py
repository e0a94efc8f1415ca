"""Checks an operator's call and makes its outputs, for tensors that may have no data."""

from dataclasses import replace
from typing import Any

import torch

from .rules import Rules
from .symbolic import Array
from .traced_plans import Planner

Items = dict[int, list[Array | None]]


def _describe(tensor: torch.Tensor | None) -> Array | None:
    if tensor is None:
        return None
    return Array(tensor.dtype, tuple(tensor.shape), tuple(tensor.stride()), tensor.device)


def _length(rules: Rules, lists: Items, scope: int) -> int | None:
    tied = [
        (rules.arguments[i].name, len(lists[i])) for i in lists if rules.arguments[i].scope == scope
    ]
    for name, length in tied:
        if length != tied[0][1]:
            raise ValueError(
                f"{name}: expected {tied[0][1]} items (from {tied[0][0]}), got {length}"
            )
    return tied[0][1] if tied else None


def _at_item(call: Planner, lists: Items, scope: int, item: int) -> Planner:
    one: Planner = call.fork()
    one.item = item
    for i, items in lists.items():
        if call.rules.arguments[i].scope == scope and (array := items[item]):
            one.arrays[i] = array
    return one


def _read_shared_sizes(call: Planner, lists: Items, scope: int) -> None:
    """The other arguments may depend on those, and on the lists' device."""
    for item in range(_length(call.rules, lists, scope) or 0):
        one = _at_item(call, lists, scope, item)
        for i in sorted(one.arrays):
            one.check_dtype_and_shape(i)
            one.check_shared_device(i)
            if call.device_of_lists is None and one.arrays[i].device.type != "cpu":
                call.device_of_lists = one.arrays[i].device
        shared = [name for name in one.values if not call.rules.dimensions[name].scope]
        call.values |= {name: one.values[name] for name in shared}
        call.sources |= {name: one.sources[name] for name in shared}
        call.leader = one.leader


def _plan_lists(call: Planner, lists: Items, scope: int) -> list[Planner]:
    length = _length(call.rules, lists, scope)
    outputs = [
        i for i, one in enumerate(call.rules.arguments) if one.scope == scope and one.spec.allocate
    ]
    outputs = [i for i in outputs if call.is_wanted(i, i in lists)]
    for i in outputs:
        if length is None:
            name = call.rules.arguments[i].name
            raise ValueError(
                f"{name}: its length is unknown, since each list that it is tied to is None"
            )
        lists.setdefault(i, [None] * length)
        call.lists.add(i)
    items = [_at_item(call, lists, scope, item).solve_layouts(scope) for item in range(length or 0)]
    for i in outputs:
        lists[i] = [solved.arrays[i] for solved in items]
    return items


def _plan(
    rules: Rules, named: dict[str, Any], is_exact: bool = False
) -> tuple[Planner, Items, dict[int, list[Planner]]]:
    """Gives the call, its lists' arrays, and for each set of tied lists the plan of each item."""
    given = [(p, named[p.name]) for p in rules.parameters if named.get(p.name) is not None]
    scalars = {}
    for p, value in given:
        if p.kind == "scalar":
            kind = rules.dimensions[p.item or 0].type
            scalars[p.item or 0] = (
                tuple(value) if kind == "tuple" else int(bool(value)) if kind == "bool" else value
            )
    arrays = sorted((p.item or 0, value) for p, value in given if p.kind in ("array", "output"))
    lists = {i: list(map(_describe, value)) for i, value in arrays if rules.arguments[i].scope}
    call = Planner(rules, scalars, set(lists), is_exact)
    scopes = range(1, 1 + max((one.scope for one in rules.arguments), default=0))
    for scope in scopes:
        _read_shared_sizes(call, lists, scope)
    call.arrays = {
        i: array for i, value in arrays if i not in lists and (array := _describe(value))
    }
    call = call.solve_layouts(0)
    call.provisional.clear()
    return call, lists, {scope: _plan_lists(call, lists, scope) for scope in scopes}


def planned_value(rules: Rules, named: dict[str, Any], name: int) -> Any:
    """Of a dimension, as a decorated function would get it."""
    call, _, items = _plan(rules, named, is_exact=True)
    if scope := rules.dimensions[name].scope:
        return tuple(item.values.get(name) for item in items[scope])
    return call.values.get(name)


def plan_on_meta(rules: Rules, named: dict[str, Any]) -> Planner:
    """Checks a call as if its tensors were on whichever device the rules ask for."""
    moved = {
        name: torch.empty_strided(one.shape, one.stride(), dtype=one.dtype, device="meta")
        for name, one in named.items()
        if isinstance(one, torch.Tensor)
    }
    for one in rules.arguments:
        is_absent = named.get(one.name) is None and (one.spec.optional or one.spec.allocate)
        if one.name not in moved and not is_absent:
            raise TypeError(
                f"{one.name}: expected a tensor, got {type(named.get(one.name)).__name__}"
            )
    return _plan(rules, named | moved, is_exact=True)[0]


def _refuse_writes_from_meta(rules: Rules, arrays: dict[int, Array], lists: Items) -> None:
    everything = [*arrays.items(), *((i, one) for i in lists for one in lists[i] if one)]
    meta = [rules.arguments[i].name for i, one in everything if one.device.type == "meta"]
    for i, array in everything if meta else ():
        if rules.arguments[i].spec.writes and array.device.type != "meta":
            raise ValueError(
                f"{rules.arguments[i].name}: it is on {array.device}, but {meta[0]} is on the meta"
                " device, so nothing would be written; put both on one device"
            )


def _tensor(array: Array | None) -> torch.Tensor | None:
    if array is None or not array.is_new:
        return None
    return torch.empty_strided(array.shape, array.strides, dtype=array.dtype, device=array.device)


def new_outputs(rules: Rules, named: dict[str, Any], wanted: list[str]) -> list[Any]:
    """Each of the wanted outputs, or None if it was passed or does not exist in this call."""
    call, lists, _ = _plan(rules, named)
    arrays = call.arrays
    _refuse_writes_from_meta(rules, arrays, lists)
    counts: dict[int, Any] = {}
    made: list[Any] = []
    for i, output in enumerate(rules.arguments):
        if output.name not in wanted:
            continue
        if output.scope:
            is_new = i in lists and named.get(output.name) is None
            made.append(list(map(_tensor, lists[i])) if is_new else None)
            continue
        array = arrays.get(i)
        if array and output.counted_by is not None:
            if output.counted_by not in counts:
                room = (
                    array.shape[0] if type(array.shape[0]) is int and array.shape[0] > 1 else None
                )
                counts[output.counted_by] = torch.library.get_ctx().new_dynamic_size(max=room)
            array = replace(array, shape=(counts[output.counted_by], *array.shape[1:]))
        made.append(_tensor(array))
    return made
