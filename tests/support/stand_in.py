"""The controls of the CUDA stand-in, which scripts/stand_in.py preloads. See docs/stand-in.md."""

import contextlib
import ctypes
import os
import signal
from collections import Counter

import pytest

_library = ctypes.CDLL(None) if os.name == "posix" else None
ACTIVE = hasattr(_library, "stand_in_stall")

required = pytest.mark.skipif(not ACTIVE, reason="needs the CUDA stand-in: scripts/stand_in.py")
needs_kernels = pytest.mark.skipif(ACTIVE, reason="the CUDA stand-in runs none of these kernels")


def stall(handle):
    """Holds up all later work on a stream, and all that waits for it, until the host does."""
    assert _library.stand_in_stall(ctypes.c_void_p(handle)) == 0


def add_kernel(symbol, run, sizes, most_threads=1024, cluster=()):
    """A launch of that kernel then takes so many bytes of each parameter, and calls any run()."""
    array, fixed = (ctypes.c_size_t * len(sizes))(*sizes), (ctypes.c_uint * 3)(*cluster)
    add = _library.stand_in_add_kernel
    assert add(symbol.encode(), run, array, len(sizes), most_threads, fixed) == 0


def last_launch():
    """Of a kernel that was added: its sizes and attributes, and its parameters' bytes."""
    numbers, count = ctypes.POINTER(ctypes.c_uint)(), ctypes.c_size_t()
    data, size = ctypes.c_void_p(), ctypes.c_size_t()
    assert _library.stand_in_last_launch(*map(ctypes.byref, (numbers, count, data, size))) == 0
    return numbers[: count.value], ctypes.string_at(data, size.value)


def _totals():
    text = ctypes.create_string_buffer(1 << 14)
    assert _library.stand_in_driver_calls(text, ctypes.c_size_t(len(text))) == 0
    lines = text.value.decode().splitlines()
    return Counter({name: int(count) for name, count in map(str.split, lines)})


@contextlib.contextmanager
def driver_calls():
    """A Counter that has the block's driver calls, by name, once it ends.

    Torch's own calls are left out: those to the runtime, and its one question to the driver.
    """
    before, calls = _totals(), Counter()
    try:
        yield calls
    finally:
        calls.update(_totals() - before)
        del calls["cuDevicePrimaryCtxGetState"]


@contextlib.contextmanager
def _fault(function, nth, error, signal_number):
    _library.stand_in_arrange_fault(function.encode(), nth, error, signal_number)
    try:
        yield
    finally:
        _library.stand_in_arrange_fault(function.encode(), 0, 0, 0)


def failing(function, error=999, nth=1):
    """In the block, the nth call of a driver or runtime function does nothing but fail."""
    return _fault(function, nth, int(error), 0)


def interrupted(function, nth=1):
    """In the block, a real SIGINT arrives inside the nth call of a function, which then runs."""
    return _fault(function, nth, 0, int(signal.SIGINT))


def misuses():
    """How often a dead or wild handle was used, which might have crashed a real driver."""
    count = ctypes.c_int()
    assert _library.stand_in_misuses(ctypes.byref(count)) == 0
    return count.value
