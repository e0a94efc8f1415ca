"""Picks among the operators of one name. Dynamo can trace it."""

from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any

import torch

from .overloads import Overload, outputs_of

# On torch 2.11, is_compiling() is false once Dynamo has handed its graph on.
is_in_graph = ContextVar("is_in_graph", default=False)


def is_compiling() -> bool:
    return torch.compiler.is_compiling() or is_in_graph.get()


def tensors_in(values: Iterable[Any]) -> list[torch.Tensor]:
    lists = [value if isinstance(value, list | tuple) else [value] for value in values]
    return [item for items in lists for item in items if isinstance(item, torch.Tensor)]


class Dispatch:
    """For a call whose arguments all have names."""

    def __init__(self, overloads: dict[str, Overload], handles: dict[str, Any]) -> None:
        main, outputs = overloads[""], outputs_of(overloads[""].rules)
        self.handles, self.outputs, self.mutated = handles, main.results, main.mutated
        self.counted = [one.name for one in outputs if one.counted_by is not None]
        self.lists = [one.name for one in outputs if one.scope]
        self.singles = [one.name for one in outputs if not one.scope]
        self.required = {
            suffix: [p.name for p in one.parameters if p.default is p.empty and p.name in one.names]
            for suffix, one in overloads.items()
        }

    def written(self, named: dict[str, Any]) -> list[str]:
        return [name for name in self.mutated + self.outputs if named.get(name) is not None]

    def suffix(self, named: dict[str, Any]) -> str:
        missing = [name for name in self.outputs if named.get(name) is None]
        if len(missing) < len(self.outputs):
            return "_into_some" if missing else "_into"
        return "_into_some" if self.lists and self.mutated and is_compiling() else ""

    def _results(self, suffix: str, names: list[str], named: dict[str, Any]) -> dict[str, Any]:
        # Dynamo would take a keyword named `out` for that of torch's own functions.
        is_whole = all(name in named for name in self.required[suffix])
        first = [named.pop(name) for name in self.required[suffix]] if is_whole else []
        result = self.handles[suffix](*first, **named)
        pairs = zip(names, result if len(names) > 1 else [result], strict=False)
        return {name: value for name, value in pairs if value is not None}

    def all_results(self, named: dict[str, Any]) -> list[Any]:
        suffix = self.suffix(named)
        inputs = {name: value for name, value in named.items() if name not in self.outputs}
        found = {name: named.get(name) for name in self.outputs if name not in self.counted}
        for name in self.counted:
            if named.get(name) is not None:
                raise ValueError(
                    f"{name}: an operator allocates an output whose size depends on data;"
                    " leave it out"
                )
        if suffix == "_into_some" and any(found[name] is None for name in self.lists):
            found.update(self._results("_lists", self.lists, {**inputs, **found}))
        names = {"": self.outputs, "_into": [], "_into_some": self.singles}[suffix]
        found.update(self._results(suffix, names, {**inputs, **found} if suffix else inputs))
        if is_compiling() and self.written(named):
            self._tell_compiler_of_writes(named)
        return [found.get(name) for name in self.outputs]

    def _tell_compiler_of_writes(self, named: dict[str, Any]) -> None:
        from . import compiled, helpers

        written = self.written(named)
        read = [value for name, value in named.items() if name not in written]
        if not compiled.is_exporting():
            helpers.after_write(tensors_in([named[name] for name in written]), tensors_in(read))
