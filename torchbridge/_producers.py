"""Calls to a DLPack producer's Python methods."""

from typing import Any

from . import _devices, _layouts, _streams


def device_of(producer: Any) -> tuple[int, int]:
    if not hasattr(producer, "__dlpack_device__"):
        raise BufferError(
            f"{type(producer).__name__} has __dlpack__ but no __dlpack_device__, so its stream"
            " cannot be ordered; pass the capsule that __dlpack__() returns"
        )
    answer = producer.__dlpack_device__()
    try:
        kind, index = answer
        # Some producers give no id for the host.
        device = _layouts.int_axes((kind, 0 if kind in _devices.HOST else index), "the device")
        if all(0 <= number < 2**31 for number in device):
            return device[0], device[1]
    except (TypeError, ValueError):
        pass
    raise BufferError(f"__dlpack_device__ must return a device type and id, got {answer!r}")


def capsule_of(producer: Any, kind: int, consumer: int | None) -> object:
    """Asks in the newest way that the producer knows, and never for a copy."""
    stream = {} if kind in _devices.HOST else {"stream": -1 if consumer is None else consumer}
    for options in ({"max_version": (1, 3), "copy": False}, {"max_version": (1, 3)}):
        try:
            return producer.__dlpack__(**stream, **options)
        except TypeError:
            pass
    return producer.__dlpack__(**stream)


def stream_of(producer: Any) -> int | None:
    """DLPack never names the producer's stream, which release() needs. The CUDA interface may."""
    try:
        stream = producer.__cuda_array_interface__["stream"]
        return None if stream is None else _streams.cuda_handle(stream)
    except Exception:  # It may be missing, or refuse a dtype that DLPack has just carried.
        return None
