"""Spec and Signature. The checks themselves run in csrc/spec.cpp."""

import functools
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Self, SupportsIndex, TypeAlias, TypeVar

import torch

from . import _decorator, _devices, _dtypes, _layouts, _native

Axis: TypeAlias = SupportsIndex | str | None
Result = TypeVar("Result")

_ANY = -1


def _parse_dtypes(dtype: object) -> tuple[str, ...] | None:
    if dtype is None:
        return None
    several = isinstance(dtype, Iterable) and not isinstance(dtype, str | type)
    choices: Any = dtype if several else [dtype]
    names = tuple(dict.fromkeys(_dtypes.parse(choice).name for choice in choices))
    if not names:
        raise ValueError("dtype is an empty list, which nothing matches; pass None to allow any")
    return names


def _parse_axis(axis: object) -> int | str | None:
    if axis is None:
        return None
    if isinstance(axis, str):
        if not axis.isidentifier():
            raise ValueError(
                f"axis name {axis!r} is not an identifier; give one item for each axis,"
                " as in ('M', 'K')"
            )
        return str(axis)
    size = _layouts.int64(axis, "an axis that is not a name or None")
    if size < 0:
        raise ValueError(f"an axis cannot have size {size}; pass None to allow any size")
    return size


@dataclass(frozen=True, init=False)
class Spec:
    """What a kernel requires of one argument.

    `dtype` is one or several. Each axis of `shape` is a size, a name shared across arguments, or
    None. `contiguous` means C order, and `align` counts bytes. `writes` demands writable memory
    that does not overlap itself, and marks a tensor as modified.
    """

    __module__ = "torchbridge"

    dtype: tuple[str, ...] | None
    shape: tuple[int | str | None, ...] | None
    contiguous: bool
    align: int
    device: str | None
    writes: bool
    optional: bool

    def __init__(
        self,
        dtype: _dtypes.DTypeLike | Iterable[_dtypes.DTypeLike] | None = None,
        shape: Axis | Iterable[Axis] = None,
        *,
        contiguous: bool = False,
        align: SupportsIndex = 1,
        device: torch.device | str | None = None,
        writes: bool = False,
        optional: bool = False,
    ) -> None:
        alignment = _layouts.int64(align, "align")
        if alignment < 1 or alignment & (alignment - 1):
            raise ValueError(f"align must be a power of two, in bytes, got {alignment}")
        if isinstance(contiguous, str):
            raise ValueError(f"contiguous must be True, for C order, or False; got {contiguous!r}")
        axes = None if shape is None else tuple(map(_parse_axis, _layouts.axes(shape, "shape")))
        place = None if device is None else _devices.parse(device)
        if place and place[1] >= 2**31:
            raise ValueError(f"device {device!r} has an impossible index")
        vars(self).update(
            dtype=_parse_dtypes(dtype),
            shape=axes,
            contiguous=bool(contiguous),
            align=alignment,
            device=place and _devices.name(*place),
            writes=bool(writes),
            optional=bool(optional),
        )


def _compile(name: str, spec: Spec, axis_names: list[str]) -> tuple[object, ...]:
    """The fields that csrc/spec.cpp reads by position. Adds new axis names to `axis_names`."""
    axes = []
    for axis in spec.shape or ():
        if isinstance(axis, str):
            if axis not in axis_names:
                axis_names.append(axis)
            axes.append((_ANY, axis_names.index(axis)))
        else:
            axes.append((_ANY if axis is None else axis, _ANY))
    return (
        sys.intern(name),
        tuple(map(_dtypes.parse, spec.dtype or ())),
        " or ".join(spec.dtype or ()),
        None if spec.shape is None else tuple(axes),
        str(spec.shape).replace("'", ""),
        spec.contiguous,
        spec.align,
        (_ANY, _ANY) if spec.device is None else _devices.parse(spec.device),
        spec.writes,
        spec.optional,
    )


class Signature(_native.SignatureBase):
    """A kernel's array arguments, in order, each with its Spec. Call bind(), or decorate."""

    __module__ = "torchbridge"
    __slots__ = ("_specs",)
    _specs: dict[str, Spec]

    def __new__(cls, /, **specs: Spec) -> Self:
        for name, spec in specs.items():
            if not isinstance(spec, Spec):
                raise ValueError(f"{name} must be a Spec, got {spec!r}")
        if "stream" in specs:
            raise ValueError("'stream' is bind()'s own keyword; give that array another name")
        axis_names: list[str] = []
        compiled = tuple(_compile(name, spec, axis_names) for name, spec in specs.items())
        self = super().__new__(cls, compiled, tuple(axis_names))
        self._specs = specs
        return self

    def __call__(self, function: Callable[..., Result]) -> Callable[..., Result]:
        """Decorate `function`, which then receives views for the parameters that have a spec."""
        return _decorator.with_views(self, list(self._specs), function)

    def __reduce__(self) -> tuple[object, ...]:
        return functools.partial(type(self), **self._specs), ()

    def __repr__(self) -> str:
        return f"Signature({', '.join(f'{name}={spec!r}' for name, spec in self._specs.items())})"
