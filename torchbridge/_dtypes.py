"""Every element type, with its spelling in torch, NumPy and each protocol."""

import contextlib
import functools
import math
import re
import reprlib
from collections.abc import Sized
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch

from . import _native
from ._names import require

LONGEST_NAME = 100  # NumPy would read a longer one as a structure, and take seconds.
DTypeLike: TypeAlias = torch.dtype | np.dtype[Any] | str | type


class DType(NamedTuple):
    position: int
    name: str
    itemsize: int
    dlpack: int  # Its code, bits and lanes, packed; zero where DLPack has no spelling.
    format: str  # Empty where neither the buffer protocol nor a typestr has one.
    torch: torch.dtype | None


_REALS = "float16 float32 float64 int8 int16 int64 uint8 uint16 uint64 bool"
_FORMATS: dict[str, str] = {name: np.dtype(name).char for name in _REALS.split()}
_FORMATS |= {"int32": "i", "uint32": "I", "complex64": "Zf", "complex128": "Zd"}
if np.dtype("longdouble").itemsize > 8:  # On Windows and Apple's Arm it is float64.
    _FORMATS |= {"longdouble": "g", "clongdouble": "Zg"}


def _build_table() -> tuple[DType, ...]:
    """Torch's types come from the running torch, so one that a new release adds needs no edit."""
    named = tuple(dtype for dtype in vars(torch).values() if type(dtype) is torch.dtype)
    of_torch = {
        str(dtype).removeprefix("torch."): dtype
        for dtype in _native.torch_dtypes(named)
        if not str(dtype).startswith(("torch.qint", "torch.quint"))
    }
    in_dlpack = dict(_native.dlpack_dtypes())
    sizes = {name: (code >> 8 & 255) * (code >> 16) // 8 for name, code in in_dlpack.items()}
    # Those of ml_dtypes that DLPack lacks, and opaque bytes.
    sizes |= dict.fromkeys(("float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn", "float8_e5m3fnu"), 1)
    sizes |= {"bcomplex32": 4, "bits8": 1, "bits16": 2}
    sizes |= {name: np.dtype(name).itemsize for name in _FORMATS}
    sizes |= {name: dtype.itemsize for name, dtype in of_torch.items()}
    return tuple(
        DType(i, name, size, in_dlpack.get(name, 0), _FORMATS.get(name, ""), of_torch.get(name))
        for i, (name, size) in enumerate(sizes.items())
    )


DTYPES = _build_table()
_BY_NAME = {dtype.name: dtype for dtype in DTYPES}
_BY_TORCH = {dtype.torch: dtype for dtype in DTYPES if dtype.torch is not None}
_BY_NUMPY = {np.dtype(dtype.name): dtype for dtype in reversed(DTYPES) if dtype.format}
# Opaque bytes do not say which type they stand for.
_BY_NUMPY |= {np.dtype("V1"): _BY_NAME["bits8"], np.dtype("V2"): _BY_NAME["bits16"]}

# What the extension can look up for itself.
NUMPY_BOOL = np.bool_
DTYPE_BY_TYPESTR = {numpy.str: row.position for numpy, row in _BY_NUMPY.items() if row.format}
_BY_CLASS = {numpy.type: row for numpy, row in _BY_NUMPY.items() if row.format}
_SPELLINGS = [*_BY_NAME.items(), *_BY_TORCH.items(), *_BY_CLASS.items(), *_BY_NUMPY.items()]
DTYPE_BY_SPELLING = {spelling: row.position for spelling, row in _SPELLINGS}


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


def in_torch(name: str) -> Any:
    return _BY_NAME[name].torch


def can_hold(dtype: DType, number: float) -> bool:
    """Whether torch can fill it with this number, or with the nearest that a float has."""
    name = dtype.name
    if dtype.torch is None or (name == "float8_e8m0fnu" and number <= 0):
        return False
    if whole := re.fullmatch(r"(u?)int(8|16|32|64)|bool", name):
        bits = int(whole[2] or 1)
        low = -(2 ** (bits - 1)) if whole[1] == "" else 0
        return low <= number < low + 2**bits and number == int(number)
    if not re.match(r"b?float(8_|16|32|64)|complex(64|128)", name):
        return number == 0 and math.copysign(1, number) > 0
    if isinstance(number, float) and not math.isfinite(number):
        return math.isnan(number) or "fn" not in name
    require("fills")
    return abs(number) <= torch.finfo(dtype.torch).max


def sample_tensor(dtype: torch.dtype) -> torch.Tensor:
    """For torch before 2.15. Made as a view, because allocating some types draws a warning."""
    return torch.empty(16, dtype=in_torch("uint8"), device="cpu").view(dtype)


def _by_numpy(dtype: Any) -> DType | None:
    if dtype is None or isinstance(dtype, torch.Tensor):  # NumPy reads None as float64.
        return None
    with contextlib.suppress(TypeError, ValueError, SyntaxError):
        if not isinstance(dtype, Sized) or len(dtype) <= LONGEST_NAME:
            return of_numpy(np.dtype(dtype))
    return None


def _other_meaning(name: str) -> str | None:
    """Of a name that NumPy takes. Its short names count bytes, and kernel authors count bits."""
    if short := re.fullmatch(r"([uifc])(\d+)", name):
        other = {"u": "uint", "i": "int", "f": "float", "c": "complex"}[short[1]] + short[2]
        exists = other in _BY_NAME or other in ("float4", "float8", "complex8")
        return f"{short[2]}-bit {other}" if exists else None
    return {"byte": "uint8, as in torch", "uint": "uint32, as in C"}.get(name)


def _parse_name(text: str) -> DType | None:
    name = text.removeprefix("torch.")
    if name in _BY_NAME:
        return _BY_NAME[name]
    if text in ("float", "int"):
        raise ValueError(
            f"dtype {text!r} has 32 bits in torch and 64 in NumPy; write '{text}32' or '{text}64'"
        )
    alias = vars(torch).get(name)
    if isinstance(alias, torch.dtype):
        taken, theirs = _BY_TORCH.get(alias), _by_numpy(text)
        source, other = "torch", theirs and theirs != taken and f"{theirs.name}, as in NumPy"
    else:
        taken, source, other = _by_numpy(text), "NumPy", _other_meaning(text)
    if taken and other:
        raise ValueError(
            f"dtype {name!r} could mean {taken.name}, as in {source}, or {other};"
            " write the full name"
        )
    return taken


def parse_dtype(dtype: object) -> DType:
    """A user's dtype argument: a torch or NumPy dtype, or a name."""
    if isinstance(dtype, torch.dtype):
        known = _BY_TORCH.get(dtype)
    else:
        known = _parse_name(dtype) if isinstance(dtype, str) else _by_numpy(dtype)
    if known is None:
        raise ValueError(
            f"{reprlib.repr(dtype)} is not a supported dtype; pass a torch.dtype, a NumPy dtype or"
            " a name such as 'bfloat16', for a number type that is not quantized and is in native"
            " byte order"
        )
    return known
