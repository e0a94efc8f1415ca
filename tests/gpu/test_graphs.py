import pytest
import torch
from racing import settled, side_stream, stall, unordered, zeros

from torchbridge import view


def test_the_default_view_is_safe_in_a_capture():
    t, graph = zeros(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph), view(t) as v:
        assert v.stream == torch.cuda.current_stream().cuda_stream
        torch.from_dlpack(v).add_(1)
        v.to_torch().add_(1)
    graph.replay()
    graph.replay()
    assert settled(t) == {4}


def test_a_with_block_forks_and_joins_in_one_capture_after_another():
    t, side = zeros(), side_stream()
    for expected in (4, 28):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            stall()
            t.add_(1)
            with view(t, stream=side) as v, torch.cuda.stream(side):
                stall()
                unordered(v).mul_(5)
            t.add_(-1 if expected == 4 else 3)
        graph.replay()
        assert settled(t) == {expected}
        view(t, stream=side).release()  # The same event again, outside a capture.


@pytest.mark.parametrize("wait", ["from outside", "default stream", "never rejoined"])
def test_a_wait_that_would_spoil_the_capture_is_refused(wait):
    t, side, graph = zeros(), side_stream(), torch.cuda.CUDAGraph()
    outside = view(t)
    with torch.cuda.graph(graph):
        with pytest.raises(BufferError, match="spoil a CUDA graph capture"):
            if wait == "from outside":
                outside.to_torch()
            elif wait == "default stream":
                view(t, stream=0)
            else:
                view(t).__dlpack__(stream=side.cuda_stream)
        t.add_(1)
    graph.replay()
    assert settled(t) == {1}


def test_two_captures_are_not_tied_together():
    t, first, second = zeros(), side_stream(), side_stream()
    graphs = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    for graph, stream in zip(graphs, (first, second), strict=True):
        with torch.cuda.stream(stream):
            graph.capture_begin(capture_error_mode="relaxed")
            t.add_(1)
    try:
        with torch.cuda.stream(first), pytest.raises(BufferError, match="different captures"):
            view(t, stream=second)
    finally:
        for graph, stream in zip(graphs, (first, second), strict=True):
            with torch.cuda.stream(stream):
                graph.capture_end()
    graphs[0].replay()
    assert settled(t) == {1}
