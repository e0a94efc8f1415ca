"""The types of a kernel's parameters, as the compiler reports them, and what fits each."""

from typing import NamedTuple

from .. import _dtypes


class Element(NamedTuple):
    name: str  # In C++.
    dtypes: tuple[str, ...]  # Of the arrays that a pointer to it fits.
    kind: str = ""  # As a scalar: one of those in csrc/api/cuda_kernels.cpp, or none.
    header: str = ""


# In the order of the codes in prelude.cuh.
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
# The types that a launch may name as a template argument.
BY_NAME = {one.name: one for one in ELEMENTS if one.name.isidentifier()}
BY_NAME |= {f"{name}_t": BY_DTYPE[name] for name in BY_DTYPE if "int" in name}
BY_NAME["half"] = BY_DTYPE["float16"]


class ParameterType(NamedTuple):
    element: Element
    lanes: int  # Of a vector type such as float4, and else 0.
    is_pointer: bool
    points_to_const: bool

    @classmethod
    def from_code(cls, code: int) -> "ParameterType":
        return cls(ELEMENTS[code % 100], code // 100 % 10, code >= 1000, code >= 2000)

    def __str__(self) -> str:
        name = self.element.name
        if self.element is _OTHER:
            return f"a pointer to {name}" if self.is_pointer else name
        if self.lanes:
            vector = f"a vector of {self.lanes} {name}"
            return f"a pointer to {vector}" if self.is_pointer else vector
        return f"{name}*" if self.is_pointer else name

    @property
    def kind(self) -> str:
        return "pointer" if self.is_pointer else self.element.kind

    @property
    def size(self) -> int:
        return 8 if self.is_pointer else self._itemsize

    @property
    def _itemsize(self) -> int:
        return _dtypes.parse_dtype(self.element.dtypes[0]).itemsize

    @property
    def alignment(self) -> int:
        return min(self._itemsize * (self.lanes if self.lanes in (2, 4) else 1), 16)

    def fault_for_array(self, name: str, dtype: _dtypes.DType | None, align: int) -> str | None:
        """`dtype` is None for an absent array, and `align` is what its spec promises."""
        if not self.is_pointer:
            return f"is {self}, but {name} is an array; look at the order of the arguments"
        if self.element is _VOID or dtype is None:
            return None
        parts = _COMPLEX.get(dtype.name) if self.lanes in (2, 4) else None
        if (parts or dtype.name) not in self.element.dtypes:
            return (
                f"is {self}, but {name} is {dtype.name}; look at the order of the arguments, give"
                f" {name} another dtype, or take void* and cast it"
            )
        if self.alignment > max(align, dtype.itemsize):
            return f"is {self}, so declare {name} with align={self.alignment}"
        return None

    def fault_for_number(self, text: str, is_real: bool) -> str | None:
        if self.is_pointer:
            return f"is {self}, but {text} is a number; look at the order of the arguments"
        if self.lanes or not self.element.kind:
            return (
                f"is {self}, which cannot be passed yet; pass a struct's members one by one, and"
                " use no TMA descriptor"
            )
        if is_real and "float" not in self.element.kind:
            return f"is {self}, but {text} is a float; declare it as int, or change the parameter"
        return None
