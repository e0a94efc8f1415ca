"""Copies, fills and scratch memory on other streams and in a capture.

The stand-in runs only whole copies and fills of float32, so a misaligned input calls for the copy.
"""

import pytest
import torch
from racing import (
    COUNT,
    copy_on,
    fill,
    makes_wait,
    ordered_or_control,
    settled,
    side_stream,
    stall,
    stream_of,
    unordered,
    write_ones_late,
    zeros,
)

from torchbridge import Signature, Spec

ALIGNED = Spec("float32", "N", align=16, copy=True)
signature = Signature(
    x=ALIGNED,
    work=Spec(like="x", scratch=True, fill=0),
    out=Spec(like="x", allocate=True),
    blank=Spec(like="x", allocate=True, fill=3),
)


def relay(x, work, out=None, blank=None, stream=None):
    """Copies x to `out` by way of the scratch memory, and leaves `blank` as it finds it."""
    assert x.ptr % 16 == 0 and x.stream == work.stream == out.stream
    copy_on(stream_of(x.stream), unordered(x), unordered(work))
    copy_on(stream_of(x.stream), unordered(work), unordered(out))


decorated, operator = signature(relay), signature.op("new_memory::relay")(relay)


def misaligned():
    tensor = fill(torch.empty(COUNT + 1, device="cuda")[1:], 0)
    zeros()
    return tensor


@ordered_or_control
def test_the_copy_and_the_fill_follow_the_bound_streams_own_work(ordered):
    x, blank, side = misaligned(), zeros(), side_stream()
    with torch.cuda.stream(side):
        write_ones_late(x)
        fill(blank, 2)
    out, _ = decorated(x, blank=blank, stream=side if ordered else None)
    torch.cuda.current_stream().synchronize()
    assert (settled(out), settled(blank)) == (({1}, {3}) if ordered else ({0}, {2}))


def test_the_copy_and_the_fill_follow_torchs_work():
    x, blank = misaligned(), zeros()
    write_ones_late(x)
    fill(blank, 2)
    out, _ = decorated(x, blank=blank, stream=side_stream())
    assert (settled(out), settled(blank)) == ({1}, {3})


def test_torch_does_not_overwrite_the_original_before_it_is_copied():
    x, side = misaligned(), side_stream()
    with torch.cuda.stream(side):
        stall()
    bound = Signature(x=ALIGNED).bind(x, stream=side)
    fill(x, 3)
    assert settled(unordered(bound.views[0])) == {0}


@pytest.mark.parametrize("kind", ["copy", "scratch", "control"])
def test_temporary_memory_is_not_reused_early_even_without_release(kind):
    spec = Spec("float32", COUNT, device="cuda", allocate=True, scratch=kind == "scratch")
    arguments, side = [misaligned()] * (kind == "copy"), side_stream()
    bound = Signature(x=ALIGNED if arguments else spec).bind(*arguments, stream=side)
    with torch.cuda.stream(side):
        write_ones_late(unordered(bound.views[0]))
    (address,) = bound.ptrs
    del bound
    later = [torch.empty(COUNT, device="cuda") for _ in range(20)]
    assert (address in [one.data_ptr() for one in later]) == (kind == "control")


@pytest.mark.parametrize("fault", ["a rule", "no memory"])
def test_a_failed_call_orders_no_stream_and_keeps_no_memory(fault):
    too_large = Spec("int8", 2**50, scratch=True)
    strict = Signature(
        f"N > {COUNT * (fault == 'a rule')}", x=ALIGNED, a=Spec(like="x", scratch=True), b=too_large
    )
    x, side = misaligned(), side_stream()

    def fail():
        before = torch.cuda.memory_allocated()
        with pytest.raises(ValueError if fault == "a rule" else torch.OutOfMemoryError):
            strict.bind(x, stream=side)
        assert torch.cuda.memory_allocated() == before

    if fault == "a rule":  # Torch waits for the whole device before it gives up on memory.
        assert not makes_wait(torch.cuda.current_stream(), side, fail)
    fail()


@pytest.mark.parametrize("form", ["decorated", "on a side stream", "operator"])
def test_they_are_captured(form):
    x, passed, graph = misaligned(), zeros(), torch.cuda.CUDAGraph()
    kernel, stream = operator if form == "operator" else decorated, None
    if form == "on a side stream":
        stream = side_stream()
    with torch.cuda.graph(graph):
        stall()
        out, blank = kernel(x, stream=stream)
        second, _ = kernel(x, blank=passed, stream=stream)
    for value in (1, 2):
        for tensor in x, blank, passed:
            fill(tensor, value)
        graph.replay()
        assert list(map(settled, (out, second, blank, passed))) == [{value}, {value}, {3}, {3}]


@ordered_or_control
def test_a_lists_items_are_ordered_both_ways(ordered):
    lists, xs, side = Signature(xs=[Spec(writes=True)]), [zeros(), zeros()], side_stream()
    kernel, current = lists(lambda xs, stream: None), torch.cuda.current_stream()
    for first, second in (current, side), (side, current):
        assert makes_wait(first, second, lambda: kernel(xs, side if ordered else -1)) == ordered
    assert lists.bind(xs, stream=side).stream == side.cuda_stream


def test_a_count_in_a_device_tensor_is_read_after_the_kernel():
    two, count, side = torch.tensor(2).cuda(), torch.tensor(0).cuda(), side_stream()

    @Signature(x=Spec(shape="N"), out=Spec(like="x", shape="kept<=N", allocate=True))
    def kernel(x, out, stream):
        with torch.cuda.stream(side):
            stall()
            return count.copy_(two)

    assert kernel(zeros(), stream=side).shape == (2,)


def test_a_list_shares_the_device():
    lists = Signature(xs=[Spec()], out=Spec("int8", 1, allocate=True))
    assert lists.bind([zeros()]).outputs[0].is_cuda
    with pytest.raises(
        ValueError, match=r"xs\[1\]: expected device cuda:0 \(from xs\[0\]\), got cpu"
    ):
        lists.bind([zeros(), torch.ones(1)])
