"""What a Signature's decorator returns. csrc/api/decorated.cpp runs it."""

import inspect
import sys
from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any, Self

from .. import _native
from . import wrappers
from .parameters import clean_default
from .rules import Dimension, Parameter, Rules

if TYPE_CHECKING:
    from .signature import Signature

_EMPTY = inspect.Parameter.empty


class Declared(_native.DecoratedBase):
    """A signature with all the parameters of one function, in that function's order."""

    __slots__ = ("rules", "signature")
    rules: Rules
    signature: "Signature"

    def __new__(
        cls, signature: "Signature", parameters: tuple[Parameter, ...], tensors: bool
    ) -> Self:
        rules = signature._rules._replace(parameters=parameters, gives_tensors=tensors)
        self = super().__new__(cls, rules)
        self.rules, self.signature = rules, signature
        return self

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.signature, self.rules.parameters, self.rules.gives_tensors)


def _check_default(name: str, scalar: Dimension, default: object) -> None:
    if default is not None:
        clean_default(scalar.type, f"the default of {name}", default)
    elif not scalar.optional:
        raise ValueError(f"the default of {name} is None, so add | None to its declared type")


def declare(
    signature: "Signature", function: Callable[..., Any], tensors: bool, by_hand: bool = False
) -> Declared:
    """With `by_hand`, each parameter will be passed to it, whatever kind of callable it is."""
    if not callable(function):
        raise TypeError("calling a Signature decorates a function; to check arrays, call bind()")
    # Such a function's body would run after its arguments had been handed back.
    lazy = inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction
    if any(is_kind(function) for is_kind in lazy):
        raise ValueError("a Signature cannot decorate a generator or coroutine; call bind() in it")
    own = {parameter.name: parameter for parameter in signature._rules.parameters}
    dimensions = {dimension.name: i for i, dimension in enumerate(signature._rules.dimensions)}
    parameters = {}
    for name, p in inspect.signature(function).parameters.items():
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            continue
        role = own.get(name, Parameter(name, "stream" if name == "stream" else "other"))
        if role.kind == "other" and name in dimensions:
            is_passed = p.kind is not p.KEYWORD_ONLY or p.default is not _EMPTY
            role = Parameter(name, "dimension", dimensions[name], is_hidden=not is_passed)
        if role.kind == "scalar" and p.default is not _EMPTY:
            _check_default(name, signature._rules.dimensions[dimensions[name]], p.default)
        parameters[name] = role._replace(
            name=sys.intern(name),
            is_hidden=role.is_hidden or role.kind == "scratch",
            by_position=p.kind is not p.KEYWORD_ONLY,
            by_keyword=p.kind is not p.POSITIONAL_ONLY,
        )
    if missing := [name for name in own if name not in parameters]:
        raise ValueError(f"{function!r} has no parameter named {', '.join(missing)}")
    if not by_hand and not _is_plain(function):  # It may take a stream among its other keywords.
        parameters.setdefault("stream", Parameter("stream", "stream", by_position=False))
    return Declared(signature, tuple(parameters.values()), tensors)


def _is_plain(function: object) -> bool:
    """Whether passing each parameter by hand is sure to be the same as the caller's own call."""
    return (
        isinstance(function, FunctionType)
        and not vars(function).keys() & {"__wrapped__", "__signature__"}
        and not function.__code__.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    )


def _with_its_parameters(
    declared: Declared, function: Callable[..., Any], defaults: dict[str, object]
) -> FunctionType:
    written = inspect.signature(function).parameters
    passed = [written[p.name] for p in declared.rules.parameters if p.kind != "scratch"]
    names = ", ".join("None" if p.kind == "scratch" else p.name for p in declared.rules.parameters)
    # With the bound method in the closure, Dynamo would warn on torch 2.11.
    body = [f"return $declared.call($function, {names})"]
    closure = {"declared": declared, "function": function}
    return wrappers.with_parameters(function, passed, defaults, body, closure)


def decorate(declared: Declared, function: Callable[..., Any]) -> Callable[..., Any]:
    written = inspect.signature(function)
    kinds = {p.name: p.kind for p in declared.rules.parameters}
    hidden = [p.name for p in declared.rules.parameters if p.is_hidden]
    defaults: dict[str, object] = {
        n: None for n in kinds if kinds[n] == "output" or (n in hidden and kinds[n] != "scratch")
    }
    stream = written.parameters.get("stream")
    if "stream" in kinds and (
        not stream or stream.kind in (stream.VAR_POSITIONAL, stream.VAR_KEYWORD)
    ):
        defaults["stream"] = None
    defaults |= {
        name: p.default
        for name, p in written.parameters.items()
        if p.default is not _EMPTY and kinds.get(name) != "scratch"
    }
    if _is_plain(function):
        checked = _with_its_parameters(declared, function, defaults)
    else:
        body = ["return declared.forward(function, defaults, args, kwargs)"]
        closure = {"declared": declared, "function": function, "defaults": defaults}
        checked = wrappers.generate(function, "(*args, **kwargs)", body, closure)
    wrappers.describe_as(checked, function)
    if hidden:
        passed = [p for name, p in written.parameters.items() if name not in hidden]
        vars(checked)["__signature__"] = written.replace(parameters=passed)
    return checked
