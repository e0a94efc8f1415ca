"""Spec: what a kernel requires of one argument, read from the forms that people type."""

import numbers
import reprlib
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from types import EllipsisType
from typing import Any, Literal, SupportsFloat, SupportsIndex, TypeAlias

import torch

from .. import _dtypes, _native
from .._dtypes import DTypeLike as DTypeLike
from .._runtime import devices
from .._text import plain_text
from . import expressions

AxisLike: TypeAlias = SupportsIndex | str | EllipsisType | None
ShapeLike: TypeAlias = AxisLike | Iterable[AxisLike]
Axis: TypeAlias = int | str | EllipsisType | None
Order: TypeAlias = Literal["C", "F", "like", "channels_last", "channels_last_3d"]

_ORDERS: dict[object, bool | str] = {
    "C": True,
    "F": "F",
    "like": "like",
    "preserve_format": "like",
    "channels_last": "channels_last",
    "channels_last_3d": "channels_last_3d",
    "contiguous_format": True,
}
_MOST_DTYPES = 1000


def _parse_dtypes(dtype: Any, has_shape: bool) -> tuple[str, ...] | None:
    if dtype is None:
        return None
    is_one = isinstance(dtype, str | type | torch.Tensor) or not isinstance(dtype, Iterable)
    choices = [dtype] if is_one else list(islice(dtype, _MOST_DTYPES + 1))
    if not choices:
        raise ValueError("dtype is an empty list, which nothing matches; pass None to allow any")
    if len(choices) > _MOST_DTYPES:
        raise ValueError(f"dtype has more than {_MOST_DTYPES} items; pass a dtype, or a few")
    hint = "a Spec's first argument is the dtype, so for axes write shape="
    try:
        names = tuple(dict.fromkeys(_dtypes.parse_dtype(choice).name for choice in choices))
    except ValueError as error:
        raise ValueError(str(error) if has_shape else f"{error}; {hint}") from None
    # NumPy has a dtype for most letters. People mean only those of floats and bool.
    letters = {choice for choice in choices if isinstance(choice, str) and len(choice) == 1}
    if letters - set("efd?") and not has_shape:
        raise ValueError(
            f"{reprlib.repr(dtype)} would be NumPy's name for {' or '.join(names)}; {hint}, or else"
            " write the dtype's full name"
        )
    return names


def is_rest(axis: Axis) -> bool:
    """Whether it stands for any number of axes."""
    return axis is ... or (isinstance(axis, str) and axis.startswith("*"))


def is_name(axis: str) -> bool:
    return is_rest(axis) or axis.isidentifier()


def parse_size(axis: object, field: str) -> Axis:
    if axis is None or axis is ...:
        return axis
    if isinstance(axis, str):
        text = plain_text(axis).strip()
        if text in ("...", "*_", "*None"):
            return ...
        if text in ("_", "None"):
            return None
        if text.removeprefix("*").isidentifier():
            return text
        root = expressions.parse_axis(text).root
        if root.kind != "number":
            return text
        axis = root.value
    size = _native.parse_int64(axis, f"an item of {field} that is not a name or None")
    if size < 0 and field == "shape":
        raise ValueError(f"an axis cannot have size {size}; pass None to allow any size")
    return size


def _parse_axes(values: object, field: str) -> tuple[Axis, ...] | None:
    if values is None:
        return None
    axes = tuple(parse_size(axis, field) for axis in _native.parse_axes(values, field))
    if sum(map(is_rest, axes)) > 1:
        raise ValueError(f"{field} may have only one item that stands for any number of axes")
    return axes


def _parse_order(contiguous: object) -> bool | str:
    try:
        text = str(contiguous) if type(contiguous).__name__ == "memory_format" else contiguous
        if isinstance(text, str):
            return _ORDERS[plain_text(text).removeprefix("torch.")]
        return _native.parse_flag(contiguous, "contiguous")
    except (KeyError, ValueError):
        raise ValueError(
            "contiguous must be True for C order, False, 'F', 'like' or a torch.memory_format"
            f" such as torch.channels_last, got {reprlib.repr(contiguous)}"
        ) from None


def _parse_index(index: object) -> str | None:
    name = None if index is None else _dtypes.parse_dtype(index).name
    if name not in (None, "int32", "int64"):
        raise ValueError(f"index must be 'int32', 'int64' or None, got {name}")
    return name if name == "int32" else None


def _parse_allocate(allocate: object) -> bool | str:
    if isinstance(allocate, str):
        condition = expressions.parse_condition(allocate)
        return condition.root.kind == "number" or condition.text
    return _native.parse_flag(allocate, "allocate")


def _parse_fill(fill: Any) -> int | float | None:
    if fill is None:
        return None
    if isinstance(fill, numbers.Integral | _dtypes.NUMPY_BOOL):
        if -(2**63) <= int(fill) < 2**64:
            return int(fill)
    elif isinstance(fill, numbers.Real):
        return float(fill)
    raise ValueError(
        f"fill must be a float, an integer of 64 bits or None, got {reprlib.repr(fill)}"
    )


@dataclass(frozen=True, init=False, repr=False)
class Spec:
    """What a kernel requires of one argument.

    dtype: a dtype, or several that are allowed.
    shape, strides: each item is a number, a name that is shared across arguments, an expression of
        names, None for any number, or `...` or "*name" for any number of axes.
    like: another argument, whose dtype and shape this one has unless it gives its own.
    contiguous: True for C order, "F", a torch.memory_format, or "like".
    align: the number of bytes that the pointer must be a multiple of.
    index: "int32" if the size and all element offsets must fit in that type.
    device: the device, or the type of device, that the array must be on.
    writes: the kernel writes it. It must be writable, and a tensor is marked as modified.
    restrict: it must share no memory with any other argument.
    allocate: it is an output, which is allocated if the caller leaves it out. If this is a
        condition, the output exists only where that holds.
    optional: it may be None.
    copy: an input with the wrong layout is replaced by a copy.
    fill: the value that an output has when the kernel starts.
    scratch: it is working memory, which the caller neither passes nor gets.
    """

    __module__ = "torchbridge"

    dtype: tuple[str, ...] | None
    shape: tuple[Axis, ...] | None
    contiguous: bool | str
    align: int
    device: str | None
    writes: bool
    optional: bool
    strides: tuple[Axis, ...] | None = None
    like: str | None = None
    restrict: bool = False
    index: str | None = None
    allocate: bool | str = False
    copy: bool = False
    fill: int | float | None = None
    scratch: bool = False

    def __init__(
        self,
        dtype: DTypeLike | Iterable[DTypeLike] | None = None,
        shape: ShapeLike = None,
        *,
        strides: ShapeLike = None,
        like: str | None = None,
        contiguous: "bool | Order | torch.memory_format" = False,
        align: SupportsIndex = 1,
        index: DTypeLike | None = None,
        device: torch.device | str | None = None,
        writes: bool = False,
        restrict: bool = False,
        allocate: bool | str = False,
        optional: bool = False,
        copy: bool = False,
        fill: SupportsFloat | None = None,
        scratch: bool = False,
    ) -> None:
        alignment = _native.parse_int64(align, "align")
        if alignment < 1 or alignment & (alignment - 1):
            raise ValueError(f"align must be a power of two, in bytes, got {alignment}")
        if like is not None and not isinstance(like, str):
            raise ValueError(f"like must be the name of another argument, got {reprlib.repr(like)}")
        scratch = _native.parse_flag(scratch, "scratch")
        allocate = _parse_allocate(allocate) or scratch
        vars(self).update(
            dtype=_parse_dtypes(dtype, has_shape=not isinstance(shape, str | None)),
            shape=_parse_axes(shape, "shape"),
            contiguous=_parse_order(contiguous),
            align=alignment,
            device=None if device is None else str(devices.parse_device(device)),
            writes=_native.parse_flag(writes, "writes") or bool(allocate),
            optional=_native.parse_flag(optional, "optional"),
            strides=_parse_axes(strides, "strides"),
            like=like and plain_text(like),
            restrict=_native.parse_flag(restrict, "restrict"),
            index=_parse_index(index),
            allocate=allocate,
            copy=_native.parse_flag(copy, "copy"),
            fill=_parse_fill(fill),
            scratch=scratch,
        )
        if self.allocate and self.optional:
            raise ValueError("an output is allocated if it is left out, so drop optional=True")
        if self.copy and self.writes:
            raise ValueError("what is written to a copy would be lost, so drop copy=True")
        if self.fill is not None and not self.allocate:
            raise ValueError("only an output can be filled; add allocate=True or scratch=True")
        if self.contiguous == "like" and self.like is None:
            raise ValueError("contiguous='like' needs like= to name an array")

    def __repr__(self) -> str:
        """Leaves out each field that has its default, or the value that another field implies."""
        implied = vars(Spec()) | {"writes": bool(self.allocate), "allocate": self.scratch}
        shown = {name: one for name, one in vars(self).items() if one != implied[name]}
        if self.dtype and len(self.dtype) == 1:
            shown["dtype"] = self.dtype[0]
        return f"Spec({', '.join(f'{name}={one!r}' for name, one in shown.items())})"
