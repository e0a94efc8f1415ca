"""The schemas by which torch knows a declared function, and their records for csrc/operator."""

import inspect
import math
import re
import sys
from collections.abc import Callable, Sequence
from inspect import Parameter
from types import FunctionType
from typing import Any, NamedTuple

import torch

from .. import _native
from .._signature.decorator import Declared
from .._signature.fake import new_outputs
from .._signature.parameters import TYPES, clean_default
from .._signature.rules import Argument, Rules

_EMPTY = Parameter.empty
_DEFAULT_TYPES = {
    "SymInt": int,
    "float": float,
    "bool": bool,
    "str": str,
    "ScalarType": torch.dtype,
}


class SlotType(NamedTuple):
    kind: str
    optional: bool
    is_list: bool
    optional_items: bool

    @classmethod
    def parse(cls, text: str) -> "SlotType":
        return cls(re.split(r"\W", text)[0], text.endswith("?"), "[]" in text, "?[" in text)

    def is_number(self) -> bool:
        return self.kind in ("SymInt", "float", "bool", "Scalar") and not self.is_list

    def holds(self, default: object) -> bool:
        if default is None:
            return self.optional
        if self.is_list:
            return isinstance(default, list | tuple)
        if self.kind == "float" and type(default) is int:
            return not self.optional  # Only then does torch's parser convert it.
        return type(default) is _DEFAULT_TYPES.get(self.kind)


class Slot(NamedTuple):
    name: str
    type: SlotType
    has_default: bool
    default: object
    by_position: bool


class Record(NamedTuple):
    name: str
    inputs: tuple[Slot, ...]
    outputs: tuple[SlotType, ...]


class Body(NamedTuple):
    declared: Declared
    function: object
    devices: tuple[str, ...] | None
    sources: tuple[int, ...]
    results: tuple[int, ...]
    passed: tuple[int, ...]


def outputs_of(rules: Rules) -> list[Argument]:
    return [one for one in rules.arguments if one.spec.allocate and not one.spec.scratch]


def packed(results: Sequence[Any]) -> Any:
    return tuple(results) if len(results) > 1 else results[0] if results else None


def _quoted(text: str) -> str:
    """With octal escapes, so that no character means anything to torch's parser or to ours."""
    return '"' + "".join(f"\\{ord(c):03o}" if c.isascii() else c for c in text) + '"'


class Overload:
    """It returns the outputs in `results`, and takes those in `taken`, which may be `optional`."""

    def __init__(
        self,
        declared: Declared,
        function: Callable[..., Any],
        results: Sequence[Argument] = (),
        taken: Sequence[Argument] = (),
        optional: bool = False,
    ) -> None:
        self.declared, self.function, self.optional = declared, function, optional
        self.rules = rules = declared.rules
        self.results = [output.name for output in results]
        self.arrays = {
            one.name: one for one in rules.arguments if not one.spec.allocate or one in taken
        }
        self.mutated = self._mutated()
        self.scalars = {
            p.name: rules.dimensions[p.item or 0] for p in rules.parameters if p.kind == "scalar"
        }
        hidden = {p.name for p in rules.parameters if p.kind in ("dimension", "scratch")}
        written = inspect.signature(function).parameters
        self.all = {name: p for name, p in written.items() if name not in hidden}
        self.positional = [name for name, p in self.all.items() if p.kind is not p.KEYWORD_ONLY]
        if "stream" in self.all and self.all["stream"].default is not None:
            raise ValueError("an operator runs on torch's current stream; write stream=None")
        self.omitted = ("stream", *(one.name for one in outputs_of(rules) if one not in taken))
        parameters = [self._in_schema(p) for n, p in self.all.items() if n not in self.omitted]
        self.defaults = {p.name: p.default for p in parameters if p.default is not _EMPTY}
        self.unspelled = {
            name: value for name, value in self.defaults.items() if not self._can_spell(name, value)
        }
        self.parameters = sorted(
            (p.replace(default=_EMPTY) if p.name in self.unspelled else p for p in parameters),
            key=lambda p: (p.kind, p.default is not _EMPTY),
        )
        self.order = [sys.intern(p.name) for p in self.parameters]
        self.names = [p.name for p in self.parameters if p.kind is not Parameter.KEYWORD_ONLY]
        inputs, self.returns = self._inputs(), self._returns(results)
        returns = self.returns[0] if len(self.returns) == 1 else f"({', '.join(self.returns)})"
        self.schema = f"{inputs} -> {returns}"
        spelled = re.findall(r"(?:^\(|, )([^ ,]+) (\w+)(?=[=,)])", inputs)
        self.types = {name: SlotType.parse(text) for text, name in spelled}
        self.tensors = [name for name in self.order if self.types[name].kind == "Tensor"]

    def _can_spell(self, name: str, default: object) -> bool:
        """In a schema. The function passes any other default by itself."""
        if isinstance(default, float):
            return default == 0 or sys.float_info.min <= abs(default) < math.inf
        is_plain_tuple = name in self.scalars and not self.scalars[name].optional
        return is_plain_tuple or not isinstance(default, list | tuple)

    def can_be_boxed(self) -> bool:
        """Only a kernel in Python can be given a default of another type, as in `n: int = None`."""
        return all(self.types[name].holds(value) for name, value in self.defaults.items())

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
        elif annotation in (int, "int") and type(default) is int:
            _native.parse_int64(default, name)
        elif getattr(default, "shape", None) == () and not isinstance(default, torch.Tensor):
            default = default.item()  # A number of NumPy's.
        if array or kind is Parameter.POSITIONAL_ONLY:
            kind = Parameter.POSITIONAL_OR_KEYWORD
        return Parameter(name, kind, default=default, annotation=annotation)

    def _inputs(self) -> str:
        """Torch infers all but the optional scalars and lists, and the defaults spelled here."""
        spelled = {
            p.name: _quoted(p.default) if isinstance(p.default, str) else str(p.default)
            for p in self.parameters
            if isinstance(p.default, str | list)
        }
        # Annotations that are strings are looked up in the function's globals.
        prototype = FunctionType((lambda: None).__code__, getattr(self.function, "__globals__", {}))
        vars(prototype)["__signature__"] = inspect.Signature(
            [p.replace(default=None) if p.name in spelled else p for p in self.parameters],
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
        for name, default in spelled.items():
            text = text.replace(f" {name}=None", f" {name}={default}")
        return text.rpartition(" -> ")[0]

    def _returns(self, results: Sequence[Argument]) -> list[str]:
        # To compile an operator that mutates, torch needs plain tensors. Those may be None too.
        return [
            ("Tensor[]" if one.scope else "Tensor")
            + "?" * bool(one.wanted and (one.scope or not self.mutated))
            for one in results
        ]

    def record(self, name: str) -> Record:
        def slot(name: str) -> Slot:
            kind = self.types[name]
            if kind.kind == "ScalarType" and name not in self.scalars:
                kind = kind._replace(kind="any dtype")  # The stable ABI carries only some.
            default = self.defaults.get(name)
            return Slot(name, kind, name in self.defaults, default, name in self.names)

        return Record(name, tuple(map(slot, self.order)), tuple(map(SlotType.parse, self.returns)))

    def body(self, function: object, devices: tuple[str, ...] | None) -> Body:
        places = {name: place for place, name in enumerate(self.order)}
        outputs = [output.name for output in outputs_of(self.rules)]
        return Body(
            self.declared,
            function,
            devices,
            sources=tuple(places.get(p.name, -1) for p in self.rules.parameters),
            results=tuple(map(outputs.index, self.results)),
            passed=tuple(places.get(name, -1) for name in self.results),
        )

    def named(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Of a call from torch, which leaves out what has its default."""
        return self.defaults | dict(zip(self.names, args, strict=False)) | kwargs

    def call(self, operator: Callable[..., Any], values: Sequence[Any]) -> Any:
        """With one value for each of the schema's parameters."""
        count = len(self.names)
        return operator(
            *values[:count], **dict(zip(self.order[count:], values[count:], strict=True))
        )

    def fake(self, named: dict[str, Any]) -> Any:
        return packed(new_outputs(self.rules, named, self.results))


class ListsAlone(Overload):
    """Only allocates the lists of outputs, since no operator that mutates may return a list."""

    def _mutated(self) -> list[str]:
        return []

    def _returns(self, results: Sequence[Argument]) -> list[str]:
        return ["Tensor[]?"] * len(results)


def overloads_of(declared: Declared, function: Callable[..., Any]) -> dict[str, Overload]:
    """By what follows the operator's name."""
    outputs = outputs_of(declared.rules)
    passable = [one for one in outputs if one.counted_by is None]
    overloads = {"": Overload(declared, function, results=outputs)}
    if outputs and passable == outputs:
        overloads["_into"] = Overload(declared, function, taken=outputs)
    lists = [one for one in outputs if one.scope]
    if passable and (len(outputs) > 1 or (lists and overloads[""].mutated)):
        singles = [one for one in outputs if not one.scope]
        overloads["_into_some"] = Overload(declared, function, singles, passable, optional=True)
        if lists:
            overloads["_lists"] = ListsAlone(declared, function, lists, passable, optional=True)
    return overloads
