"""Signature: a kernel's arguments, declared once. The checks run in csrc/core/constraints.cpp."""

import functools
import reprlib
from collections.abc import Callable
from typing import Any, Self, TypeVar, overload

from . import _decorator, _native, _operator, _rules
from ._spec import Spec

Result = TypeVar("Result")


class Signature(_native.SignatureBase):
    """Conditions on the dimensions, then a kernel's array arguments in order, each with its Spec.

    Call bind(), decorate a function, or make it a torch operator with op().
    """

    __module__ = "torchbridge"
    __slots__ = ("_conditions", "_rules", "_specs")
    _conditions: tuple[str, ...]
    _rules: _rules.Rules
    _specs: dict[str, Spec]

    def __new__(cls, /, *conditions: str, **specs: Spec) -> Self:
        for condition in conditions:
            if not isinstance(condition, str):
                raise ValueError(
                    f"a condition is a string such as 'D % 8 == 0', got {reprlib.repr(condition)};"
                    " pass each Spec by its argument's name"
                )
        for name, spec in specs.items():
            if not isinstance(spec, Spec):
                raise ValueError(f"{name} must be a Spec, got {reprlib.repr(spec)}")
        if "stream" in specs:
            raise ValueError("'stream' is bind()'s own keyword; give that array another name")
        rules = _rules.compile_rules(conditions, specs)
        self = super().__new__(cls, rules)
        self._conditions, self._rules, self._specs = conditions, rules, specs
        return self

    # A function that returns None gives the signature's outputs, which no annotation can know.
    @overload
    def __call__(self, function: Callable[..., None]) -> Callable[..., Any]: ...
    @overload
    def __call__(self, function: Callable[..., Result]) -> Callable[..., Result]: ...
    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Decorate `function`, which then receives views for the parameters that have a spec."""
        return _decorator.decorate(self, self._rules, function)

    def op(self, name: str) -> Callable[[Callable[..., None]], Callable[..., Any]]:
        """A decorator that also registers the function as the torch operator "namespace::name"."""
        _operator.check_name(name)
        return functools.partial(_operator.register, self, self._rules, name)

    def __reduce__(self) -> tuple[object, ...]:
        return functools.partial(type(self), **self._specs), self._conditions

    def __repr__(self) -> str:
        specs = (f"{name}={spec!r}" for name, spec in self._specs.items())
        return f"Signature({', '.join([*map(repr, self._conditions), *specs])})"


def _items(text: str | None) -> list[Any] | None:
    if text is None:
        return None
    items = [item.strip() for item in text.split(",")] if text.strip() else []
    return [None if item == "_" else item for item in items]


def declare_from_c(specs: tuple[dict[str, Any], ...], conditions: tuple[str, ...]) -> Signature:
    """Each dict has the fields of a torchbridge_spec."""
    named = {}
    for fields in specs:
        name = fields.pop("name")
        if name in named:
            raise ValueError(f"two specs have the name {name!r}")
        fields |= {key: _items(fields[key]) for key in ("dtype", "shape", "strides")}
        try:
            named[name] = Spec(**fields)
        except ValueError as error:  # C has no traceback to show which spec it was.
            raise ValueError(f"{name}: {error}") from None
    return Signature(*conditions, **named)
