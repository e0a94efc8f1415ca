"""Reads __array_interface__ and __cuda_array_interface__."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from . import _devices, _driver, _dtypes, _layouts, _streams


class Found(NamedTuple):
    """csrc/describe.cpp reads these fields by position."""

    description: _layouts.Description  # With strides in bytes.
    readonly: bool
    producer_stream: int | None
    holder: object
    bounds: tuple[int, int] | None  # The byte offsets from ptr that exist, where that is known.


def _describe(fields: Mapping[str, Any], ptr: int, device: tuple[int, int]) -> _layouts.Description:
    if fields.get("mask") is not None:
        raise ValueError("it has a mask, which a view cannot carry; pass the data alone")
    typestr, strides = fields["typestr"], fields.get("strides")
    if not isinstance(typestr, str):
        raise ValueError(f"typestr must be a string, got {typestr!r}")
    dtype = np.dtype(typestr)
    if dtype.kind == "V" and any(field[0] for field in fields.get("descr") or ()):
        raise ValueError("its elements are structures; pick one field")
    return _layouts.Description(
        ptr,
        _layouts.int_axes(fields["shape"], "shape"),
        None if strides is None else _layouts.int_axes(strides, "strides"),
        _dtypes.of_array(dtype),
        device,
    )


def _host(source: Any, fields: Mapping[str, Any]) -> Found:
    data = fields.get("data")
    holder: object
    if isinstance(data, tuple | list):
        ptr, readonly = data
        holder, bounds = (source, fields), None
    else:
        holder = memory = np.frombuffer(source if data is None else data, np.uint8)
        offset = _layouts.int64(fields.get("offset", 0), "offset")
        if not 0 <= offset <= memory.size:
            raise ValueError("its offset lies outside its data buffer")
        ptr, readonly = memory.ctypes.data + offset, not memory.flags.writeable
        bounds = (-offset, memory.size - offset)
    description = _describe(fields, _layouts.pointer(ptr, "the data pointer"), (_devices.CPU, 0))
    return Found(description, bool(readonly), None, holder, bounds)


def _cuda(source: Any, fields: Mapping[str, Any], ordered: bool) -> Found:
    version = _layouts.integer(fields["version"], "version")
    if version not in (2, 3):
        raise ValueError(f"it has version {version}, and only 2 and 3 are known")
    # Version 2 names no stream, so its work is taken to be on the legacy default stream.
    stream = fields.get("stream") if version == 3 else _streams.LEGACY_DEFAULT
    producer = None if stream is None else _streams.cuda_handle(stream)
    ptr, readonly = fields["data"]
    description = _describe(fields, _layouts.pointer(ptr or 0, "the data pointer"), (0, 0))
    if description.ptr and 0 not in description.shape:
        device = _driver.load().locate(description.ptr)
    else:
        device = _devices.CUDA, _devices.current_index(_devices.CUDA)
    if device[0] == _devices.CUDA_HOST:
        # The host may read pinned memory at once, so only a wait on the host makes it ready.
        if ordered and producer is not None:
            _driver.load().synchronize(device[1], producer)
        device = _devices.CUDA_HOST, 0
    return Found(description._replace(device=device), bool(readonly), producer, source, None)


def _read(
    source: object, name: str, parse: Callable[[Any, Mapping[str, Any]], Found]
) -> Found | None:
    fields = None if isinstance(source, type) else getattr(source, name, None)
    if fields is None:
        return None
    try:
        if not isinstance(fields, Mapping):
            raise ValueError(f"it must be a dict, got {type(fields).__name__}")
        return parse(source, fields)
    except (LookupError, SyntaxError, TypeError, ValueError) as error:
        reason = f"it lacks the key {error}" if isinstance(error, KeyError) else error
        raise BufferError(f"cannot read {type(source).__name__}.{name}: {reason}") from None


def refuse_masked(array: object) -> None:
    if isinstance(array, np.ma.MaskedArray):
        raise BufferError(
            "a view cannot carry a masked array's mask; pass its filled() or its data"
        )


def read_host(source: object) -> Found | None:
    return _read(source, "__array_interface__", _host)


def read_cuda(source: object, stream: object) -> Found | None:
    ordered = _streams.wants_ordering(stream)
    return _read(source, "__cuda_array_interface__", partial(_cuda, ordered=ordered))
