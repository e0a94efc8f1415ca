"""Shapes, strides and pointers as people type them, made ready for the extension."""

import ctypes
import operator
from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple, SupportsIndex, TypeAlias

import numpy as np

from ._dtypes import DType

MAX_RANK = 64

ShapeLike: TypeAlias = SupportsIndex | Iterable[SupportsIndex]


class Description(NamedTuple):
    """csrc/array.cpp reads these fields by position, and checks the layout that they make."""

    ptr: int
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None  # None for C order.
    dtype: DType
    device: tuple[int, int]


def integer(value: Any, name: str) -> int:
    try:
        if not isinstance(value, bool | np.bool_):
            return operator.index(value)
    except TypeError:
        pass
    raise ValueError(f"{name} must be an integer, got {value!r}")


def int64(value: object, name: str) -> int:
    number = integer(value, name)
    if not -(2**63) <= number < 2**63:
        raise ValueError(f"{name} overflows: it must fit in int64")
    return number


def axes(values: Any, name: str) -> tuple[Any, ...]:
    """One value for each axis. A lone value stands for one axis."""
    try:
        items = tuple(islice([values] if isinstance(values, str) else values, MAX_RANK + 1))
    except TypeError:
        return (values,)
    if len(items) > MAX_RANK:
        raise ValueError(f"{name} has more than {MAX_RANK} dimensions, which is the limit")
    return items


def int_axes(values: object, name: str) -> tuple[int, ...]:
    return tuple(int64(value, f"each item of {name}") for value in axes(values, name))


def is_wrapped_pointer(value: object) -> bool:
    """A ctypes void pointer, or a handle from cuda.bindings."""
    return isinstance(value, ctypes.c_void_p) or (
        hasattr(value, "getPtr") and hasattr(value, "__int__")
    )


def pointer(value: Any, name: str) -> int:
    if is_wrapped_pointer(value):
        value = (value.value or 0) if isinstance(value, ctypes.c_void_p) else int(value)
    address = integer(value, name)
    if not 0 <= address < 2**64:
        raise ValueError(f"{name} must be an address, from 0 to 2**64 - 1")
    return address
