"""Torch's caching allocator hands a freed block straight back to the stream that allocated it."""

import contextlib

import pytest
import torch
from cuda_arrays import checked, driver, new_stream
from racing import COUNT, fill, ordered_or_control, settled, side_stream, stall, zeros

from torchbridge import Signature, Spec, from_blob, to_torch, view

SEGMENT = 512  # Tensors of COUNT floats in one of the allocator's small segments.


@pytest.fixture(autouse=True)
def few_cached_blocks(cuda):
    torch.cuda.empty_cache()


def ones_on(stream):
    with torch.cuda.stream(stream):
        return fill(zeros(), 1)


def late_reader(stream, out):
    """A slow kernel on `stream`. It is given an address, so torch knows nothing of its read."""

    def kernel(address):
        with torch.cuda.stream(stream):
            stall()
            out.copy_(from_blob(address, [COUNT], dtype="float32", device="cuda"))

    return kernel


def overwrite_if_reused(stream, address):
    """Takes all that the stream has cached, and writes to whatever lies on the freed tensor."""
    taken, reserved = [], torch.cuda.memory_reserved()
    with torch.cuda.stream(stream):
        while len(taken) % SEGMENT or torch.cuda.memory_reserved() == reserved:
            taken.append(torch.empty(COUNT, device="cuda"))
            if abs(taken[-1].data_ptr() - address) < taken[-1].nbytes:
                fill(taken[-1], 2)
                return


def by_view(t, stream, kernel):
    with view(t, stream=stream) as v:
        kernel(v.ptr)


def by_readonly_view(t, stream, kernel):
    with view(t, stream=stream, readonly=True) as v:
        kernel(v.ptr)


def by_view_of_a_view(t, stream, kernel):
    with view(t) as outer, view(outer, stream=stream) as v:
        kernel(v.ptr)


def by_bind(t, stream, kernel):
    with Signature(x=Spec()).bind(t, stream=stream) as bound:
        kernel(bound.ptrs[0])


def by_decorator(t, stream, kernel):
    Signature(x=Spec())(lambda x, stream: kernel(x.ptr))(t, stream)


@ordered_or_control
@pytest.mark.parametrize(
    "use", [by_view, by_readonly_view, by_view_of_a_view, by_bind, by_decorator]
)
@pytest.mark.parametrize("current", ["default", "side"])
def test_a_block_of_a_third_stream_is_not_reused_early(current, use, ordered):
    allocating, consumer = side_stream(), side_stream()
    out, t = zeros(), ones_on(allocating)
    address = t.data_ptr()
    torch.cuda.synchronize()
    with torch.cuda.stream(side_stream() if current == "side" else None):
        use(t, consumer if ordered else -1, late_reader(consumer, out))
    del t
    overwrite_if_reused(allocating, address)
    assert (settled(out) == {1}) == ordered


def test_a_bare_handle_may_be_destroyed_after_release():
    allocating, consumer = side_stream(), new_stream()
    out, t = zeros(), ones_on(allocating)
    address = t.data_ptr()
    torch.cuda.synchronize()
    by_view(t, consumer.cuda_stream, late_reader(consumer, out))
    checked(driver.cuStreamDestroy(consumer.cuda_stream))
    del t
    overwrite_if_reused(allocating, address)
    assert settled(out) == {1}


def test_the_block_does_come_back_once_the_work_is_done():
    allocating = side_stream()
    before = torch.cuda.memory_stats()["active_bytes.all.current"]
    with torch.cuda.stream(allocating):
        t = torch.empty(COUNT, device="cuda")
    view(t, stream=side_stream()).release()
    del t
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    assert torch.cuda.memory_stats()["active_bytes.all.current"] <= before


@contextlib.contextmanager
def forked(*streams):
    origin = torch.cuda.current_stream()
    for stream in streams:
        stream.wait_stream(origin)
    yield origin
    for stream in streams:
        origin.wait_stream(stream)


@ordered_or_control
def test_a_block_is_not_reused_early_inside_a_capture(ordered):
    allocating, consumer = side_stream(), side_stream()
    out, graph = zeros(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph), forked(allocating, consumer) as capturing:
        with torch.cuda.stream(allocating):
            t = fill(torch.empty(COUNT, device="cuda"), 1)
        address = t.data_ptr()
        capturing.wait_stream(allocating)
        consumer.wait_stream(allocating)
        by_view(t, consumer if ordered else -1, late_reader(consumer, out))
        del t
        overwrite_if_reused(allocating, address)
    graph.replay()
    assert (settled(out) == {1}) == ordered


@pytest.mark.parametrize("freed", ["inside", "after"])
def test_a_tensor_from_before_a_capture_may_be_freed_after_its_release(freed):
    consumer, out, graph = side_stream(), zeros(), torch.cuda.CUDAGraph()
    tensors = [ones_on(side_stream())]
    with torch.cuda.graph(graph):
        view(tensors[0], stream=consumer).release()
        if freed == "inside":
            tensors.clear()
        fill(out, 1)
    tensors.clear()
    graph.replay()
    assert settled(out) == {1}


COPIES = {
    "to_torch": lambda t, stream: to_torch(t, stream=stream, copy=True),
    "dlpack": lambda t, stream: torch.from_dlpack(
        view(t).__dlpack__(stream=stream.cuda_stream, copy=True)
    ),
    "control": lambda t, stream: clone_on(stream, t),
}


def clone_on(stream, t):
    with torch.cuda.stream(stream):
        return t.clone()


@pytest.mark.parametrize("reader", ["named", "current"])
@pytest.mark.parametrize("copier", COPIES)
def test_a_copy_is_safe_on_the_named_stream_and_on_the_current_one(copier, reader):
    named, current = side_stream(), torch.cuda.default_stream()
    reading, other = (named, current) if reader == "named" else (current, named)
    t, out = ones_on(current), zeros()
    copy = COPIES[copier](t, named)
    address = copy.data_ptr()
    torch.cuda.synchronize()
    late_reader(reading, out)(address)
    del copy
    overwrite_if_reused(other, address)
    assert (settled(out) == {1}) == ((copier, reader) != ("control", "current"))
