"""Every element type, with its spelling in torch, NumPy and each protocol."""

import contextlib
import functools
import inspect
import re
import reprlib
import warnings
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch

DTypeLike: TypeAlias = torch.dtype | np.dtype[Any] | str | type


class DType(NamedTuple):
    position: int
    name: str
    itemsize: int
    is_complex: bool
    dlpack_code: int
    dlpack_bits: int
    dlpack_lanes: int  # All three are zero where DLPack has no spelling.
    format: str  # Empty where neither the buffer protocol nor a typestr has one.
    torch: torch.dtype | None


_UNSPELLED = ((0, 0, 0), "")
# The commonest come first, since the extension searches in order.
_SPELLINGS = {
    "float32": ((2, 32, 1), "f"),
    "float16": ((2, 16, 1), "e"),
    "bfloat16": ((4, 16, 1), ""),
    "float64": ((2, 64, 1), "d"),
    "int64": ((0, 64, 1), np.dtype("int64").char),
    "int32": ((0, 32, 1), "i"),
    "bool": ((6, 8, 1), "?"),
    "uint8": ((1, 8, 1), "B"),
    "int8": ((0, 8, 1), "b"),
    "int16": ((0, 16, 1), "h"),
    "uint16": ((1, 16, 1), "H"),
    "uint32": ((1, 32, 1), "I"),
    "uint64": ((1, 64, 1), np.dtype("uint64").char),
    "complex32": ((5, 32, 1), ""),
    "complex64": ((5, 64, 1), "Zf"),
    "complex128": ((5, 128, 1), "Zd"),
    "float8_e3m4": ((7, 8, 1), ""),
    "float8_e4m3": ((8, 8, 1), ""),
    "float8_e4m3b11fnuz": ((9, 8, 1), ""),
    "float8_e4m3fn": ((10, 8, 1), ""),
    "float8_e4m3fnuz": ((11, 8, 1), ""),
    "float8_e5m2": ((12, 8, 1), ""),
    "float8_e5m2fnuz": ((13, 8, 1), ""),
    "float8_e8m0fnu": ((14, 8, 1), ""),
    "float4_e2m1fn_x2": ((17, 4, 2), ""),
}
if np.dtype("longdouble").itemsize > 8:  # On Windows and Apple's Arm it is float64.
    _SPELLINGS |= {"longdouble": ((0, 0, 0), "g"), "clongdouble": ((0, 0, 0), "Zg")}


# One byte each, in ml_dtypes, whether or not torch has them.
_SMALL_FLOATS = [
    *(name for name in _SPELLINGS if name.startswith("float8")),
    *("float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn", "float8_e5m3fnu"),
]


def _build_table() -> tuple[DType, ...]:
    """Torch's types come from the running torch, so one that a new release adds needs no edit."""
    in_torch = {
        str(dtype).removeprefix("torch."): dtype
        for dtype in vars(torch).values()
        if type(dtype) is torch.dtype and not str(dtype).startswith(("torch.qint", "torch.quint"))
    }
    sizes = dict.fromkeys(_SMALL_FLOATS, 1) | {"bcomplex32": 4}
    sizes |= {name: np.dtype(name).itemsize for name, (_, code) in _SPELLINGS.items() if code}
    sizes |= {name: dtype.itemsize for name, dtype in in_torch.items()}
    table: list[DType] = []
    for name in dict.fromkeys([*_SPELLINGS, *sizes]):
        dlpack, code = _SPELLINGS.get(name, _UNSPELLED)
        dtype = in_torch.get(name)
        is_complex = dtype is not None and dtype.is_complex
        table.append(DType(len(table), name, sizes[name], is_complex, *dlpack, code, dtype))
    return tuple(table)


DTYPES = _build_table()
_BY_NAME = {dtype.name: dtype for dtype in DTYPES}
_BY_TORCH = {dtype.torch: dtype for dtype in DTYPES if dtype.torch is not None}
_BY_NUMPY = {np.dtype(dtype.name): dtype for dtype in reversed(DTYPES) if dtype.format}
# Opaque bytes do not say which type they stand for.
_BY_NUMPY |= {np.dtype("V1"): _BY_NAME["bits8"], np.dtype("V2"): _BY_NAME["bits16"]}

# What the extension can look up for itself.
DTYPE_BY_TYPESTR = {numpy.str: row.position for numpy, row in _BY_NUMPY.items() if row.format}
DTYPE_BY_SPELLING: dict[object, int] = {
    spelling: row.position
    for spellings in (
        _BY_NAME,
        _BY_TORCH,
        {numpy.type: row for numpy, row in _BY_NUMPY.items() if row.format},
    )
    for spelling, row in spellings.items()
} | {numpy: row.position for numpy, row in _BY_NUMPY.items()}


@functools.cache
def numpy_dtype(dtype: DType) -> np.dtype[Any]:
    if dtype.format:
        return np.dtype(dtype.name)
    import ml_dtypes  # Only now: some releases take a second to import.

    return np.dtype(getattr(ml_dtypes, dtype.name, f"V{dtype.itemsize}"))


def of_numpy(dtype: np.dtype[Any]) -> DType | None:
    if dtype.type.__module__ != "ml_dtypes":
        return _BY_NUMPY.get(dtype)
    return _BY_NAME.get(dtype.type.__name__) if dtype.isnative else None


def sample_tensor(dtype: torch.dtype) -> torch.Tensor:
    """Made as a view, because allocating some types draws a warning."""
    return torch.empty(16, dtype=torch.uint8, device="cpu").view(dtype)


def _warn_if_ambiguous(name: str, taken: DType) -> None:
    """NumPy's short names count bytes, and those of kernel authors count bits."""
    if not (short := re.fullmatch(r"([uifc])(\d+)", name)):
        return
    kind = {"u": "uint", "i": "int", "f": "float", "c": "complex"}[short[1]]
    other = f"{kind}{short[2]}"
    if other not in _BY_NAME and other not in ("float4", "float8", "complex8"):
        return
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(
        f"dtype {name!r} is taken as {taken.name}, as in NumPy, and not as {short[2]}-bit {other};"
        " write the full name",
        stacklevel=level,
    )


def parse_dtype(dtype: object) -> DType:
    """A user's dtype argument: a torch or NumPy dtype, or a name."""
    if isinstance(dtype, str):
        name = dtype.removeprefix("torch.")
        if name in _BY_NAME:
            return _BY_NAME[name]
        if dtype in ("float", "int"):
            raise ValueError(
                f"dtype {dtype!r} has 32 bits in torch and 64 in NumPy;"
                f" write '{dtype}32' or '{dtype}64'"
            )
        if isinstance(vars(torch).get(name), torch.dtype):
            dtype = getattr(torch, name)
    known = None
    if isinstance(dtype, torch.dtype):
        known = _BY_TORCH.get(dtype)
    elif dtype is not None and not isinstance(dtype, torch.Tensor):  # NumPy reads None as float64.
        with contextlib.suppress(TypeError, ValueError, SyntaxError):
            known = of_numpy(np.dtype(dtype))  # type: ignore[call-overload]
    if known is None:
        raise ValueError(
            f"{reprlib.repr(dtype)} is not a supported dtype; pass a torch.dtype, a NumPy dtype or"
            " a name such as 'bfloat16', for a number type that is not quantized and is in native"
            " byte order"
        )
    if isinstance(dtype, str):
        _warn_if_ambiguous(dtype, known)
    return known
