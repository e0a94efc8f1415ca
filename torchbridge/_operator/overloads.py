"""One of the schemas by which torch knows a declared function, and how to call it."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from inspect import Parameter
from typing import Any, NamedTuple

import torch

from .._signature.rules import Argument, Rules

_CUDA_ALIGNMENT = 512  # That of each block from torch's allocator.


class ArgumentType(NamedTuple):
    kind: str  # As a schema spells it, such as "Tensor" or "SymInt".
    optional: bool
    is_list: bool
    optional_items: bool

    @classmethod
    def parse(cls, text: str) -> "ArgumentType":
        return cls(re.split(r"\W", text)[0], text.endswith("?"), "[]" in text, "?[" in text)


@dataclass(frozen=True, eq=False)
class Overload:
    """The main one takes no output. Its values are its inputs in `order`, and then its results."""

    rules: Rules
    schema: str
    order: list[str]  # The names of the schema's parameters.
    parameters: list[Parameter]
    types: dict[str, ArgumentType]
    declared_kinds: dict[str, str]  # A declared scalar's type, or "list" for a list of arrays.
    mutated: list[str]
    results: list[str]
    returns_list: bool
    defaults: dict[str, Any]  # With those that a schema cannot spell.
    odd_defaults: dict[str, Any]  # Those that torch would refuse if passed, as in `n: int = None`.
    takes_all_by_position: bool

    @property
    def tensors(self) -> list[str]:
        return [name for name in self.order if self.types[name].kind == "Tensor"]

    @property
    def has_lists(self) -> bool:
        """Of tensors."""
        return self.returns_list or any(self.types[name].is_list for name in self.tensors)

    def values_of(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Sequence[Any]:
        """One for each parameter, of a call from torch, which leaves out what has its default."""
        if len(args) == len(self.order):
            return args
        given = self.defaults | kwargs
        return (*args, *[given[name] for name in self.order[len(args) :]])

    def named(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(self.order, self.values_of(args, kwargs), strict=True))

    def call(self, operator: Callable[..., Any], /, *values: Any) -> Any:
        """With one value for each parameter. Dynamo can trace it."""
        if self.takes_all_by_position:
            return operator(*values)
        args, kwargs = [], {}
        for p, value in zip(self.parameters, values, strict=True):
            # Dynamo would take a keyword named `out` for that of torch's own functions.
            if p.default is Parameter.empty and p.kind != Parameter.KEYWORD_ONLY:
                args.append(value)
            elif p.name not in self.odd_defaults or value is not self.odd_defaults[p.name]:
                kwargs[p.name] = value
        return operator(*args, **kwargs)


def tensors_in(values: Iterable[Any]) -> list[torch.Tensor]:
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += tensors_in(value)
    return found


def packed(results: Sequence[Any]) -> Any:
    """As a call returns them: None, one alone, or a tuple."""
    if len(results) > 1:
        return tuple(results)
    return results[0] if results else None


def outputs_of(rules: Rules) -> list[Argument]:
    return [one for one in rules.arguments if one.spec.allocate and not one.spec.scratch]


def is_unsafe_in_cuda_graph(rules: Rules) -> bool:
    """A graph would replay with the first value of an argument on the CPU. And torch takes an
    output that lies inside a larger block for memory from outside the graph's pool."""
    on_device = [one for one in rules.arguments if one.device_type != "cpu"]
    if on_device and len(on_device) < len(rules.arguments):
        return True
    outputs = outputs_of(rules)
    return any(one.spec.align > _CUDA_ALIGNMENT for one in on_device if one in outputs)
