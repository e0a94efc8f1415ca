"""A raw pointer as a tensor."""

import ctypes
from collections.abc import Callable
from typing import SupportsInt

import torch

from . import _devices, _dtypes, _layouts, _native


def from_blob(
    ptr: SupportsInt | ctypes.c_void_p,
    shape: _layouts.ShapeLike,
    *,
    dtype: _dtypes.DTypeLike,
    strides: _layouts.ShapeLike | None = None,
    device: torch.device | str = "cpu",
    owner: object = None,
    deleter: Callable[[int], object] | None = None,
) -> torch.Tensor:
    """A tensor on the memory at `ptr`, with `strides` in elements.

    When the last tensor on that memory goes, `deleter(ptr)` runs once and `owner` is let go.
    If this raises, the memory is still the caller's.
    """
    if deleter is not None and not callable(deleter):
        raise ValueError(f"deleter must be callable or None, got {deleter!r}")
    kind, index = _devices.parse(device)
    if index < 0:
        index = _devices.current_index(kind)
    if not _devices.is_usable(kind, index):
        raise ValueError(f"torch has no device {device!r} here; name the one that holds the memory")
    description = _layouts.Description(
        _layouts.pointer(ptr, "ptr"),
        _layouts.int_axes(shape, "shape"),
        None if strides is None else _layouts.int_axes(strides, "strides"),
        _dtypes.parse(dtype),
        (kind, index),
    )
    return _native.from_blob(description, owner=owner, deleter=deleter)
