"""Other libraries' CUDA arrays and streams in miniature, and the driver for a test's own use."""

import contextlib
import ctypes
import threading

import pytest
import torch
from capsules import CurrentStream, ExportOwned, Table, new_capsule, table_of
from racing import stream_of

driver = pytest.importorskip("cuda.bindings.driver")


def checked(answer):
    """The result of a call to cuda.bindings that must succeed."""
    assert answer[0] == driver.CUresult.CUDA_SUCCESS
    return answer[1] if len(answer) > 1 else None


def current_context():
    return int(checked(driver.cuCtxGetCurrent()))


@contextlib.contextmanager
def second_context(device=0):
    """Current for the block, and destroyed after it. Torch must allocate nothing in it."""
    context = checked(driver.cuCtxCreate(None, 0, device))
    try:
        yield context
    finally:
        checked(driver.cuCtxDestroy(context))


def new_stream():
    """A non-blocking stream of the current context, which torch does not own."""
    return stream_of(int(checked(driver.cuStreamCreate(1))))


def on_new_thread(function):
    outcome = {}

    def work():
        try:
            outcome["result"] = function()
        except BaseException as error:
            outcome["error"] = error

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    if "error" in outcome:
        raise outcome["error"]
    return outcome["result"]


def handle_of(stream):
    return stream.cuda_stream or 1 if isinstance(stream, torch.cuda.Stream) else stream


class Stream:
    def __init__(self, handle):
        self.answer = 0, handle

    def __cuda_stream__(self):
        return self.answer


class Interface:
    """Has only __cuda_array_interface__, for the float32 values of a tensor or at an address."""

    def __init__(self, memory, stream=None, **fields):
        self.memory = memory
        ptr = memory.data_ptr() if isinstance(memory, torch.Tensor) else int(memory)
        usual = {"version": 3, "shape": (4,), "typestr": "<f4", "data": (ptr, False)}
        self.__cuda_array_interface__ = usual | {"stream": handle_of(stream)} | fields


class DLPackArray:
    """Has its work on `stream`, and makes its consumer wait as the standard says."""

    def __init__(self, tensor, stream, names_stream=False):
        self.tensor, self.stream = tensor, stream
        if names_stream:
            interface = Interface(tensor, stream, shape=tuple(tensor.shape))
            self.__cuda_array_interface__ = interface.__cuda_array_interface__

    def __dlpack_device__(self):
        return 2, self.tensor.device.index

    def __dlpack__(self, *, stream=None, **_):
        if stream not in (-1, handle_of(self.stream)):
            stream_of(stream or 1).wait_stream(self.stream)
        return torch.utils.dlpack.to_dlpack(self.tensor)


def table_array(tensor, stream):
    """Has only an exchange table, which reports `stream`."""

    def report(_type, _id, out):
        out[0] = stream.cuda_stream
        return 0

    table = Table(1, 3)
    table.export_owned = ExportOwned(lambda _, out: table_of(tensor).export_owned(tensor, out))
    table.current_stream = CurrentStream(report)
    capsule = new_capsule(ctypes.addressof(table), Table.name, None)
    return type("TableArray", (), {"__dlpack_c_exchange_api__": capsule, "table": table})()
