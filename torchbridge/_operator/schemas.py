"""Works out the schemas of a declared function."""

import inspect
import math
import re
import sys
from collections.abc import Callable, Sequence
from inspect import Parameter
from types import FunctionType, NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import torch

from .. import _native
from .._signature.parameters import TYPES, clean_default
from .._signature.rules import Argument, Dimension, Rules
from .._signature.wrappers import globals_of
from .overloads import ArgumentType, Overload, outputs_of

_EMPTY = Parameter.empty
_PLAIN_TYPES = {"SymInt": int, "float": float, "bool": bool, "str": str, "ScalarType": torch.dtype}


def callers_parameters(rules: Rules, function: Callable[..., Any]) -> list[Parameter]:
    hidden = {p.name for p in rules.parameters if p.is_hidden}
    return [p for p in inspect.signature(function).parameters.values() if p.name not in hidden]


def _scalars_of(rules: Rules) -> dict[str, Dimension]:
    return {p.name: rules.dimensions[p.item or 0] for p in rules.parameters if p.kind == "scalar"}


def _for_array(written: Parameter, array: Argument, may_be_none: bool) -> Parameter:
    """Torch wants tensors by position."""
    annotation: Any = torch.Tensor | None if may_be_none else torch.Tensor
    return Parameter(
        written.name,
        Parameter.POSITIONAL_OR_KEYWORD,
        default=_EMPTY if array.spec.allocate else written.default,
        annotation=list[annotation] if array.scope else annotation,
    )


def literal_choices(annotation: Any, function: Any) -> tuple[Any, ...]:
    """Of a function's annotation such as Literal["sum", "mean"] | None. Empty for any other."""
    if isinstance(annotation, str):
        try:
            annotation = eval(annotation, globals_of(function))
        except Exception:  # Torch says what is wrong with it.
            return ()
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    if get_origin(annotation) not in (Union, UnionType):
        return ()
    parts = [
        (None,) if one is NoneType else literal_choices(one, function)
        for one in get_args(annotation)
    ]
    return tuple(choice for part in parts for choice in part) if all(parts) else ()


def _type_of(choices: tuple[Any, ...], name: str) -> Any:
    kinds = {type(one) for one in choices if one is not None}
    if len(kinds) != 1 or not kinds <= {int, bool, str}:
        raise ValueError(f"an operator needs the choices for {name} to be all int, bool or str")
    return kinds.pop() | None if None in choices else kinds.pop()


def _for_other(written: Parameter, scalar: Dimension | None, function: Any) -> Parameter:
    name, default, annotation, kind = (
        written.name,
        written.default,
        written.annotation,
        written.kind,
    )
    if kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
        raise ValueError(f"an operator cannot take {written}; name each parameter")
    if scalar:
        annotation = list[int] if scalar.type == "tuple" else TYPES[scalar.type]
        if default is not _EMPTY and default is not None:
            default = clean_default(scalar.type, name, default)
    elif annotation is _EMPTY:
        raise ValueError(f"an operator needs a type for {name}; annotate it, as in '{name}: float'")
    elif choices := literal_choices(annotation, function):
        annotation = _type_of(choices, name)
    elif annotation in (int, "int") and type(default) is int:
        _native.parse_int64(default, name)
    elif getattr(default, "shape", None) == () and not isinstance(default, torch.Tensor):
        default = default.item()  # A number of NumPy's.
    if kind is Parameter.POSITIONAL_ONLY:  # A schema has none of these.
        kind = Parameter.POSITIONAL_OR_KEYWORD
    return Parameter(name, kind, default=default, annotation=annotation)


def _can_spell(default: object, scalar: Dimension | None) -> bool:
    """In a schema. The operator's function passes any other default by itself."""
    if isinstance(default, float):
        return default == 0 or sys.float_info.min <= abs(default) < math.inf
    return not isinstance(default, list | tuple) or (scalar is not None and not scalar.optional)


def _may_be_passed(default: object, declared: ArgumentType) -> bool:
    if default is None:
        return declared.optional
    if declared.is_list:
        return isinstance(default, list | tuple)
    return type(default) is _PLAIN_TYPES.get(declared.kind)


def _quoted(text: str) -> str:
    """With octal escapes, so that no character means anything to torch's parser or to ours."""
    return '"' + "".join(f"\\{ord(c):03o}" if c.isascii() else c for c in text) + '"'


def _inputs_text(
    function: object, parameters: list[Parameter], mutated: list[str], optional: list[str]
) -> str:
    """Torch infers all but the `optional` scalars and lists, and the defaults spelled here."""
    spelled = {
        p.name: _quoted(p.default) if isinstance(p.default, str) else str(p.default)
        for p in parameters
        if isinstance(p.default, str | list)
    }
    # Annotations that are strings are looked up in the function's globals.
    prototype = FunctionType((lambda: None).__code__, globals_of(function))
    vars(prototype)["__signature__"] = inspect.Signature(
        [p.replace(default=None) if p.name in spelled else p for p in parameters],
        return_annotation=None,
    )
    text: str = torch.library.infer_schema(prototype, mutates_args=mutated)
    for name in optional:
        text = re.sub(rf"(?<![,*]) {name}(?=[,=)])", f"? {name}", text, count=1)
    for name, default in spelled.items():
        text = text.replace(f" {name}=None", f" {name}={default}")
    return text.rpartition(" -> ")[0]


def _results_text(suffix: str, results: Sequence[Argument], mutates: bool) -> str:
    texts = []
    for one in results:
        if one.scope:
            texts.append("Tensor[]?" if one.wanted or suffix == "_lists" else "Tensor[]")
        else:  # To compile an operator that mutates, torch needs plain tensors, though None fits.
            texts.append("Tensor?" if one.wanted and not mutates else "Tensor")
    return texts[0] if len(texts) == 1 else f"({', '.join(texts)})"


def _overload(
    rules: Rules, function: Any, suffix: str, results: list[Argument], taken: list[Argument]
) -> Overload:
    """It returns the outputs in `results`, and takes those in `taken`."""
    arrays = {one.name: one for one in rules.arguments if not one.spec.allocate or one in taken}
    scalars, parameters, defaults = _scalars_of(rules), [], {}
    optional = [name for name, scalar in scalars.items() if scalar.optional]
    omitted = ["stream", *(one.name for one in outputs_of(rules) if one not in taken)]
    for p in callers_parameters(rules, function):
        if p.name in omitted:
            continue
        if array := arrays.get(p.name):
            may_be_left_out = array in taken and suffix != "_into"
            p = _for_array(p, array, array.spec.optional or (may_be_left_out and not array.scope))
            if array.scope and (array.spec.optional or may_be_left_out):
                optional.append(p.name)
        else:
            p = _for_other(p, scalars.get(p.name), function)
        if p.default is not _EMPTY:
            defaults[p.name] = p.default
        can_spell = _can_spell(p.default, scalars.get(p.name))
        parameters.append(p if can_spell else p.replace(default=_EMPTY))
    parameters.sort(key=lambda p: (p.kind, p.default is not _EMPTY))

    mutated = [name for name, one in arrays.items() if one.spec.writes and suffix != "_lists"]
    inputs = _inputs_text(function, parameters, mutated, optional)
    spelled = re.findall(r"(?:^\(|, )([^ ,]+) (\w+)(?=[=,)])", inputs)
    types = {name: ArgumentType.parse(text) for text, name in spelled}
    odd_defaults = {
        p.name: p.default
        for p in parameters
        if p.default is not _EMPTY and not _may_be_passed(p.default, types[p.name])
    }
    has_keywords = any(p.kind is Parameter.KEYWORD_ONLY for p in parameters)
    return Overload(
        rules=rules,
        schema=f"{inputs} -> {_results_text(suffix, results, bool(mutated))}",
        order=[sys.intern(p.name) for p in parameters],
        parameters=parameters,
        types=types,
        declared_kinds={name: scalar.type for name, scalar in scalars.items()}
        | {one.name: "list" for one in rules.arguments if one.scope},
        mutated=mutated,
        results=[one.name for one in results],
        returns_list=any(one.scope for one in results),
        defaults=defaults,
        odd_defaults=odd_defaults,
        takes_all_by_position=not has_keywords and not odd_defaults,
    )


def overloads_of(rules: Rules, function: Callable[..., Any]) -> dict[str, Overload]:
    """By what follows the operator's name."""
    outputs = outputs_of(rules)
    passable = [one for one in outputs if one.counted_by is None]
    overloads = {"": _overload(rules, function, "", outputs, [])}
    if outputs and passable == outputs:
        overloads["_into"] = _overload(rules, function, "_into", [], outputs)
    lists = [one for one in outputs if one.scope]
    if passable and (len(outputs) > 1 or (lists and overloads[""].mutated)):
        singles = [one for one in outputs if not one.scope]
        overloads["_into_some"] = _overload(rules, function, "_into_some", singles, passable)
        if lists:  # Torch cannot compile an operator that mutates and returns a list.
            overloads["_lists"] = _overload(rules, function, "_lists", lists, passable)
    return overloads
