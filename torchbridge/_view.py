"""StridedView: the part that no kernel launch needs. csrc/api/view.cpp has the rest."""

from typing import Any, NoReturn, Self

import numpy as np
import numpy.typing as npt

from . import _names, _native

_CPU, _CUDA = 1, (2, 13)  # DLPack's device types; 13 is managed memory.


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
    def is_device_accessible(self) -> bool:
        """True for device, managed and pinned memory."""
        if self.__dlpack_device__()[0] != _CPU:
            return True
        _names.require("is_device_accessible")
        # Asked only now, since it costs a driver call once CUDA is in use.
        return self.size > 0 and _native.from_blob(self.ptr, 1, dtype="uint8").is_pinned()

    def _interface(self, name: str, offered: bool, empty_ptr: int) -> dict[str, Any]:
        if not offered:
            raise _NotOffered(f"a view on {self._device_name} has no {name}; use DLPack")
        if not self._dtype.format:
            raise _NotOffered(
                f"{name} has no typestr for {self._dtype.name}; use DLPack, or"
                f" view(dtype='uint{8 * min(self.itemsize, 8)}')"
            )
        self._pin()
        return {
            "version": 3,
            "shape": self.shape,
            "strides": None if self.is_c_contiguous else self.byte_strides,
            "typestr": self.dtype.str,
            "data": (self.ptr if self.size else empty_ptr, self.readonly),
        }

    @property
    def __array_interface__(self) -> dict[str, Any]:
        # Older NumPy takes a null address to mean that the object is a scalar.
        return self._interface("__array_interface__", self.device_id < 0, _native.NOWHERE)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        fields = self._interface(
            "__cuda_array_interface__", self.__dlpack_device__()[0] in _CUDA, 0
        )
        return fields | {"stream": self.stream}

    def __array__(
        self, dtype: npt.DTypeLike | None = None, copy: bool | None = None
    ) -> npt.NDArray[Any]:
        """NumPy's last resort: it carries the ml_dtypes types, and raises for device memory."""
        array = self.numpy()
        converts = dtype is not None and np.dtype(dtype) != array.dtype
        if copy is not None and not _native.parse_flag(copy, "copy") and converts:
            raise ValueError(
                f"{array.dtype} becomes {np.dtype(dtype)} only in a copy; drop copy=False"
            )
        return np.array(array, dtype) if copy or converts else array

    def __repr__(self) -> str:
        try:
            fields = f"shape={self.shape}, strides={self.strides}, dtype={self._dtype.name}"
        except BufferError:
            return "StridedView(released)"
        try:
            ptr = hex(self.ptr)
        except BufferError:
            ptr = "moved"
        fields += f", device={self._device_name}, ptr={ptr}"
        if self.stream is not None:
            fields += f", stream={self.stream:#x}"
        return f"StridedView({fields}{', readonly=True' if self.readonly else ''})"
