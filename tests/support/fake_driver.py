"""A double of cuda.bindings.driver that records calls and models which work precedes which.

It takes its types and constants from the real module.
"""

import threading
from collections import defaultdict

from cuda.bindings import driver as real

OK = real.CUresult.CUDA_SUCCESS
CONTEXT_BASE = 0xC000


class FakeDriver:
    CUstream, CUcontext, CUevent_flags = real.CUstream, real.CUcontext, real.CUevent_flags
    CUpointer_attribute, CUmemorytype = real.CUpointer_attribute, real.CUmemorytype

    def __init__(self):
        self.calls = []
        self.failures = {}  # Function name to CUresult.
        self.captures = {}  # Stream to capture id.
        self.stream_devices = defaultdict(int)
        self.memory = {}  # Address to memory type, whether managed, and device.
        self.done_on_host = set()
        self._behind = defaultdict(set)  # Stream to the work that precedes whatever it does next.
        self._events = []  # The device of each, and the work that it last captured.
        self._thread = threading.local()

    @property
    def contexts(self):
        return vars(self._thread).setdefault("stack", [])

    def launch(self, work, stream, device=0):
        self._behind[device, stream].add(work)

    def follows(self, stream, work, device=0):
        return work in self._behind[device, stream]

    def count(self, name):
        return sum(call == name for call, _ in self.calls)

    def __getattr__(self, name):
        behave = getattr(type(self), "_" + name)

        def call(*arguments):
            self.calls.append((name, arguments))
            try:
                if name in self.failures:
                    return self.failures[name], None
                return OK, *behave(self, *arguments)
            except Refused as refusal:
                return refusal.args[0], None

        return call

    def _current_device(self):
        if not self.contexts:
            raise Refused(real.CUresult.CUDA_ERROR_INVALID_CONTEXT)
        return self.contexts[-1] - CONTEXT_BASE

    def _place(self, stream):
        handle = int(stream)
        return self._current_device() if handle <= 2 else self.stream_devices[handle], handle

    def _cuInit(self, Flags):
        return ()

    def _cuDeviceGet(self, ordinal):
        if ordinal > 1:
            raise Refused(real.CUresult.CUDA_ERROR_INVALID_DEVICE)
        return (real.CUdevice(ordinal),)

    def _cuDevicePrimaryCtxRetain(self, dev):
        return (real.CUcontext(CONTEXT_BASE + int(dev)),)

    def _cuCtxGetCurrent(self):
        return (real.CUcontext(self.contexts[-1] if self.contexts else 0),)

    def _cuCtxPushCurrent(self, ctx):
        self.contexts.append(int(ctx))
        return ()

    def _cuCtxPopCurrent(self):
        return (real.CUcontext(self.contexts.pop()),)

    def _cuStreamGetCtx(self, hStream):
        return (real.CUcontext(CONTEXT_BASE + self._place(hStream)[0]),)

    def _cuStreamIsCapturing(self, hStream):
        return (real.CUstreamCaptureStatus(int(self._place(hStream)[1] in self.captures)),)

    def _cuStreamGetCaptureInfo(self, hStream):
        return real.CUstreamCaptureStatus(1), real.cuuint64_t(self.captures[int(hStream)])

    def _cuEventCreate(self, Flags):
        assert Flags == real.CUevent_flags.CU_EVENT_DISABLE_TIMING
        self._events.append([self._current_device(), set()])
        return (real.CUevent(len(self._events)),)

    def _cuEventRecord(self, hEvent, hStream):
        event, place = self._events[int(hEvent) - 1], self._place(hStream)
        if event[0] != place[0]:
            raise Refused(real.CUresult.CUDA_ERROR_INVALID_HANDLE)
        event[1] = set(self._behind[place])
        return ()

    def _cuStreamWaitEvent(self, hStream, hEvent, Flags):
        self._behind[self._place(hStream)] |= self._events[int(hEvent) - 1][1]
        return ()

    def _cuStreamSynchronize(self, hStream):
        self.done_on_host |= self._behind[self._place(hStream)]
        return ()

    def _cuPointerGetAttributes(self, numAttributes, attributes, ptr):
        names = [attribute.name.removeprefix("CU_POINTER_ATTRIBUTE_") for attribute in attributes]
        values = self.memory.get(ptr, (0, 0, -2))
        known = dict(zip(("MEMORY_TYPE", "IS_MANAGED", "DEVICE_ORDINAL"), values, strict=True))
        assert numAttributes == len(names)
        return ([known[name] for name in names],)


class Refused(Exception):
    pass
