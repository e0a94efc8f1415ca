"""The function that check() was given, and how it is called."""

import inspect
import numbers
from collections.abc import Iterable, Mapping, Sequence
from types import MethodType
from typing import Any

import torch

from .._operator.schemas import literal_choices
from .allocations import OVERLOAD, parameters_of
from .declarations import Declaration, Named

_Parameter = inspect.Parameter
_ANY = inspect.signature(lambda *args, **kwargs: None)


def heading_of(function: Any) -> inspect.Signature | None:
    """A module's is that of its forward. Functions of an extension may have none."""
    try:
        return inspect.signature(function.forward if is_module(function) else function)
    except (TypeError, ValueError):
        return None


def is_module(value: Any) -> bool:
    return isinstance(value, torch.nn.Module)


def _is_autograd_function(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, torch.autograd.Function)


def _positional(heading: inspect.Signature) -> list[str]:
    return [n for n, p in heading.parameters.items() if p.kind < _Parameter.VAR_POSITIONAL]


def _operator_of(function: Any) -> Any:
    """None also for an entry of torch.ops that has several overloads."""
    if repr(function).startswith("<CustomOpDef("):  # Only that has its name.
        namespace, _, name = repr(function).partition("(")[2].rstrip(")>").partition("::")
        function = getattr(getattr(torch.ops, namespace), name)
    if isinstance(function, type(torch.ops.aten.add)) and len(names := function.overloads()) == 1:
        return getattr(function, names[0])
    return function if isinstance(function, OVERLOAD) else None


class Subject:
    """A module, or the object of a method that is declared, is one more argument, named `self`."""

    def __init__(self, function: Any, writes: Any) -> None:
        if not callable(function):
            raise ValueError(f"check() needs a function or a module, got {function!r:.100}")
        if _is_autograd_function(function):
            function = function.apply
        if isinstance(function, type) and issubclass(function, torch.nn.Module):
            raise ValueError(f"{function.__name__} is a class; pass a module that is made from it")
        owner: Any = function if is_module(function) else getattr(function, "__self__", None)
        unbound = function.__func__ if isinstance(function, MethodType) else function
        self.declaration = declaration = Declaration.find(unbound)
        self.function, self.bound_to = function, tuple[Any, ...]()
        self.operator: Any = declaration.operator if declaration else _operator_of(function)
        naming = "__name__" if inspect.isbuiltin(function) else "__qualname__"
        self.name = getattr(function, naming, type(function).__name__)
        self.heading = heading_of(function) or _ANY
        self._names = _positional(self.heading)
        if declaration:
            self.function, self.name = declaration.function, declaration.name
            self.heading, self._names = declaration.heading, _positional(declaration.heading)
            self.bound_to = () if unbound is function else (owner,)
        elif self.operator:
            self.name, self._names = self.operator.name(), list(parameters_of(self.operator))
        elif is_module(owner):
            self.function = type(owner).__call__ if owner is function else unbound
            self.bound_to, self._names = (owner,), ["self", *self._names]
        elif _is_autograd_function(owner) and function.__name__ == "apply":
            self.name, self.heading = owner.__qualname__, heading_of(owner.forward) or _ANY
            takes_ctx = owner.setup_context is torch.autograd.Function.setup_context
            self._names = _positional(self.heading)[1 if takes_ctx else 0 :]
        self.tags = {tag.name for tag in self.operator.tags} if self.operator else set[str]()
        self.is_random = "nondeterministic_seeded" in self.tags
        parameters = self.heading.parameters.items() if declaration else ()
        self.defaults = {name: p.default for name, p in parameters if p.default is not p.empty}
        self.writes = self._parse_writes(writes)

    def choices_of(self, name: str) -> tuple[Any, ...]:
        """Of a parameter that is annotated with Literal."""
        heading = self.declaration.own_heading if self.declaration else self.heading
        parameter = heading.parameters.get(name)
        return literal_choices(parameter.annotation, self.function) if parameter else ()

    def _name_at(self, place: int) -> str:
        if place < len(self._names):
            return self._names[place]
        return f"argument {place - len(self.bound_to)}"

    def _parse_writes(self, writes: Any) -> list[Any]:
        if isinstance(writes, str):
            writes = writes.replace(",", " ").split()
        items = list(writes or ()) if isinstance(writes, Iterable | None) else [writes]
        if items and self.declaration:
            raise ValueError(f"{self.name} has a Signature, so declare writes=True there instead")
        if not all(isinstance(one, str | numbers.Integral) for one in items):
            raise ValueError(f"writes must list arguments by name or position, got {writes!r:.100}")
        return items

    def written_in(self, named: Named, positional: Sequence[str]) -> set[str]:
        """The arguments that the schema or the caller says it writes."""
        passed = positional[len(self.bound_to) :]
        by_place = dict(enumerate(passed)) | dict(enumerate(passed, -len(passed)))
        for one in self.writes:
            if by_place.get(one, one) not in named:
                raise ValueError(f"writes has {one!r}, but the example passes {', '.join(named)}")
        in_schema = parameters_of(self.operator) if self.operator else {}
        return {by_place.get(one, one) for one in self.writes} | set(filter(in_schema.get, named))

    def read(self, example: Any) -> tuple[Named, list[str]]:
        """The arguments by name, and the names of those that go by position."""
        args: Sequence[Any] = example if isinstance(example, tuple | list) else [example]
        kwargs: Named = {}
        if isinstance(example, Mapping):
            args, kwargs = [], dict(example)
        args = [*self.bound_to, *args]
        positional = list(map(self._name_at, range(len(args))))
        named = dict(zip(positional, args, strict=True)) | kwargs
        if self.declaration:
            self.heading.bind_partial(*args, **kwargs)  # Raises TypeError as a call would.
            known = {*named, *self.defaults, *self.declaration.kernels[0].outputs}
            for name, p in self.heading.parameters.items():
                if name not in known and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
                    raise TypeError(f"it lacks the argument {name}")
        return named, positional

    def call(self, named: Named, positional: Sequence[str], function: Any = None) -> Any:
        """As a user would. `function` stands in for the subject's own."""
        if self.declaration and len(positional) <= len(self._names):
            # An output may have to go by position though the example leaves it out.
            parameters = self.declaration.own_heading.parameters
            positional = [name for name, p in parameters.items() if p.kind is p.POSITIONAL_ONLY]
        args = [named.get(name, self.defaults.get(name)) for name in positional]
        kwargs = {name: value for name, value in named.items() if name not in positional}
        return (function or self.function)(*args, **kwargs)
