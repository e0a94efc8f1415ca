"""Sources and streams that go away as soon as they may."""

import pytest
import stand_in
import torch
from cuda_arrays import DLPackArray, new_stream
from racing import fill, settled, side_stream, stall, zeros
from stand_in import driver_calls
from torch.utils._python_dispatch import TorchDispatchMode

from torchbridge import Signature, Spec, to_torch, view

pytestmark = [stand_in.required, pytest.mark.usefixtures("cuda")]


def test_a_copy_is_done_before_a_source_with_no_known_stream_is_dropped():
    source, own, consumer = fill(zeros(), 1), side_stream(), side_stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(consumer):
        stall()
        copy = to_torch(DLPackArray(source, own), copy=True)
    with torch.cuda.stream(own):
        fill(source, 3)
    assert settled(copy) == {1}


def test_a_view_that_the_function_released_is_not_handed_back_again():
    kernel = Signature(x=Spec())(lambda x, stream: x.release())
    t, side = zeros(), side_stream()
    with driver_calls() as calls:
        kernel(t, side)
    assert calls["cuStreamWaitEvent"] == 2


def test_a_producer_with_nothing_to_wait_for_can_be_viewed_in_a_capture():
    class Idle(DLPackArray):
        def __dlpack__(self, **_):
            return super().__dlpack__(stream=-1)

    t, graph = zeros(), torch.cuda.CUDAGraph()
    array = Idle(t, side_stream())
    with torch.cuda.graph(graph):
        assert view(array).ptr == t.data_ptr()
        t.copy_(t.clone())


@pytest.mark.parametrize(("backend", "recorded"), [("native", True), ("cudaMallocAsync", False)])
def test_only_an_allocator_that_can_take_it_is_told(backend, recorded, monkeypatch):
    seen = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **(kwargs or {}))

    monkeypatch.setattr(torch.cuda, "get_allocator_backend", lambda: backend)
    # A stream that nothing has met, since the answer is kept for each.
    with torch.cuda.stream(new_stream()):
        t = torch.empty(4, device="cuda")
        with Watch():
            view(t, stream=side_stream()).release()
    assert (torch.ops.aten.record_stream.default in seen) == recorded
