"""No wait spoils a capture: not a producer's, not a copy's, and not the host's."""

import contextlib

import numpy as np
import pytest
import torch
from cuda_arrays import DLPackArray, Interface, checked, driver, on_new_thread
from racing import COUNT, fill, settled, side_stream, write_ones_late, zeros

from torchbridge import Signature, Spec, to_torch, view

Mode = driver.CUstreamCaptureMode


def refused():
    return pytest.raises(BufferError, match="spoil a CUDA graph capture")


@contextlib.contextmanager
def surviving_capture(mode=Mode.CU_STREAM_CAPTURE_MODE_GLOBAL):
    """Captures the current stream. It goes round torch, which a spoilt capture leaves unusable."""
    stream = side_stream()
    with torch.cuda.stream(stream):
        torch.empty(COUNT, device="cuda")  # So that torch has memory for a copy.
        checked(driver.cuStreamBeginCapture(stream.cuda_stream, mode))
        try:
            yield stream
        finally:
            status, graph = driver.cuStreamEndCapture(stream.cuda_stream)
    assert status.name == "CUDA_SUCCESS"
    checked(driver.cuGraphDestroy(graph))


takers = pytest.mark.parametrize(
    "take", [view, to_torch, Signature(x=Spec()).bind], ids=["view", "to_torch", "bind"]
)


@takers
def test_a_dlpack_producer_that_names_a_stream_outside_is_refused(take):
    array = DLPackArray(zeros(), side_stream(), names_stream=True)
    with surviving_capture(), refused():
        take(array)


@takers
def test_a_dlpack_producer_that_names_no_stream_cannot_spoil_it(take):
    array = DLPackArray(zeros(), side_stream())
    with surviving_capture():
        try:
            take(array)
        except BufferError as error:
            assert "capture" in str(error)


@pytest.mark.parametrize("names_stream", [True, False])
def test_a_dlpack_producer_on_the_capturing_stream_works(names_stream):
    t = zeros()
    with surviving_capture() as capturing, view(DLPackArray(t, capturing, names_stream)) as v:
        assert (v.ptr, v.stream) == (t.data_ptr(), capturing.cuda_stream)


def test_a_dlpack_producer_does_not_draw_in_a_stream_that_nothing_joins_back():
    t, side = zeros(), side_stream()
    with surviving_capture() as capturing, refused():
        to_torch(DLPackArray(t, capturing, names_stream=True), stream=side)


@pytest.mark.parametrize("export", ["dlpack", "to_torch"])
def test_a_copy_of_a_view_from_outside_is_refused(export):
    outside = view(zeros(), stream=side_stream())
    with surviving_capture() as capturing, refused():
        if export == "dlpack":
            outside.__dlpack__(stream=capturing.cuda_stream, copy=True)
        else:
            to_torch(outside, copy=True)


def test_a_copy_for_a_stream_that_nothing_joins_back_is_refused():
    t, side = zeros(), side_stream()
    with torch.cuda.stream(side):
        torch.empty(COUNT, device="cuda")
    with surviving_capture(), refused():
        view(t).__dlpack__(stream=side.cuda_stream, copy=True)


def test_a_copy_on_the_capturing_stream_works():
    t, out, graph = fill(zeros(), 1), zeros(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out.copy_(torch.from_dlpack(view(t), copy=True))
    graph.replay()
    assert settled(out) == {1}


@pytest.mark.parametrize("stream", [None, -1])
def test_a_copy_to_the_host_from_the_capturing_stream_is_refused(stream):
    t = zeros()
    with surviving_capture(), refused():
        view(t, stream=stream).__dlpack__(dl_device=(1, 0))


@pytest.mark.parametrize("thread", ["capturing", "another"])
@pytest.mark.parametrize("wait", ["pinned interface", "copy to the host"])
def test_a_host_wait_for_another_stream_spares_a_global_capture(wait, thread):
    t, pinned, side = zeros(), torch.zeros(COUNT).pin_memory(), side_stream()
    with torch.cuda.stream(side):
        write_ones_late(t)
        pinned.copy_(t, non_blocking=True)
        outside = view(t)

    def read():
        try:
            if wait == "pinned interface":
                values = view(Interface(pinned, side)).numpy()
            else:
                values = np.from_dlpack(outside, device="cpu")
            assert set(values.tolist()) == {1}
        except BufferError as error:
            assert "spoil a CUDA graph capture" in str(error)
        default = Mode.CU_STREAM_CAPTURE_MODE_GLOBAL
        assert checked(driver.cuThreadExchangeStreamCaptureMode(default)) == default

    with surviving_capture():
        read() if thread == "capturing" else on_new_thread(read)


def test_a_wait_on_the_legacy_stream_spares_a_blocking_streams_capture():
    t, side = zeros(), side_stream()
    blocking = checked(driver.cuStreamCreate(0))
    checked(driver.cuStreamBeginCapture(blocking, Mode.CU_STREAM_CAPTURE_MODE_RELAXED))
    try:
        with pytest.raises(BufferError, match="(?i)capture"):
            view(t, stream=side)
    finally:
        status, _ = driver.cuStreamEndCapture(blocking)
        checked(driver.cuStreamDestroy(blocking))
    assert status.name == "CUDA_SUCCESS"
