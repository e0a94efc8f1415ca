"""Stream ordering against a double of the driver. tests/gpu has the same on a device."""

import ctypes
import gc
import threading
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from capsules import Producer, delete, header_of, table_of
from cuda.bindings import driver as real
from fake_driver import CONTEXT_BASE, FakeDriver

from torchbridge import Signature, Spec, _driver, _streams, view

A, B, C = 0xA0000, 0xB0000, 0xC0000
DEVICE, OTHER_DEVICE, PINNED, MANAGED = 0x10000, 0x20000, 0x30000, 0x40000


@pytest.fixture(autouse=True)
def cuda(monkeypatch):
    fake = FakeDriver()
    fake.memory = {
        DEVICE: (2, 0, 0),
        OTHER_DEVICE: (2, 0, 1),
        PINNED: (1, 0, 0),
        MANAGED: (2, 1, 1),
    }
    driver = _driver.Driver(fake)
    monkeypatch.setattr(_driver, "load", lambda: driver)
    monkeypatch.setattr(_streams, "_current", lambda kind, index: C)
    fake.calls.clear()
    return fake


class Array:
    """A device array whose work is on stream A."""

    def __init__(self, ptr=DEVICE, **fields):
        usual = {"version": 3, "shape": (4,), "typestr": "<f4", "data": (ptr, False), "stream": A}
        self.__cuda_array_interface__ = usual | fields


class Stream:
    def __init__(self, handle):
        self.answer = 0, handle

    def __cuda_stream__(self):
        return self.answer


@pytest.mark.parametrize(
    ("stream", "handle"),
    [
        (None, C),
        *((form(B), B) for form in (int, np.uint64, Stream, real.CUstream, ctypes.c_void_p)),
        (SimpleNamespace(__cuda_stream__=(0, B)), B),
        *((default, 1) for default in (0, 1, Stream(0))),
        (2, 2),
    ],
    ids=lambda value: type(value).__name__,
)
def test_the_named_stream_waits_and_is_waited_for(cuda, stream, handle):
    cuda.launch("produce", A)
    with view(Array(), stream=stream) as v:
        assert v.stream == v.__cuda_array_interface__["stream"] == handle
        assert cuda.follows(handle, "produce")
        cuda.launch("consume", handle)
        assert not cuda.follows(A, "consume")
    assert cuda.follows(A, "consume")
    assert (cuda.done_on_host, cuda.contexts) == (set(), [])


@pytest.mark.parametrize(("producer", "consumer"), [(A, A), (1, 0), (None, B), (A, -1)])
def test_no_wait_where_none_is_needed(cuda, producer, consumer):
    view(Array(stream=producer), stream=consumer).release()
    assert [name for name, _ in cuda.calls] == ["cuPointerGetAttributes"]


def test_minus_one_holds_in_every_export_and_needs_no_driver(cuda):
    producer = Producer(device_type=2, device_id=1)
    with view(producer, stream=-1) as v:
        assert (v.stream, v.__cuda_array_interface__["stream"]) == (None, None)
        assert (v.device, v.device_id, v.is_device_accessible) == (torch.device("cuda:1"), 1, True)
        v.__dlpack__(stream=B)
        table_of(v).borrow(v)
        view(v, stream=B).release()
    assert (producer.requests[0]["stream"], cuda.calls) == (-1, [])


def test_collection_makes_no_driver_call(cuda):
    v = view(Array(), stream=B)
    cuda.calls.clear()
    del v
    gc.collect()
    assert cuda.calls == []


def test_a_view_keeps_its_stream_alive():
    stream = Stream(B)
    v, alive = view(Array(), stream=stream), weakref.ref(stream)
    del stream
    assert alive()
    v.release()
    assert not alive()


def test_events_are_reused(cuda):
    for _ in range(5):
        view(Array(), stream=B).release()
    assert (cuda.count("cuEventRecord"), cuda.count("cuEventCreate")) == (10, 1)


def test_version_2_is_taken_to_be_on_the_legacy_default_stream(cuda):
    cuda.launch("produce", 1)
    view(Array(version=2, stream=None), stream=B)
    assert cuda.follows(B, "produce")


@pytest.mark.parametrize(("stream", "sent"), [(None, C), (0, 1), (Stream(B), B)])
def test_a_dlpack_producer_does_its_own_ordering(cuda, stream, sent):
    producer = Producer(device_type=2)
    assert view(producer, stream=stream).stream == producer.requests[0]["stream"] == sent
    assert cuda.calls == []


def test_a_bare_capsule_is_taken_to_be_on_the_current_stream(cuda):
    cuda.launch("produce", C)
    view(Producer(device_type=2).capsule(), stream=B)
    assert cuda.follows(B, "produce")


def test_a_dlpack_producer_that_names_its_stream_is_handed_back_to(cuda):
    producer = Producer(device_type=2)
    producer.__cuda_array_interface__ = {"stream": A}
    with view(producer, stream=B):
        cuda.launch("consume", B)
    assert cuda.follows(A, "consume")


@pytest.mark.parametrize(("stream", "waiter"), [(None, 1), (1, 1), (2, 2), (C, C), (-1, None)])
def test_dlpack_orders_after_the_views_stream(cuda, stream, waiter):
    v = view(Array(), stream=B)
    cuda.launch("kernel", B)
    header = header_of(v.__dlpack__(stream=stream))
    assert (header.tensor.data, header.tensor.device_type) == (DEVICE, 2)
    assert [s for s in (1, 2, C) if cuda.follows(s, "kernel")] == ([waiter] if waiter else [])


def test_dlpack_keeps_the_standards_rules():
    v = view(Array())
    with pytest.raises(ValueError, match="forbids stream=0"):
        v.__dlpack__(stream=0)
    with pytest.raises(BufferError, match="only as a copy"):
        v.__dlpack__(dl_device=(1, 0), copy=False)
    with pytest.raises(ValueError, match="no stream for CPU"):
        v.__dlpack__(dl_device=(1, 0), stream=B)


@pytest.mark.parametrize("owning", [False, True])
def test_the_table_readies_data_on_the_stream_it_reports(cuda, owning):
    v = view(Array(), stream=B)
    cuda.launch("kernel", B)
    table = table_of(v)
    delete(table.own(v)) if owning else table.borrow(v)
    assert cuda.follows(table.stream(2, 0), "kernel")


@pytest.mark.parametrize("current", [[], [CONTEXT_BASE]], ids=["no context", "another device"])
def test_the_threads_context_is_left_as_it_was(cuda, current):
    cuda.launch("produce", 1, device=1)
    cuda.stream_devices[B] = 1
    after = []

    def work():
        cuda.contexts.extend(current)
        view(Array(OTHER_DEVICE, stream=1), stream=B).release()
        after.append(cuda.contexts)

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    assert after == [current]
    assert cuda.follows(B, "produce", device=1)


def test_a_consumer_stream_on_another_device(cuda):
    cuda.stream_devices[B] = 1
    with view(Array(), stream=B):
        cuda.launch("consume", B, device=1)
    assert cuda.follows(A, "consume")


@pytest.mark.parametrize(
    ("captures", "use", "cause"),
    [
        ({B: 7}, lambda: view(Array(), stream=B), "outside its capture"),
        ({A: 7, B: 8}, lambda: view(Array(), stream=B), "different captures"),
        ({A: 7}, lambda: view(Array(), stream=0), "default stream"),
        ({A: 7}, lambda: view(Array(), stream=A).__dlpack__(stream=B), "join it back"),
        ({A: 7}, lambda: view(Array(PINNED)), "on the host"),
    ],
)
def test_a_wait_that_would_spoil_a_capture(cuda, captures, use, cause):
    cuda.captures = captures
    with pytest.raises(BufferError, match=f"(?=.*spoil a CUDA graph capture).*{cause}"):
        use()
    assert (cuda.count("cuEventRecord"), cuda.contexts) == (0, [])


def test_fork_and_join_within_a_capture(cuda):
    cuda.captures = {A: 7}
    with view(Array(), stream=B):
        cuda.captures[B] = 7
        cuda.launch("consume", B)
    assert cuda.follows(A, "consume")


@pytest.mark.parametrize("function", ["cuEventCreate", "cuEventRecord", "cuStreamWaitEvent"])
def test_a_driver_error(cuda, function):
    cuda.failures[function] = real.CUresult.CUDA_ERROR_INVALID_HANDLE
    with pytest.raises(BufferError, match=f"{function} with CUDA_ERROR_INVALID_HANDLE"):
        view(Array(), stream=B)
    assert cuda.contexts == []


def test_a_failed_release_keeps_the_memory(cuda):
    v = view(Array(), stream=B)
    cuda.failures["cuEventRecord"] = real.CUresult.CUDA_ERROR_UNKNOWN
    with pytest.raises(BufferError):
        v.release()
    assert v.ptr == DEVICE


@pytest.mark.parametrize("stream", ["default", 1.0, True, -2, 2**64, object(), [B]], ids=repr)
@pytest.mark.parametrize("array", [Array(), torch.ones(2)], ids=["device", "host"])
def test_a_stream_of_the_wrong_kind(array, stream):
    with pytest.raises(ValueError, match="stream must be"):
        view(array, stream=stream)


def test_streams_that_cannot_be_this_devices():
    future = Stream(B)
    future.answer = 1, B
    for stream, message in [
        (35, "stream_id"),
        (future, r"\(0, handle\)"),
        (torch.Stream("cpu"), "cpu"),
    ]:
        with pytest.raises(ValueError, match=message):
            view(Array(), stream=stream)


@pytest.mark.parametrize("stream", [-1, 0, B, Stream(B), torch.Stream("cpu"), torch.cpu.Stream()])
def test_host_memory_ignores_a_stream(cuda, stream):
    with view(torch.ones(2), stream=stream) as v:
        assert v.stream is None
        assert not hasattr(v, "__cuda_array_interface__")
    assert cuda.calls == []


def test_the_interface_in_and_out():
    fields = {"shape": (2, 3), "strides": (4, 8), "data": (DEVICE, True)}
    v = view(Array(**fields), stream=A)
    assert (v.strides, v.readonly) == ((1, 2), True)
    assert v.__cuda_array_interface__ == Array(**fields).__cuda_array_interface__
    assert not hasattr(v.view(dtype="bfloat16", strides=(1, 1)), "__cuda_array_interface__")
    assert view(Array(0, shape=(0, 3))).__cuda_array_interface__["data"] == (0, False)


@pytest.mark.parametrize(
    ("array", "message"),
    [(Array(version=4), "version 4"), (Array(0x50000), "knows no memory"), (Array(0), "null")],
)
def test_bad_interfaces(array, message):
    with pytest.raises(BufferError, match=message):
        view(array)


@pytest.mark.parametrize("read", [np.asarray, np.array, memoryview, bytes, lambda v: v.numpy()])
def test_the_host_cannot_read_a_device_view(read):
    v = view(Array())
    assert not hasattr(v, "__array_interface__")
    with pytest.raises(BufferError, match="device memory"):
        read(v)


@pytest.mark.parametrize(
    ("source", "dlpack", "device", "device_id"),
    [
        (Array(PINNED), (3, 0), "cpu", -1),
        (Array(MANAGED), (13, 1), "cuda:1", 1),
        (Producer(device_type=3), (3, 0), "cpu", -1),
        (Producer(device_type=13), (13, 0), "cuda:0", 0),
        (Producer(device_type=10, device_id=1), (10, 1), "hip:1", 1),
        (Producer(device_type=14), (14, 0), "xpu:0", 0),
    ],
)
def test_kinds_of_memory(source, dlpack, device, device_id):
    v = view(source, stream=-1)
    header = header_of(v.__dlpack__(stream=-1))
    assert v.__dlpack_device__() == (header.tensor.device_type, header.tensor.device_id) == dlpack
    assert (v.device, v.device_id, v.is_device_accessible) == (
        torch.device(device),
        device_id,
        True,
    )
    assert hasattr(v, "__cuda_array_interface__") == (dlpack[0] == 13)


@pytest.mark.parametrize(("stream", "waited"), [(None, {"copy"}), (-1, set())])
def test_pinned_memory_is_ready_for_the_host(cuda, stream, waited):
    cuda.launch("copy", A)
    view(Array(PINNED), stream=stream)
    assert cuda.done_on_host == waited


@pytest.mark.parametrize("kind", [10, 14])
def test_ordering_on_another_accelerator_is_never_skipped_in_silence(kind):
    v = view(Producer(device_type=kind), stream=A)
    with pytest.raises(BufferError, match="cannot order streams"):
        v.__dlpack__(stream=B)


def test_bind_waits_once_and_only_when_it_succeeds(cuda):
    signature = Signature(a=Spec(shape="N"), b=Spec(shape="N"), scale=Spec(device="cpu"))
    with pytest.raises(ValueError, match="axis 0"):
        signature.bind(Array(), Array(shape=(5,)), b"", stream=B)
    with pytest.raises(ValueError, match=r"b: expected device cuda:0 \(from a\), got cuda:1"):
        signature.bind(Array(), Array(OTHER_DEVICE), b"", stream=B)
    assert cuda.count("cuEventRecord") == 0
    cuda.launch("produce", A)
    with signature.bind(Array(), Array(), b"", stream=B) as bound:
        assert (bound.stream, cuda.count("cuEventRecord")) == (B, 1)
        assert cuda.follows(B, "produce")
        cuda.launch("consume", B)
    assert cuda.follows(A, "consume")


def test_a_decorated_function_passes_its_stream(cuda):
    @Signature(x=Spec())
    def kernel(x, stream=None):
        cuda.launch("consume", x.stream)
        return x.stream

    assert (kernel(Array(), B), kernel(Array())) == (B, C)
    assert cuda.follows(A, "consume")


def test_the_c_api_readies_data_on_the_current_stream(cuda, probe):
    cuda.launch("produce", A)
    assert probe.describe(Array(), 0)["stream"] == probe.current_stream((2, 0)) == C
    assert cuda.follows(C, "produce")
