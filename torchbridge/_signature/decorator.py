"""Generates the function that a Signature's decorator returns. csrc/api/decorated.cpp runs it.

It is a real function, so that Dynamo, inspect, mock and picklers treat it as they do any other.
"""

import functools
import inspect
import sys
from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any, NoReturn, Self

from .. import _native
from .._warn import warn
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

    def missing(self, name: str) -> NoReturn:
        raise TypeError(f"the call is missing the argument {name!r}")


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
            if p.kind is p.KEYWORD_ONLY and p.default is _EMPTY:
                role = Parameter(name, "dimension", dimensions[name])
            else:
                warn(
                    f"the parameter {name} is named after a dimension, but is not checked against"
                    f" it; to get the arrays' value, write '*, {name}' with no default, or else"
                    " rename it"
                )
        if role.kind == "scalar" and p.default is not _EMPTY:
            _check_default(name, signature._rules.dimensions[dimensions[name]], p.default)
        parameters[name] = role._replace(
            name=sys.intern(name),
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


def _generate(
    function: object, heading: str, body: list[str], closure: dict[str, object]
) -> FunctionType:
    """In the function's own globals, where tools look up its annotations.

    Each gets a code object of its own, since Dynamo limits the recompilations of each.
    """
    lines = [f"def make({', '.join(closure)}):", f" def checked{heading}:"]
    # Dynamo gives up on a frame whose graph breaks in a `try`, and leaves its arguments alone. It
    # would otherwise compile this one for each kind of tensor, and make NumPy arrays writable.
    lines += ["  try:", *(f"   {line}" for line in body), "  finally: pass", " return checked"]
    filename = f"<torchbridge: {getattr(function, '__qualname__', type(function).__name__)}>"
    made: dict[str, Callable[..., FunctionType]] = {}
    exec(compile("\n".join(lines), filename, "exec"), getattr(function, "__globals__", {}), made)
    return made["make"](**closure)


def _with_its_parameters(
    declared: Declared, function: Callable[..., Any], defaults: dict[str, object]
) -> FunctionType:
    """CPython binds the arguments, and the extension gets them by position."""
    parameters = [p for p in declared.rules.parameters if p.kind != "scratch"]
    written = inspect.signature(function).parameters
    heading = inspect.Signature(
        [inspect.Parameter(p.name, written[p.name].kind) for p in parameters]
    )
    names = ["None" if p.kind == "scratch" else p.name for p in declared.rules.parameters]
    positional = [p.name for p in parameters if p.by_position]
    # An output can be left out wherever it stands, so what follows it needs a default too.
    first = next((i for i, name in enumerate(positional) if name in defaults), len(positional))
    own = "_" * (max(map(len, names), default=0) + 1)  # Longer than any parameter's name.
    body = [
        f"if {name} is {own}empty: {own}declared.missing({name!r})"
        for name in positional[first:]
        if name not in defaults
    ]
    body.append(f"return {own}declared.call({own}function, {', '.join(names)})")
    closure = {f"{own}declared": declared, f"{own}function": function, f"{own}empty": _EMPTY}
    checked = _generate(function, str(heading), body, closure)
    checked.__defaults__ = tuple(defaults.get(name, _EMPTY) for name in positional[first:]) or None
    checked.__kwdefaults__ = {k: v for k, v in defaults.items() if k not in positional} or None
    return checked


def decorate(declared: Declared, function: Callable[..., Any]) -> Callable[..., Any]:
    written = inspect.signature(function)
    kinds = {p.name: p.kind for p in declared.rules.parameters}
    defaults: dict[str, object] = {n: None for n in kinds if kinds[n] in ("output", "dimension")}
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
        checked = _generate(function, "(*args, **kwargs)", body, closure)
    checked.__name__ = checked.__qualname__ = type(function).__name__  # If it has no name.
    functools.update_wrapper(checked, function)
    if hidden := [name for name in kinds if kinds[name] in ("dimension", "scratch")]:
        passed = [p for name, p in written.parameters.items() if name not in hidden]
        vars(checked)["__signature__"] = written.replace(parameters=passed)
    return checked
