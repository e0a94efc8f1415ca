"""Describes a decorated function's parameters to csrc/api/kernel.cpp, which runs its calls."""

import functools
import inspect
import sys
from collections.abc import Callable
from inspect import Parameter
from typing import Any, NamedTuple

from . import _native
from ._rules import Rules


class Slot(NamedTuple):
    name: str
    position: int | None
    by_keyword: bool
    has_default: bool
    default: object


class Filled(NamedTuple):
    name: str
    dimension: int


class Description(NamedTuple):
    function: Callable[..., Any]
    signature: _native.SignatureBase
    arrays: tuple[Slot, ...]
    positional_only: tuple[Slot, ...]
    stream: Slot
    filled: tuple[Filled, ...]


def _slot(parameter: Parameter, position: int, is_output: bool) -> Slot:
    has_default = parameter.default is not Parameter.empty
    return Slot(
        sys.intern(parameter.name),
        None if parameter.kind is Parameter.KEYWORD_ONLY else position,
        parameter.kind is not Parameter.POSITIONAL_ONLY,
        has_default or is_output,
        parameter.default if has_default else None,
    )


def _check_function(function: object) -> None:
    if not callable(function):
        raise TypeError("calling a Signature decorates a function; to check arrays, call bind()")
    # Such a function's body would run after its arguments had been handed back.
    lazy = inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction
    if any(is_kind(function) for is_kind in lazy):
        raise ValueError("a Signature cannot decorate a generator or coroutine; call bind() in it")


def decorate(
    signature: _native.SignatureBase, rules: Rules, function: Callable[..., Any]
) -> Callable[..., Any]:
    _check_function(function)
    declared = inspect.signature(function)
    outputs = {argument.name for argument in rules.arguments if argument.allocate}
    slots = {
        name: _slot(parameter, position, name in outputs)
        for position, (name, parameter) in enumerate(declared.parameters.items())
        if parameter.kind not in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    }
    if missing := [name for name in rules.positions if name not in slots]:
        raise ValueError(f"{function!r} has no parameter named {', '.join(missing)}")
    dimensions = {dimension.name: i for i, dimension in enumerate(rules.dimensions)}
    filled = {
        name: Filled(slot.name, dimensions[name])
        for name, slot in slots.items()
        if name in dimensions and name not in rules.positions and name != "stream"
        if slot.position is None and not slot.has_default
    }
    kernel = _native.Kernel(
        Description(
            function,
            signature,
            tuple(slots[name] for name in rules.positions),
            tuple(slot for slot in slots.values() if not slot.by_keyword),
            slots.get("stream", Slot("stream", None, True, True, None)),
            tuple(filled.values()),
        )
    )
    functools.update_wrapper(kernel, function)
    # Tools that read annotations look for the names in these.
    vars(kernel)["__globals__"] = getattr(function, "__globals__", {})
    if filled:
        passed = [p for name, p in declared.parameters.items() if name not in filled]
        vars(kernel)["__signature__"] = declared.replace(parameters=passed)
    return kernel
