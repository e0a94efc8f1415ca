"""The schemas by which torch knows a decorated function, each with its kernel and its fake."""

import inspect
import re
from collections.abc import Callable, Sequence
from inspect import Parameter
from types import FunctionType
from typing import Any

import torch

from .fake import new_outputs
from .parameters import TYPES, clean_default
from .rules import Argument, Rules

_EMPTY = Parameter.empty


def outputs_of(rules: Rules) -> list[Argument]:
    return [one for one in rules.arguments if one.spec.allocate and not one.spec.scratch]


def _packed(results: list[Any]) -> Any:
    return tuple(results) if len(results) > 1 else results[0] if results else None


class Overload:
    """It returns the outputs in `results`, and takes those in `taken`, which may be `optional`."""

    def __init__(
        self,
        kernel: Callable[..., Any],
        rules: Rules,
        results: Sequence[Argument] = (),
        taken: Sequence[Argument] = (),
        optional: bool = False,
    ) -> None:
        self.kernel, self.rules, self.optional = kernel, rules, optional
        self.results = [output.name for output in results]
        self.arrays = {
            one.name: one for one in rules.arguments if not one.spec.allocate or one in taken
        }
        self.mutated = self._mutated()
        self.scalars = {
            p.name: rules.dimensions[p.item or 0] for p in rules.parameters if p.kind == "scalar"
        }
        self.all = inspect.signature(kernel).parameters
        self.positional = [name for name, p in self.all.items() if p.kind is not p.KEYWORD_ONLY]
        if "stream" in self.all and self.all["stream"].default is not None:
            raise ValueError("an operator runs on torch's current stream; write stream=None")
        absent = {"stream", *(one.name for one in outputs_of(rules) if one not in taken)}
        self.parameters = sorted(
            (self._in_schema(p) for name, p in self.all.items() if name not in absent),
            key=lambda p: (p.kind, p.default is not _EMPTY),
        )
        self.names = [p.name for p in self.parameters if p.kind is not Parameter.KEYWORD_ONLY]
        self.schema = f"{self._inputs()} -> {self._returns(results)}"

    def _mutated(self) -> list[str]:
        return [name for name, one in self.arrays.items() if one.spec.writes]

    def _in_schema(self, written: Parameter) -> Parameter:
        """Torch wants tensors by position, and has no positional-only parameters."""
        name, default, kind = written.name, written.default, written.kind
        annotation: Any = written.annotation
        if kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
            raise ValueError(f"an operator cannot take {written}; name each parameter")
        if array := self.arrays.get(name):
            may_be_none = array.spec.optional or (
                self.optional and array.spec.allocate and not array.scope
            )
            annotation = torch.Tensor | None if may_be_none else torch.Tensor
            annotation = list[annotation] if array.scope else annotation
            default = _EMPTY if array.spec.allocate else default
        elif scalar := self.scalars.get(name):
            annotation = list[int] if scalar.type == "tuple" else TYPES[scalar.type]
            if default is not _EMPTY and default is not None:
                default = clean_default(scalar.type, name, default)
        elif annotation is _EMPTY:
            raise ValueError(
                f"an operator needs a type for {name}; annotate it, as in '{name}: float'"
            )
        if array or kind is Parameter.POSITIONAL_ONLY:
            kind = Parameter.POSITIONAL_OR_KEYWORD
        return Parameter(name, kind, default=default, annotation=annotation)

    def _inputs(self) -> str:
        """Torch infers all but the optional scalars and lists, and a tuple's default."""
        tuples = {
            p.name: p.default
            for p in self.parameters
            if p.name in self.scalars and type(p.default) is list
        }
        # Annotations that are strings are looked up in the function's globals.
        prototype = FunctionType((lambda: None).__code__, self.kernel.__globals__)
        vars(prototype)["__signature__"] = inspect.Signature(
            [p.replace(default=None) if p.name in tuples else p for p in self.parameters],
            return_annotation=None,
        )
        text: str = torch.library.infer_schema(prototype, mutates_args=self.mutated)
        optional = [name for name, scalar in self.scalars.items() if scalar.optional]
        optional += [
            name
            for name, one in self.arrays.items()
            if one.scope and (one.spec.optional or (self.optional and one.spec.allocate))
        ]
        for name in optional:
            text = re.sub(rf"(?<![,*]) {name}(?=[,=)])", f"? {name}", text, count=1)
        for name, default in tuples.items():
            text = text.replace(f" {name}=None", f" {name}={default}")
        return text.rpartition(" -> ")[0]

    def _returns(self, results: Sequence[Argument]) -> str:
        # To compile an operator that mutates, torch needs plain tensors. Those may be None too.
        kinds = [
            ("Tensor[]" if one.scope else "Tensor")
            + "?" * bool(one.wanted and (one.scope or not self.mutated))
            for one in results
        ]
        return kinds[0] if len(kinds) == 1 else f"({', '.join(kinds)})"

    def implementation(self) -> Callable[..., Any]:
        outputs = [output.name for output in outputs_of(self.rules)]
        gives_all = self.results == outputs and not self.optional
        if gives_all and self.names == self.positional[: len(self.names)]:
            return self.kernel
        leading = [p for p in self.all.values() if p.kind is p.POSITIONAL_ONLY]

        def rearranged(*args: Any, **kwargs: Any) -> Any:
            kwargs.update(zip(self.names, args, strict=False))
            new = [name for name in self.results if kwargs.get(name) is None]
            first = [
                kwargs.pop(p.name, None if p.default is _EMPTY else p.default) for p in leading
            ]
            result = self.kernel(*first, **kwargs)
            if gives_all or not self.results:
                return result if self.results else None
            made = dict(zip(outputs, result if len(outputs) > 1 else [result], strict=True))
            return _packed([made[name] if name in new else None for name in self.results])

        return rearranged

    def fake(self, *args: Any, **kwargs: Any) -> Any:
        defaults = {p.name: p.default for p in self.parameters if p.default is not _EMPTY}
        named = defaults | dict(zip(self.names, args, strict=False)) | kwargs
        return _packed(new_outputs(self.rules, named, self.results))


class ListsAlone(Overload):
    """Only allocates the lists of outputs, since no operator that mutates may return a list."""

    def _mutated(self) -> list[str]:
        return []

    def _returns(self, results: Sequence[Argument]) -> str:
        kinds = ", ".join(["Tensor[]?"] * len(results))
        return kinds if len(results) == 1 else f"({kinds})"

    def implementation(self) -> Callable[..., Any]:
        return self.fake
