"""Signature: a kernel's arguments, declared once. The checks run in csrc/contract."""

import functools
import reprlib
from collections.abc import Callable
from typing import Any, Self, TypeVar, overload

from .. import _native
from . import decorator
from .rules import Rules, compile_rules
from .spec import Spec

Result = TypeVar("Result")


class Signature(_native.SignatureBase):
    """Conditions on the dimensions, then a kernel's array arguments in order, each with its Spec.

    Call bind(), decorate a function, or make it a torch operator with op().
    """

    __module__ = "torchbridge"
    __slots__ = ("_conditions", "_rules", "_specs")
    _conditions: tuple[str, ...]
    _rules: Rules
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
        rules = compile_rules(conditions, specs)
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
        return decorator.decorate(decorator.declare(self, function), function)

    def op(self, name: str) -> Callable[[Callable[..., None]], Callable[..., Any]]:
        """A decorator that also registers the function as the torch operator "namespace::name"."""
        from . import operators  # Only now, since it needs much of torch's Python API.

        operators.check_name(name)
        return functools.partial(operators.register, self, name)

    def __reduce__(self) -> tuple[object, ...]:
        return functools.partial(type(self), **self._specs), self._conditions

    def __repr__(self) -> str:
        specs = (f"{name}={spec!r}" for name, spec in self._specs.items())
        return f"Signature({', '.join([*map(repr, self._conditions), *specs])})"
