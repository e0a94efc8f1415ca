"""Torch's stream objects, for what no shim and no driver call can do."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch

from .._names import require

_LAST_DEFAULT_STREAM = 2


def native_handle(stream: Any, device: torch.device) -> int:
    """Of a torch stream, or of the current one for None."""
    require("native stream handles")
    if stream is None:
        stream = torch.accelerator.current_stream(device.index)
    elif stream.device.type != device.type:
        raise ValueError(
            f"the stream is on {stream.device} and the array on {device};"
            " pass a stream of the array's device"
        )
    try:
        return int(stream.native_handle)
    except RuntimeError as error:
        raise BufferError(
            f"torch gives no native handle for a stream on {stream.device};"
            " pass stream=-1 and order the work yourself"
        ) from error


def _own_stream(device: torch.device, default: bool = False) -> Any:
    """The current stream if it is torch's own, and else the default one."""
    stream = torch.cuda.current_stream(device)
    # An external stream's id is its handle, and its owner may destroy it.
    is_external = stream.stream_id == stream.cuda_stream
    return torch.cuda.default_stream(device) if default or is_external else stream


def lasting_stream(device: torch.device, default: bool) -> Any:
    """For record_stream on a caller's tensor."""
    require("work on another stream")
    # That allocator raises for memory that it does not own, and warns of a tensor's own stream.
    if torch.cuda.get_allocator_backend() == "cudaMallocAsync":
        return None
    return _own_stream(device, default)


def _torch_stream(device: torch.device, handle: int) -> Any:
    require("work on another stream")
    # The legacy default stream orders itself against the per-thread one.
    if handle <= _LAST_DEFAULT_STREAM:
        return torch.cuda.default_stream(device)
    return torch.cuda.ExternalStream(handle, device)


def current(device: torch.device, handle: int) -> AbstractContextManager[object]:
    require("copies on another stream")
    return torch.cuda.stream(_torch_stream(device, handle))


def copy_on(device: torch.device, handle: int, copy: Callable[[], torch.Tensor]) -> torch.Tensor:
    with current(device, handle):
        result = copy()
    user = _own_stream(device)
    if result.device == device and user.cuda_stream != _torch_stream(device, handle).cuda_stream:
        # Its block belongs to the other stream, and torch may go on to use it on this one.
        result.record_stream(user)
    return result


def wait_through_torch(device: torch.device, first: int, second: int) -> None:
    """Makes `second` wait for `first`, on ROCm."""
    _torch_stream(device, second).wait_stream(_torch_stream(device, first))
