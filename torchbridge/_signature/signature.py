"""Signature: a kernel's parameters, declared once. The checks run in csrc/contract."""

import functools
import os
import reprlib
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar, overload

from .. import _native
from .._text import plain_text
from . import decorator
from .compiler import compile_rules
from .parameters import read_parameters
from .rules import Rules
from .spec import Spec

if TYPE_CHECKING:
    import torch

    from .._cuda.ahead import CompiledLaunch

    Tags = torch.Tag | str | Iterable[torch.Tag | str] | None

Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., object])


class Operator(Protocol):
    """What op() makes: an ordinary function, with one more attribute."""

    __name__: str
    __qualname__: str

    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
    def backward(self, formula: Function, /) -> Function: ...


class CudaOperator(Operator, Protocol):
    """What cuda() makes."""

    def compile(
        self, *args: Any, arch: str | None = None, **kwargs: Any
    ) -> "list[CompiledLaunch]": ...


def _with_plain_names(parameters: dict[str, object]) -> dict[str, object]:
    plain = {plain_text(name): one for name, one in parameters.items()}
    if len(plain) != len(parameters):
        raise ValueError(f"Python reads two of {', '.join(parameters)} as one name; rename one")
    return plain


class Signature(_native.SignatureBase):
    """Declares a kernel: first any conditions on its dimensions, then its parameters in order.

    A parameter is a Spec for an array, [Spec] for a list of arrays, or a scalar's type: int, bool,
    float, tuple[int, ...] or torch.dtype, with | None if it may be absent.

    Use the signature as a decorator to check each call of a function. op() also makes the function
    a torch operator, cuda() makes an operator from CUDA source, and bind() checks one call.
    """

    __module__ = "torchbridge"
    __slots__ = ("_conditions", "_parameters", "_rules")
    _conditions: tuple[str, ...]
    _parameters: dict[str, object]
    _rules: Rules

    def __new__(cls, /, *conditions: str, **parameters: object) -> Self:
        for condition in conditions:
            if not isinstance(condition, str):
                raise ValueError(
                    f"a condition is a string such as 'D % 8 == 0', got {reprlib.repr(condition)};"
                    " pass each Spec by its argument's name"
                )
        conditions = tuple(map(plain_text, conditions))
        declared = read_parameters(parameters := _with_plain_names(parameters))
        rules = compile_rules(conditions, declared)
        self = super().__new__(cls, rules)
        self._conditions, self._rules = conditions, rules
        self._parameters = parameters | {name: [declared.specs[name]] for name in declared.lists}
        return self

    # A function that returns None, or a count of rows, gives the signature's outputs, which no
    # annotation can know.
    @overload
    def __call__(
        self, function: Callable[..., None], *, tensors: bool = False
    ) -> Callable[..., Any]: ...
    @overload
    def __call__(
        self, function: Callable[..., Result], *, tensors: bool = False
    ) -> Callable[..., Result]: ...
    @overload
    def __call__(self, *, tensors: bool) -> Callable[[Callable[..., Any]], Callable[..., Any]]: ...
    def __call__(self, function: Any = ..., *, tensors: bool = False) -> Any:
        """Decorate `function`, which then receives views of its arrays, or else `tensors`."""
        tensors = _native.parse_flag(tensors, "tensors")
        if function is ...:
            return functools.partial(self, tensors=tensors)
        return decorator.decorate(decorator.declare(self, function, tensors), function)

    def op(
        self, name: str, *, tensors: bool = False, tags: "Tags" = ()
    ) -> Callable[[Callable[..., object]], Operator]:
        """A decorator that also registers the function as the torch operator "namespace::name"."""
        from .._operator import registration  # Only now, since it needs much of torch's Python API.

        registration.check_name(name)
        name = plain_text(name)
        tensors, parsed = _native.parse_flag(tensors, "tensors"), registration.parse_tags(tags)
        return functools.partial(registration.register, self, name, tensors, parsed)  # type: ignore[return-value]

    def cuda(
        self,
        name: str,
        source: str | os.PathLike[str],
        *launches: str,
        options: Iterable[str] = (),
        tags: "Tags" = (),
    ) -> Callable[[Callable[..., object]], CudaOperator]:
        """A decorator that makes the torch operator "namespace::name" from CUDA source.

        Each launch is written as in CUDA: "kernel<dtype(x)><<<cdiv(N, 256), 256>>>(x, out, N)".
        The decorated function gives only the parameters' order, their defaults and the docstring.
        `options` go to NVRTC, which compiles the source at the first call.
        """
        from .._cuda import registration, sources
        from .._operator.registration import check_name, parse_tags

        check_name(name)
        read = sources.read_source(source, name := plain_text(name), options)
        return functools.partial(
            registration.register, self, name, read, launches, parse_tags(tags)
        )  # type: ignore[return-value]

    def __reduce__(self) -> tuple[object, ...]:
        return functools.partial(type(self), **self._parameters), self._conditions

    def __repr__(self) -> str:
        return f"Signature({', '.join(arguments_as_text(self))})"


def arguments_as_text(signature: Signature) -> list[str]:
    """Each condition and each parameter, as it would be written in a call of Signature."""
    parameters = (
        f"{name}=" + repr(one).removeprefix("<class '").removesuffix("'>")
        for name, one in signature._parameters.items()
    )
    return [*map(repr, signature._conditions), *parameters]


def with_changed_specs(
    signature: Signature, changes: Callable[[str, Spec], dict[str, Any]]
) -> Signature:
    """changes(name, spec) gives the new value of each field that should have one."""

    def changed(name: str, one: Any) -> Any:
        if isinstance(one, list):
            return [changed(name, one[0])]
        return Spec(**vars(one) | changes(name, one)) if isinstance(one, Spec) else one

    parameters = {name: changed(name, one) for name, one in signature._parameters.items()}
    return Signature(*signature._conditions, **parameters)
