"""StridedView: the part that no kernel launch needs. csrc/view_members.cpp has the rest."""

from typing import Any, NoReturn, Self

import numpy as np
import numpy.typing as npt
import torch

from . import _devices, _dtypes, _layouts, _native, _reinterpret
from ._blob import from_blob


class _NotOffered(AttributeError, BufferError):
    """Makes a consumer's hasattr() probe false, and tells anyone who insists the reason."""


@_native.seal_view_class
class StridedView(_native.ViewBase):
    """The pointer, shape, strides, dtype, device and stream of an array. Made by view()."""

    __slots__ = ()

    def __new__(cls, *args: object, **kwargs: object) -> Self:
        raise TypeError("a StridedView is made by torchbridge.view(array)")

    def __reduce__(self) -> NoReturn:
        raise TypeError("a StridedView cannot be pickled or copied; use its exporting_obj")

    @property
    def device(self) -> torch.device:
        return _devices.torch_device(*self.__dlpack_device__())

    @property
    def is_device_accessible(self) -> bool:
        """True for device, managed and pinned memory."""
        if self.__dlpack_device__()[0] != _devices.CPU:
            return True
        # Asked only now, since it costs a driver call once CUDA is in use.
        return self.size > 0 and from_blob(self.ptr, 1, dtype=torch.uint8).is_pinned()

    def to_torch(self) -> torch.Tensor:
        """The same memory as a tensor, ready on torch's current stream."""
        return _native.to_torch(self)

    def view(
        self,
        *,
        dtype: _dtypes.DTypeLike | None = None,
        shape: _layouts.ShapeLike | None = None,
        strides: _layouts.ShapeLike | None = None,
    ) -> "StridedView":
        """The same bytes, from the same `ptr`, read another way. `strides` counts new elements."""
        element = self._dtype if dtype is None else _dtypes.parse(dtype)
        sizes = self.shape
        steps = None if strides is None else _layouts.int_axes(strides, "strides")
        if shape is not None:
            wanted = _layouts.int_axes(shape, "shape")
            sizes = _reinterpret.with_inferred_axis(wanted, self.nbytes, element.itemsize)
        if steps is None and (shape is None or not self.is_c_contiguous):
            natural, steps = _reinterpret.with_itemsize(self, element.itemsize)
            if shape is not None and sizes != natural:
                raise ValueError("a new shape needs a C-contiguous view; pass strides too")
            sizes = natural
        device = self.__dlpack_device__()
        return self._reinterpret(_layouts.Description(self.ptr, sizes, steps, element, device))

    def _interface(self, name: str, offered: bool, empty_ptr: int) -> dict[str, Any]:
        if not offered:
            raise _NotOffered(f"a view on {self.device} has no {name}; use DLPack")
        if not self._dtype.format:
            raise _NotOffered(
                f"{name} has no typestr for {self._dtype.name}; use DLPack, or view(dtype='uint8')"
            )
        self._pin()
        return {
            "version": 3,
            "shape": self.shape,
            "strides": self.byte_strides,
            "typestr": self.dtype.str,
            "data": (self.ptr if self.size else empty_ptr, self.readonly),
        }

    @property
    def __array_interface__(self) -> dict[str, Any]:
        # Older NumPy takes a null address to mean that the object is a scalar.
        return self._interface("__array_interface__", self.device_id < 0, _native.NOWHERE)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        on_cuda = self.__dlpack_device__()[0] in _devices.CUDA_MEMORY
        return self._interface("__cuda_array_interface__", on_cuda, 0) | {"stream": self.stream}

    def __array__(
        self, dtype: npt.DTypeLike | None = None, copy: bool | None = None
    ) -> npt.NDArray[Any]:
        """NumPy's last resort: it carries the ml_dtypes types, and raises for device memory."""
        array = np.asarray(self.numpy(), dtype)
        return array.copy() if copy else array

    def __repr__(self) -> str:
        try:
            fields = f"shape={self.shape}, strides={self.strides}, dtype={self._dtype.name}"
        except BufferError:
            return "StridedView(released)"
        try:
            ptr = hex(self.ptr)
        except BufferError:
            ptr = "moved"
        fields += f", device={_devices.name(*self.__dlpack_device__())}, ptr={ptr}"
        if self.stream is not None:
            fields += f", stream={self.stream:#x}"
        return f"StridedView({fields}{', readonly=True' if self.readonly else ''})"
