import ctypes
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Final, Self, SupportsIndex, SupportsInt, TypeAlias, TypeVar

import numpy as np
import numpy.typing as npt
import torch

from ._dtypes import DType, DTypeLike
from ._signature.rules import Rules
from ._view import StridedView

_View = TypeVar("_View", bound=ViewBase)
_Axes: TypeAlias = SupportsIndex | Iterable[SupportsIndex]

C_API: object
NOWHERE: int  # The address that host exports give in place of null.

class ViewBase:
    __dlpack_c_exchange_api__: object
    ptr: Final[int]
    shape: Final[tuple[int, ...]]
    strides: Final[tuple[int, ...]]
    byte_strides: Final[tuple[int, ...]]
    ndim: Final[int]
    size: Final[int]
    itemsize: Final[int]
    nbytes: Final[int]
    dtype: Final[np.dtype[Any]]
    torch_dtype: Final[torch.dtype | None]
    device: Final[torch.device]
    device_id: Final[int]
    readonly: Final[bool]
    exporting_obj: Final[Any]
    is_c_contiguous: Final[bool]
    is_f_contiguous: Final[bool]
    alignment: Final[int]
    stream: Final[int | None]
    _dtype: Final[DType]
    _as_parameter_: Final[ctypes.c_void_p]
    _device_name: Final[str]
    def data_ptr(self) -> int: ...
    def to_torch(self) -> torch.Tensor: ...
    def view(
        self,
        *,
        dtype: DTypeLike | None = None,
        shape: _Axes | None = None,
        strides: _Axes | None = None,
        offset: SupportsIndex = 0,
    ) -> StridedView: ...
    def mark_modified(self) -> None: ...
    def numpy(self) -> npt.NDArray[Any]: ...
    def release(self) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...
    def __dlpack__(
        self,
        /,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def _pin(self) -> None: ...

class BoundArguments:
    ptrs: Final[tuple[Any, ...]]
    dims: Final[dict[str, Any]]
    device: Final[torch.device]
    outputs: Final[tuple[Any, ...]]
    stream: Final[int | None]
    key: Final[Hashable]
    views: Final[tuple[StridedView | Any | None, ...]]
    def release(self) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...

class SignatureBase:
    def __new__(cls, rules: Rules, /) -> Self: ...
    def bind(
        self, /, *arrays: object, stream: object = None, **named_arrays: object
    ) -> BoundArguments: ...

class DecoratedBase:
    def __new__(cls, rules: Rules, /) -> Self: ...

def view(obj: object, /, *, stream: object = None, readonly: bool = False) -> StridedView: ...
def to_torch(
    obj: object, /, *, stream: object = None, copy: bool | None = None
) -> torch.Tensor: ...
def from_blob(
    ptr: SupportsInt | ctypes.c_void_p,
    shape: _Axes,
    *,
    dtype: DTypeLike,
    strides: _Axes | None = None,
    device: torch.device | str = "cpu",
    owner: object = None,
    deleter: Callable[[int], object] | None = None,
) -> torch.Tensor: ...
def start() -> None: ...
def routes() -> dict[str, str]: ...
def dlpack_dtypes() -> tuple[tuple[str, int], ...]: ...
def torch_dtypes(named: tuple[torch.dtype, ...], /) -> tuple[torch.dtype, ...]: ...
def parse_flag(value: object, name: str, /) -> bool: ...
def parse_int64(value: object, name: str, /) -> int: ...
def parse_axes(values: object, name: str, /) -> tuple[object, ...]: ...
def seal_view_class(python_half: type[_View], /) -> type[_View]: ...
