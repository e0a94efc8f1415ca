"""The types of a kernel's parameters, and how the compiler is asked for them."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from .. import _dtypes


class Element(NamedTuple):
    name: str  # In C++.
    dtypes: tuple[str, ...]  # Of the arrays that a pointer to it fits.
    kind: str = ""  # As a scalar: one of those in csrc/api/cuda_arguments.hpp, or none.
    header: str = ""


# In the order of the codes in include/torchbridge_probe.cuh.
ELEMENTS = (
    Element("a struct, or another type", ()),
    Element("void", ()),
    Element("bool", ("bool",), "bool"),
    Element("char", ("int8", "uint8"), "signed"),
    Element("signed char", ("int8",), "signed"),
    Element("short", ("int16",), "signed"),
    Element("int", ("int32",), "signed"),
    Element("long long", ("int64",), "signed"),
    Element("unsigned char", ("uint8",), "unsigned"),
    Element("unsigned short", ("uint16",), "unsigned"),
    Element("unsigned", ("uint32",), "unsigned"),
    Element("unsigned long long", ("uint64",), "unsigned"),
    Element("__half", ("float16",), "float16", "cuda_fp16.h"),
    Element("__nv_bfloat16", ("bfloat16",), "bfloat16", "cuda_bf16.h"),
    Element("float", ("float32",), "float32"),
    Element("double", ("float64",), "float64"),
    Element("__nv_fp8_e4m3", ("float8_e4m3fn",), "", "cuda_fp8.h"),
    Element("__nv_fp8_e5m2", ("float8_e5m2",), "", "cuda_fp8.h"),
    Element("__nv_fp8_e8m0", ("float8_e8m0fnu",), "", "cuda_fp8.h"),
)
_OTHER, _VOID = ELEMENTS[:2]
_COMPLEX = {"complex64": "float32", "complex128": "float64"}
BY_DTYPE = {one.dtypes[0]: one for one in ELEMENTS if len(one.dtypes) == 1}
BY_DTYPE |= {"complex64": Element("float2", ()), "complex128": Element("double2", ())}
# Of the types that sizeof may name beside a dimension.
SIZES = {one.name: _dtypes.parse_dtype(one.dtypes[0]).itemsize for one in ELEMENTS if one.dtypes}
SIZES |= {f"{sign}int{bits}_t": bits // 8 for sign in ("", "u") for bits in (8, 16, 32, 64)}
SIZES |= {"half": 2, "half2": 4, "float2": 8, "float4": 16, "int2": 8, "int4": 16}


class Type(NamedTuple):
    """Of a parameter, a member of a struct, or an item of an array. Size 0 means there is none."""

    code: int  # See include/torchbridge_probe.cuh.
    size: int
    own_alignment: int  # For a pointer, of what it points to. It is 0 if that is incomplete.
    extent: int  # Of an array.
    offset: int  # Of a member, in its struct.

    @property
    def element(self) -> Element:
        return ELEMENTS[self.code % 100]

    @property
    def lanes(self) -> int:
        """Of a vector type such as float4, and else 0."""
        return self.code // 100 % 10

    @property
    def is_pointer(self) -> bool:
        return self.code >= 1000

    @property
    def points_to_const(self) -> bool:
        return self.code >= 2000

    @property
    def is_struct(self) -> bool:
        return not self.is_pointer and not self.extent and (self.code == 0 or self.lanes > 0)

    @property
    def alignment(self) -> int:
        if self.own_alignment or not self.element.dtypes:
            return max(self.own_alignment, 1)
        return _dtypes.parse_dtype(self.element.dtypes[0]).itemsize * max(self.lanes, 1)

    def holds(self, dtype: _dtypes.DType) -> bool:
        """Whether a pointer of this type may point into such an array."""
        parts = _COMPLEX.get(dtype.name) if self.lanes in (2, 4) else None
        return self.element is _VOID or (parts or dtype.name) in self.element.dtypes

    def __str__(self) -> str:
        if self.extent:
            return f"an array of {self.extent}"
        if self.element is _OTHER:
            return "a pointer to a struct, or another type" if self.is_pointer else "a struct"
        if self.lanes:
            vector = f"a vector of {self.lanes} {self.element.name}"
            return f"a pointer to {vector}" if self.is_pointer else vector
        return f"{self.element.name}*" if self.is_pointer else self.element.name


# The steps to a part of a parameter: its place, and then a member's name or an item's index.
Path = tuple[int | str, ...]


def declarations_for(paths: Iterable[Path]) -> str:
    """What probe_for() needs the compiler to have read."""
    names = sorted({step for path in paths for step in path if isinstance(step, str)})
    return "".join(f"TORCHBRIDGE_MEMBER({name})\n" for name in names)


def probe_for(kernel: str, paths: Iterable[Path], constant: str) -> str:
    """C++ for a name that has the type of each parameter and of each of these parts."""
    function = f"torchbridge_kernel<decltype({kernel})>"
    parts = [function]
    for place, *steps in paths:
        part = f"torchbridge_parameter<{place}, {function}>"
        for step in steps:
            outer = f"torchbridge_member_{step}" if isinstance(step, str) else "torchbridge_item"
            part = f"{outer}<{part}>"
        parts.append(part)
    return (
        f"torchbridge_probe<(long long)({constant or 0}), torchbridge_table_of<{', '.join(parts)}>>"
    )


def read_probe(mangled: str) -> tuple[list[Type], int]:
    """The types, and the constant's value."""
    constant, *numbers = (
        int(one.replace("n", "-")) for one in re.findall(r"L[ix](n?\d+)E", mangled)
    )
    count = len(numbers) // len(Type._fields)
    return [Type(*numbers[row::count]) for row in range(count)], constant
