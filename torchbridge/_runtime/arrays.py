"""The less common questions about an array that is not a tensor."""

import contextlib
import inspect
import sys
from typing import Any

import numpy as np

from .. import _dtypes, _native


def dtype_of_array(dtype: np.dtype[Any]) -> int:
    """Its position in the table. Raises BufferError where the elements are not native numbers."""
    if not dtype.isnative:
        order = "big" if sys.byteorder == "little" else "little"
        raise BufferError(
            f"the array is not in native byte order (it is {order}-endian);"
            " convert it with astype(dtype.newbyteorder('='))"
        )
    known = _dtypes.of_numpy(dtype)
    if known is None:
        raise BufferError(
            f"the array's dtype, {dtype}, is not a number type; pick one field, or view it as one"
        )
    return known.position


def dtype_of_typestr(typestr: str, descr: Any) -> int:
    if len(typestr) > _dtypes.LONGEST_NAME:
        raise ValueError("its typestr is too long to name a number type")
    dtype = np.dtype(typestr)
    if dtype.kind == "V" and any(field[0] for field in descr or ()):
        raise ValueError("its elements are structures; pick one field")
    return dtype_of_array(dtype)


def refuse_masked(array: object) -> None:
    if isinstance(array, np.ma.MaskedArray):
        raise BufferError(
            "a view cannot carry a masked array's mask; pass its filled() or its data"
        )


_first_for_triton: dict[int, _dtypes.DType] = {}


def refuse_for_triton(dtype: _dtypes.DType) -> None:
    """Triton's C code knows a dtype by its hash alone, and most one-byte dtypes share one."""
    caller = getattr(inspect.currentframe(), "f_back", None)
    if "triton" not in sys.modules or (caller and "data_ptr" in caller.f_code.co_names):
        return
    first = _first_for_triton.setdefault(hash(_dtypes.numpy_dtype(dtype)), dtype)
    if first != dtype:
        raise BufferError(
            f"Triton would take this view of {dtype.name} for {first.name}, which it saw first;"
            " pass it the view's to_torch() instead"
        )


def says_read_only(producer: Any) -> bool:
    """A legacy DLPack capsule cannot say so, but its producer's other protocols can."""
    with contextlib.suppress(Exception), memoryview(producer) as memory:
        return memory.readonly
    for name in ("__cuda_array_interface__", "__array_interface__"):
        with contextlib.suppress(Exception):
            _, readonly = getattr(producer, name)["data"]
            return bool(readonly)
    # No protocol but DLPack carries bfloat16, and no JAX array may be written.
    return type(producer).__module__.partition(".")[0] in ("jax", "jaxlib")


def first_rows(array: Any, count: int) -> Any:
    """Of an output that the caller passed, and that is not a tensor."""
    if hasattr(array, "shape") and hasattr(array, "__getitem__"):
        return array[:count]
    whole = _native.view(array, stream=-1)
    return whole.view(shape=(count, *whole.shape[1:]), strides=whole.strides)
