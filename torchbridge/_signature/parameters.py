"""What a Signature takes for a parameter: a Spec, a list of one, or the type of a scalar."""

import reprlib
import types
import typing
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch

from .. import _dtypes, _native
from .spec import Spec


class Scalar(NamedTuple):
    type: str  # "int", "bool", "float", "tuple" or "dtype".
    optional: bool


class Parameters(NamedTuple):
    order: tuple[str, ...]
    specs: dict[str, Spec]
    lists: frozenset[str]
    scalars: dict[str, Scalar]


TYPES: dict[str, Any] = {
    "int": int,
    "bool": bool,
    "float": float,
    "tuple": tuple[int, ...],
    "dtype": torch.dtype,
}


def _scalar(declared: Any) -> Scalar | None:
    is_union = typing.get_origin(declared) in (types.UnionType, typing.Union)
    choices = typing.get_args(declared) if is_union else (declared,)
    kinds = [choice for choice in choices if choice is not types.NoneType]
    if len(kinds) != 1:
        return None
    origin, items = typing.get_origin(kinds[0]), typing.get_args(kinds[0])
    if (origin, items) in [(tuple, (int, ...)), (list, (int,)), (Sequence, (int,))]:
        return Scalar("tuple", is_union)
    return next((Scalar(name, is_union) for name in TYPES if kinds[0] is TYPES[name]), None)


def read_parameters(declared: dict[str, object]) -> Parameters:
    specs, lists, scalars = {}, set(), {}
    for name, given in declared.items():
        match given:
            case Spec() as spec:
                specs[name] = spec
            case [Spec() as spec]:
                specs[name] = spec
                lists.add(name)
            case _ if scalar := _scalar(given):
                scalars[name] = scalar
            case _:
                raise ValueError(
                    f"{name} must be a Spec, a list of one Spec, or one of the types int, bool,"
                    " float, tuple[int, ...] and torch.dtype, perhaps with | None; got"
                    f" {reprlib.repr(given)}"
                )
    if "stream" in declared:
        raise ValueError("'stream' is bind()'s own keyword; give that parameter another name")
    return Parameters(tuple(declared), specs, frozenset(lists), scalars)


def clean(kind: str, name: str, value: Any) -> Any:
    """A dtype, a tuple or a list as torch's schemas take it. It is plain enough to be compiled."""
    if value is None or (kind == "list" and isinstance(value, torch.Tensor)):
        return value
    if kind in ("int", "bool", "float"):
        return value
    if kind == "dtype":
        return value if isinstance(value, torch.dtype) else _dtypes.parse_dtype(value).torch
    if isinstance(value, list | tuple):
        return value
    if kind == "tuple":
        return [value] if isinstance(value, int) else _native.parse_axes(value, name)
    return list(value) if isinstance(value, Iterable) else value


def clean_default(kind: str, name: str, value: Any) -> Any:
    """Raises ValueError where no call could use it."""
    if kind == "int":
        return _native.parse_int64(value, name)
    if kind == "bool":
        return _native.parse_flag(value, name)
    if kind == "tuple":
        return [_native.parse_int64(item, name) for item in _native.parse_axes(value, name)]
    if kind == "float" and not hasattr(value, "__float__"):
        raise ValueError(f"{name} must be a real number, got {reprlib.repr(value)}")
    return float(value) if kind == "float" else _dtypes.parse_dtype(value).torch
