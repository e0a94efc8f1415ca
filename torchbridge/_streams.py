"""Stream arguments as native handles, and waits between them."""

import contextlib
from typing import Any

import torch

from . import _devices, _driver, _layouts

LEGACY_DEFAULT, PER_THREAD_DEFAULT = 1, 2
_NO_ORDERING = -1
# No stream lives in the first page, and the driver would crash on such a handle.
_LOWEST_ADDRESS = 4096


def _wrong_kind(stream: object) -> ValueError:
    return ValueError(
        "stream must be None, -1, an integer handle, a torch stream or an object with"
        f" __cuda_stream__, got {stream!r}"
    )


def _number(stream: Any) -> int:
    """A handle, or -1."""
    try:
        if type(stream) is not int:
            wrapped = _layouts.is_wrapped_pointer(stream)
            stream = (_layouts.pointer if wrapped else _layouts.integer)(stream, "stream")
    except ValueError:
        raise _wrong_kind(stream) from None
    if not _NO_ORDERING <= stream < 2**63:
        raise _wrong_kind(stream)
    return int(stream)


def cuda_handle(stream: object) -> int:
    handle = _number(stream)
    if handle < 0 or PER_THREAD_DEFAULT < handle < _LOWEST_ADDRESS:
        raise ValueError(
            f"stream {handle} is not a CUDA stream handle; pass the stream object, or its"
            " cuda_stream, and not its stream_id"
        )
    return handle or LEGACY_DEFAULT


def _by_protocol(stream: Any) -> int:
    answer = stream.__cuda_stream__
    if callable(answer):
        answer = answer()
    if not isinstance(answer, tuple | list) or len(answer) != 2 or answer[0] != 0:
        raise ValueError(f"__cuda_stream__ must return (0, handle), got {answer!r}")
    return cuda_handle(answer[1])


def _native_handle(stream: Any) -> int:
    try:
        return int(stream.native_handle)
    except (AttributeError, RuntimeError) as error:
        raise BufferError(
            f"torch gives no native handle for a stream on {stream.device};"
            " pass stream=-1 and order the work yourself"
        ) from error


def _current(kind: int, index: int) -> int:
    if not _devices.is_usable(kind, index):
        return 0  # Torch queues nothing there, so the default stream stands in.
    if kind == _devices.TORCH_GPU:
        return int(torch.cuda.current_stream(index).cuda_stream)
    return _native_handle(torch.accelerator.current_stream(index))


def wants_ordering(stream: Any) -> bool:
    """False for -1. Raises for a value that could be no stream on any device."""
    is_object = stream is None or isinstance(stream, torch.Stream | torch.cpu.Stream)
    return is_object or hasattr(stream, "__cuda_stream__") or _number(stream) != _NO_ORDERING


def resolve(stream: Any, kind: int, index: int) -> int | None:
    """The handle that a `stream` argument names on a device; None for no ordering."""
    if type(stream) is int and _LOWEST_ADDRESS <= stream < 2**63:
        return stream
    if stream is None:
        handle = _current(kind, index)
    elif kind == _devices.TORCH_GPU and type(stream) is torch.cuda.Stream:
        handle = stream.cuda_stream
    elif kind in (_devices.CUDA, _devices.ROCM) and hasattr(stream, "__cuda_stream__"):
        handle = _by_protocol(stream)
    elif isinstance(stream, torch.Stream):
        if stream.device.type != _devices.torch_device(kind, index).type:
            raise ValueError(
                f"the stream is on {stream.device} and the array on {_devices.name(kind, index)};"
                " pass a stream of the array's device"
            )
        handle = _native_handle(stream)
    else:
        handle = _number(stream)
        if handle == _NO_ORDERING:
            return None
        if kind == _devices.CUDA:
            return cuda_handle(handle)
    if handle > LEGACY_DEFAULT:
        return handle
    # A default stream's handle does not say which device it belongs to.
    if isinstance(stream, torch.Stream) and stream.device_index != index:
        raise ValueError(
            f"the default stream of {stream.device} cannot wait for an array on"
            f" {_devices.name(kind, index)}; pass another stream"
        )
    return LEGACY_DEFAULT if kind == _devices.CUDA else 0


def resolve_dlpack(stream: Any, kind: int, index: int) -> int | None:
    """The same for __dlpack__, where the standard gives the values."""
    handle = None if stream is None else _number(stream)
    if handle == _NO_ORDERING or kind in (_devices.CUDA_HOST, _devices.ROCM_HOST):
        return None
    if kind in _devices.CUDA_MEMORY:
        if handle == 0:
            raise ValueError(
                "DLPack forbids stream=0 on CUDA; pass 1 for the legacy default stream"
            )
        return cuda_handle(handle or LEGACY_DEFAULT)
    if kind == _devices.ROCM:
        if handle in (1, 2):
            raise ValueError(
                f"DLPack forbids stream={handle} on ROCm; pass 0 for the default stream"
            )
        return handle or 0
    if kind == _devices.CPU:
        raise ValueError(f"DLPack takes no stream for CPU memory; pass None, not {stream!r}")
    return _current(kind, index) if handle is None else handle


def _torch_stream(kind: int, index: int, handle: int) -> torch.cuda.Stream:
    if kind != _devices.TORCH_GPU or not _devices.is_usable(kind, index):
        raise BufferError(
            f"torchbridge cannot order streams on {_devices.name(kind, index)}; use torch's"
            " current stream, or pass stream=-1 and order the work yourself"
        )
    # The legacy default stream orders itself against the per-thread one.
    if handle <= PER_THREAD_DEFAULT:
        return torch.cuda.default_stream(index)
    return torch.cuda.ExternalStream(handle, index)


def order(kind: int, index: int, first: int, second: int, rejoin: bool) -> None:
    """Makes `second` wait for `first`. `rejoin` says that the reverse wait will follow."""
    if kind == _devices.CUDA:
        _driver.load().wait(index, first, second, rejoin)
    else:
        _torch_stream(kind, index, second).wait_stream(_torch_stream(kind, index, first))


def on_stream(kind: int, index: int, handle: int | None) -> contextlib.AbstractContextManager[Any]:
    """Makes torch queue its work on `handle` for a block."""
    if kind == _devices.CUDA_MANAGED:
        kind = _devices.CUDA
    if handle is None or handle == resolve(None, kind, index):
        return contextlib.nullcontext()
    return torch.cuda.stream(_torch_stream(kind, index, handle))
