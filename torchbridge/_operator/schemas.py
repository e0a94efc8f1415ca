"""The schemas by which torch knows a declared function."""

import inspect
import math
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from inspect import Parameter
from types import FunctionType
from typing import Any, NamedTuple

import torch

from .. import _native
from .._signature.decorator import Declared
from .._signature.parameters import TYPES, clean_default
from .._signature.rules import Argument, Rules
from .._signature.wrappers import globals_of

_EMPTY = Parameter.empty
_DEFAULT_TYPES = {
    "SymInt": int,
    "float": float,
    "bool": bool,
    "str": str,
    "ScalarType": torch.dtype,
}


class ArgumentType(NamedTuple):
    kind: str
    optional: bool
    is_list: bool
    optional_items: bool

    @classmethod
    def parse(cls, text: str) -> "ArgumentType":
        return cls(re.split(r"\W", text)[0], text.endswith("?"), "[]" in text, "?[" in text)

    def is_number(self) -> bool:
        return self.kind in ("SymInt", "float", "bool", "Scalar") and not self.is_list

    def holds(self, default: object) -> bool:
        """Whether torch takes this value when it is passed, and not only as a default."""
        if default is None:
            return self.optional
        if self.is_list:
            return isinstance(default, list | tuple)
        return type(default) is _DEFAULT_TYPES.get(self.kind)


def tensors_in(values: Iterable[Any]) -> list[torch.Tensor]:
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += tensors_in(value)
    return found


def outputs_of(rules: Rules) -> list[Argument]:
    return [one for one in rules.arguments if one.spec.allocate and not one.spec.scratch]


def has_host_argument(rules: Rules) -> bool:
    """Beside others that may be on a GPU. A CUDA graph would replay with its first value."""
    return len({one.device_type == "cpu" for one in rules.arguments}) == 2


def packed(results: Sequence[Any]) -> Any:
    return tuple(results) if len(results) > 1 else results[0] if results else None


def _quoted(text: str) -> str:
    """With octal escapes, so that no character means anything to torch's parser or to ours."""
    return '"' + "".join(f"\\{ord(c):03o}" if c.isascii() else c for c in text) + '"'


class Overload:
    """One schema. It returns the outputs in `results`, and takes those in `taken`.

    The main one takes none. A call's values are its parameters in `order`, and then its results.
    """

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
        self.lists = [one.name for one in rules.arguments if one.scope and not one.spec.scratch]
        self.counted = [one.name for one in results if one.counted_by is not None]
        self.scalars = {
            p.name: rules.dimensions[p.item or 0] for p in rules.parameters if p.kind == "scalar"
        }
        hidden = {p.name for p in rules.parameters if p.is_hidden}
        written = inspect.signature(function).parameters
        self.all = {name: p for name, p in written.items() if name not in hidden}
        if "stream" in self.all and self.all["stream"].default is not None:
            raise ValueError("an operator runs on torch's current stream; write stream=None")
        omitted = ("stream", *(one.name for one in outputs_of(rules) if one not in taken))
        parameters = [self._in_schema(p) for n, p in self.all.items() if n not in omitted]
        self.defaults = {p.name: p.default for p in parameters if p.default is not _EMPTY}
        unspelled = [
            name for name, value in self.defaults.items() if not self._can_spell(name, value)
        ]
        self.parameters = sorted(
            (p.replace(default=_EMPTY) if p.name in unspelled else p for p in parameters),
            key=lambda p: (p.kind, p.default is not _EMPTY),
        )
        self.order = [sys.intern(p.name) for p in self.parameters]
        self.positional = [p.name for p in self.parameters if p.kind is not Parameter.KEYWORD_ONLY]
        self.required = [
            p.name for p in self.parameters if p.default is _EMPTY and p.name in self.positional
        ]
        inputs, self.returns = self._inputs(), self._returns(results)
        returns = self.returns[0] if len(self.returns) == 1 else f"({', '.join(self.returns)})"
        self.schema = f"{inputs} -> {returns}"
        spelled = re.findall(r"(?:^\(|, )([^ ,]+) (\w+)(?=[=,)])", inputs)
        self.types = {name: ArgumentType.parse(text) for text, name in spelled}
        self.tensors = [name for name in self.order if self.types[name].kind == "Tensor"]
        self.has_tensor_lists = bool(self.lists) or any(
            self.types[one].is_list for one in self.tensors
        )
        # The dispatcher takes no keys from an optional list, so it may see no tensor at all.
        forms = {(self.types[one].is_list, self.types[one].optional) for one in self.tensors}
        self.hides_tensors = (True, True) in forms and (False, False) not in forms
        self.returns_only_tensors = all(not one.scope and not one.wanted for one in results)
        tuples = [name for name, scalar in self.scalars.items() if scalar.type == "tuple"]
        self.number_places = [
            i for i, one in enumerate(self.order) if self.types[one].is_number() or one in tuples
        ]
        self.has_floats = any(one.kind == "float" for one in self.types.values())
        # As in `n: int = None`.
        self.odd_defaults = {
            name: value
            for name, value in self.defaults.items()
            if name not in unspelled and not self.types[name].holds(value)
        }
        self.takes_all_by_position = self.positional == self.order and not self.odd_defaults

    def _can_spell(self, name: str, default: object) -> bool:
        """In a schema. The function passes any other default by itself."""
        if isinstance(default, float):
            return default == 0 or sys.float_info.min <= abs(default) < math.inf
        is_plain_tuple = name in self.scalars and not self.scalars[name].optional
        return is_plain_tuple or not isinstance(default, list | tuple)

    def can_be_boxed(self) -> bool:
        """The stable ABI carries only some dtypes, and leaks the arguments at any other."""
        return all(one.kind != "ScalarType" for one in self.types.values())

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
        prototype = FunctionType((lambda: None).__code__, globals_of(self.function))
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

    def named(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Of a call from torch, which leaves out what has its default."""
        return self.defaults | dict(zip(self.positional, args, strict=False)) | kwargs

    def call(self, operator: Callable[..., Any], values: Sequence[Any]) -> Any:
        """With one value for each of the schema's parameters."""
        if self.takes_all_by_position:
            return operator(*values)
        named = {
            name: value
            for name, value in zip(self.order, values, strict=True)
            if name not in self.odd_defaults or value is not self.odd_defaults[name]
        }
        # Dynamo would take a keyword named `out` for that of torch's own functions.
        return operator(*[named.pop(name) for name in self.required], **named)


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
