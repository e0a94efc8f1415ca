import pytest
import torch
from cuda_arrays import Interface, checked, driver
from racing import fill, settled, side_stream, stall, unordered, write_ones_late, zeros

from torchbridge import view

RELAXED = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED


def test_the_default_view_is_safe_in_a_capture():
    t, out, graph = zeros(), zeros(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph), view(t) as v:
        assert v.stream == torch.cuda.current_stream().cuda_stream
        fill(torch.from_dlpack(v), 1)
        out.copy_(v.to_torch())
    assert settled(out) == {0}
    graph.replay()
    assert settled(out) == {1}


def test_a_with_block_forks_and_joins_in_one_capture_after_another():
    side = side_stream()
    for _ in range(2):
        t, seen_by_side, seen_after, graph = zeros(), zeros(), zeros(), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            write_ones_late(t)
            with view(t, stream=side) as v, torch.cuda.stream(side):
                seen_by_side.copy_(unordered(v))
                stall()
                fill(t, 2)
            seen_after.copy_(t)
        assert settled(t) == {0}
        graph.replay()
        assert (settled(seen_by_side), settled(seen_after)) == ({1}, {2})
        view(t, stream=side).release()  # The same event again, outside a capture.


@pytest.mark.parametrize(
    ("wait", "cause"),
    [
        ("from outside", "outside its capture"),
        ("default stream", "default stream"),
        ("never rejoined", "join it back"),
    ],
)
def test_a_wait_that_would_spoil_the_capture_is_refused(wait, cause):
    t, side, graph = zeros(), side_stream(), torch.cuda.CUDAGraph()
    outside = view(t)
    with torch.cuda.graph(graph):
        with pytest.raises(BufferError, match=f"(?=.*spoil a CUDA graph capture).*{cause}"):
            if wait == "from outside":
                outside.to_torch()
            elif wait == "default stream":
                view(t, stream=0)
            else:
                view(t).__dlpack__(stream=side.cuda_stream)
        fill(t, 1)
    graph.replay()
    assert settled(t) == {1}


@pytest.mark.parametrize("wait", ["from outside", "default stream", "never rejoined"])
def test_control_the_same_wait_does_spoil_a_capture(wait):
    capturing, side = side_stream(), side_stream()
    first, second = {
        "from outside": (side, capturing),
        "default stream": (capturing, torch.cuda.default_stream()),
        "never rejoined": (capturing, side),
    }[wait]
    t, event = zeros(), checked(driver.cuEventCreate(2))
    checked(driver.cuStreamBeginCapture(capturing.cuda_stream, RELAXED))
    driver.cuEventRecord(event, first.cuda_stream)
    if driver.cuStreamWaitEvent(second.cuda_stream, event, 0)[0] == 0:
        checked(driver.cuMemsetD8Async(t.data_ptr(), 0, 4, second.cuda_stream))
    assert "STREAM_CAPTURE" in driver.cuStreamEndCapture(capturing.cuda_stream)[0].name


def test_a_host_wait_for_the_capturing_stream_is_refused():
    t, pinned, graph = zeros(), torch.ones(4).pin_memory(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        with pytest.raises(BufferError, match="(?=.*spoil a CUDA graph capture).*on the host"):
            view(Interface(pinned, torch.cuda.current_stream()))
        fill(t, 1)
    graph.replay()
    assert settled(t) == {1}


def test_two_captures_are_not_tied_together():
    t, first, second = zeros(), side_stream(), side_stream()
    graphs = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    for graph, stream in zip(graphs, (first, second), strict=True):
        with torch.cuda.stream(stream):
            graph.capture_begin(capture_error_mode="relaxed")
            fill(t, 1)
    try:
        with torch.cuda.stream(first), pytest.raises(BufferError, match="different captures"):
            view(t, stream=second)
    finally:
        for graph, stream in zip(graphs, (first, second), strict=True):
            with torch.cuda.stream(stream):
                graph.capture_end()
    graphs[0].replay()
    assert settled(t) == {1}
