"""The only code that talks to the CUDA driver, through cuda.bindings."""

import functools
from collections import defaultdict
from typing import Any

from . import _devices

_LAST_DEFAULT_STREAM = 2  # Handles 0 to 2 name the default streams of the current context.


class Driver:
    """Safe on any thread. It leaves the thread's current context as it found it."""

    def __init__(self, api: Any) -> None:
        self._api = api
        self._stream = functools.lru_cache(maxsize=256)(api.CUstream)
        self._primary_contexts: dict[int, tuple[Any, int]] = {}
        # A wait takes the event's state at the time of the call, so an event is free again at once.
        self._spare_events: defaultdict[int, list[Any]] = defaultdict(list)
        self._call("cuInit", 0)

    def _error(self, function: str, status: Any) -> BufferError:
        return BufferError(
            f"the CUDA driver failed in {function} with {status.name}; check that the device and"
            " both streams are valid, or pass stream=-1 and order the work yourself"
        )

    def _call(self, function: str, *arguments: object) -> Any:
        """The first result, if the function has any."""
        answer = getattr(self._api, function)(*arguments)
        if answer[0]:
            raise self._error(function, answer[0])
        return answer[1] if len(answer) > 1 else None

    def _enter_device(self, index: int) -> tuple[int, bool]:
        """Makes the device's primary context current. Returns it, and whether it was pushed."""
        if index not in self._primary_contexts:
            # Retained for good, as are the events in it.
            context = self._call("cuDevicePrimaryCtxRetain", self._call("cuDeviceGet", index))
            self._primary_contexts[index] = context, int(context)
        context, address = self._primary_contexts[index]
        if int(self._call("cuCtxGetCurrent")) == address:
            return address, False
        self._call("cuCtxPushCurrent", context)
        return address, True

    def _new_event(self, context: int) -> Any:
        self._call("cuCtxPushCurrent", self._api.CUcontext(context))
        try:
            return self._call("cuEventCreate", self._api.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        finally:
            self._call("cuCtxPopCurrent")

    def _capture_id(self, stream: Any) -> int:
        answer = self._api.cuStreamGetCaptureInfo(stream)
        if answer[0]:
            raise self._error("cuStreamGetCaptureInfo", answer[0])
        return int(answer[2])

    def _check_capture(self, first: Any, second: Any, rejoin: bool) -> None:
        """Raises before a wait that would invalidate a graph capture."""
        first_captures = self._call("cuStreamIsCapturing", first)
        second_captures = self._call("cuStreamIsCapturing", second)
        if first_captures and second_captures:
            if self._capture_id(first) == self._capture_id(second):
                return
            cause = "the two streams are in different captures"
        elif second_captures:
            cause = "a capturing stream cannot wait for work outside its capture"
        elif not first_captures:
            return
        elif int(second) < _LAST_DEFAULT_STREAM:
            cause = "the default stream cannot join a capture"
        elif not rejoin:
            cause = "the waiting stream would join the capture, and nothing would join it back"
        else:
            return
        raise BufferError(
            f"this wait would spoil a CUDA graph capture: {cause}; make, use and release the view"
            " inside the capture, on the capturing stream, or pass stream=-1"
        )

    def wait(self, index: int, first: int, second: int, rejoin: bool) -> None:
        """Makes stream `second` wait, on the device, for the work now on stream `first`."""
        context, pushed = self._enter_device(index)
        try:
            recorder, waiter = self._stream(first), self._stream(second)
            self._check_capture(recorder, waiter, rejoin)
            if first > _LAST_DEFAULT_STREAM:
                # An event is recorded only in its own context, and this may be another device's.
                context = int(self._call("cuStreamGetCtx", recorder))
            spare = self._spare_events[context]
            try:
                event = spare.pop()
            except IndexError:
                event = self._new_event(context)
            try:
                self._call("cuEventRecord", event, recorder)
                self._call("cuStreamWaitEvent", waiter, event, 0)
            finally:
                spare.append(event)
        finally:
            if pushed:
                self._call("cuCtxPopCurrent")

    def synchronize(self, index: int, stream: int) -> None:
        """Blocks the host until the work now on `stream` is done."""
        _, pushed = self._enter_device(index)
        try:
            if self._call("cuStreamIsCapturing", self._stream(stream)):
                raise BufferError(
                    "waiting on the host would spoil a CUDA graph capture; view the array before it"
                )
            self._call("cuStreamSynchronize", self._stream(stream))
        finally:
            if pushed:
                self._call("cuCtxPopCurrent")

    def locate(self, ptr: int) -> tuple[int, int]:
        """The DLPack device type of the memory at `ptr`, and the device that it belongs to."""
        attributes = self._api.CUpointer_attribute
        wanted = [
            attributes.CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            attributes.CU_POINTER_ATTRIBUTE_IS_MANAGED,
            attributes.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        ]
        memory, managed, index = self._call("cuPointerGetAttributes", len(wanted), wanted, ptr)
        if not memory:
            raise BufferError(
                f"the CUDA driver knows no memory at {ptr:#x}; it may have been freed, or be host"
                " memory that belongs in __array_interface__"
            )
        if managed:
            return _devices.CUDA_MANAGED, max(int(index), 0)
        on_host = int(memory) == int(self._api.CUmemorytype.CU_MEMORYTYPE_HOST)
        return _devices.CUDA_HOST if on_host else _devices.CUDA, max(int(index), 0)


@functools.cache
def load() -> Driver:
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise ImportError(
            "ordering CUDA streams, or locating CUDA memory, needs cuda.bindings: install"
            " torchbridge's `cuda` extra, or `pip install cuda-bindings`"
        ) from error
    try:
        return Driver(driver)
    except (OSError, RuntimeError) as error:
        raise BufferError(
            f"the CUDA driver cannot be loaded ({str(error).splitlines()[0]}); install it, or"
            " pass stream=-1 with a DLPack array"
        ) from error
