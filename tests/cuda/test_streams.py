"""Stream arguments and device views that need no CUDA device. Ordering is tested in tests/gpu."""

import re

import numpy as np
import pytest
import torch
from capsules import Producer, header_of
from cuda_arrays import Stream
from support import run_quietly

from torchbridge import view

# Nothing here waits, so no driver sees these.
A, B = 0xA0000, 0xB0000


@pytest.mark.parametrize(("stream", "sent"), [(None, 1), (0, 1), (Stream(0), 1), (Stream(2), 2)])
def test_a_dlpack_producer_is_given_the_stream(stream, sent):
    producer = Producer(device_type=2)
    assert view(producer, stream=stream).stream == producer.requests[0]["stream"] == sent


def test_dlpack_keeps_the_standards_rules():
    v = view(Producer(device_type=2))
    with pytest.raises(ValueError, match="forbids stream=0"):
        v.__dlpack__(stream=0)
    with pytest.raises(BufferError, match="only as a copy"):
        v.__dlpack__(dl_device=(1, 0), copy=False)
    with pytest.raises(ValueError, match="no stream for CPU"):
        v.__dlpack__(dl_device=(1, 0), stream=B)


@pytest.mark.parametrize("stream", ["default", 1.0, True, -2, 2**64, object(), [B]])
@pytest.mark.parametrize("array", [Producer(device_type=2), torch.ones(2)], ids=["device", "host"])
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
            view(Producer(device_type=2), stream=stream)


@pytest.mark.parametrize("stream", [-1, 0, B, Stream(B), torch.Stream("cpu"), torch.cpu.Stream()])
def test_host_memory_ignores_a_stream(stream):
    with view(torch.ones(2), stream=stream) as v:
        assert v.stream is None
        assert not hasattr(v, "__cuda_array_interface__")


@pytest.mark.parametrize("read", [np.asarray, np.array, memoryview, bytes, lambda v: v.numpy()])
def test_the_host_cannot_read_a_device_view(read):
    v = view(Producer(device_type=2))
    assert not hasattr(v, "__array_interface__")
    with pytest.raises(BufferError, match="device memory"):
        read(v)


@pytest.mark.parametrize(
    ("dlpack", "device", "device_id"),
    [
        ((2, 1), "cuda:1", 1),
        ((3, 0), "cpu", -1),
        ((13, 0), "cuda:0", 0),
        ((10, 1), "hip:1", 1),
        ((14, 0), "xpu:0", 0),
    ],
)
def test_kinds_of_memory(dlpack, device, device_id):
    v = view(Producer(device_type=dlpack[0], device_id=dlpack[1]), stream=-1)
    header = header_of(v.__dlpack__(stream=-1))
    assert v.__dlpack_device__() == (header.tensor.device_type, header.tensor.device_id) == dlpack
    assert (v.device, v.device_id) == (torch.device(device), device_id)
    assert v.is_device_accessible
    assert hasattr(v, "__cuda_array_interface__") == (dlpack[0] in (2, 13))


@pytest.mark.parametrize("kind", [10, 14])
def test_ordering_on_another_accelerator_is_never_skipped_in_silence(kind):
    v = view(Producer(device_type=kind), stream=A)
    with pytest.raises(BufferError, match="cannot order streams"):
        v.__dlpack__(stream=B)


def test_without_cuda_bindings_or_a_driver():
    program = """
        import sys, torch, torchbridge
        from capsules import Producer
        v = torchbridge.view(Producer(device_type=2, device_id=99))
        sys.modules["cuda.bindings"] = sys.modules["cuda.bindings.driver"] = None
        for _ in range(2):
            try:
                v.__dlpack__(stream=2)
            except (ImportError, BufferError) as error:
                print(type(error).__name__, error)
            for name in ("cuda.bindings", "cuda.bindings.driver"):
                if not sys.modules.get(name, True):
                    del sys.modules[name]
        v.release()  # This producer's deleter is Python code, which the exit may destroy first.
    """
    missing, no_driver = run_quietly(program).splitlines()
    assert re.match("ImportError .*pip install cuda-bindings", missing)
    assert re.match("BufferError the CUDA driver .*stream=-1", no_driver)
