"""The device and stream of a declared kernel. Copies stand for kernels, so the stand-in runs it."""

import pytest
import torch
from racing import (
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

signature = Signature("N > 1", x=Spec("float32", "N"), out=Spec(like="x", allocate=True))


def copy(x, out, stream=None):
    copy_on(stream_of(x.stream), unordered(x), unordered(out))


decorated, operator = signature(copy), signature.op("launches::copy")(copy)
two_devices = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two devices")


@two_devices
def test_the_arguments_device_is_current_for_the_call():
    seen = []

    @signature
    def kernel(x, out, fails=False):
        seen.append((torch.cuda.current_device(), x.stream))
        if fails:
            raise KeyError

    x, stream = torch.empty(4, device="cuda:1"), torch.cuda.Stream(1)
    with torch.cuda.stream(stream), torch.cuda.device(0):
        assert kernel(x).device == signature.bind(x).device == x.device
        with pytest.raises(KeyError):
            kernel(x, fails=True)
        assert torch.cuda.current_device() == 0
    assert seen == [(1, stream.cuda_stream)] * 2


@two_devices
@pytest.mark.parametrize(
    ("given", "wanted", "expected"),
    [
        (None, None, "cuda:1"),
        ("cuda:1", None, "cuda:1"),
        ("cuda:1", "cuda", "cuda:1"),
        (None, "cuda:0", "cuda:0"),
        (None, "cpu", "cpu"),
        ("cpu", "cuda", "cuda:0"),
    ],
)
def test_the_device_of_an_output_is_the_same_when_traced(given, wanted, expected):
    declared = Signature(x=Spec(device=given), out=Spec(like="x", device=wanted, allocate=True))
    operator = declared.op("launches::placed")(lambda x, out: None)
    x = torch.empty(4, device=given or "cuda:1")
    with torch._subclasses.FakeTensorMode() as mode:
        fake = operator(mode.from_tensor(x))
    assert operator(x).device == fake.device == torch.device(expected)


def test_a_declaration_that_spans_two_devices_replaces_the_kernel_of_both():
    ran, x, out = [], torch.empty(4), torch.empty(4, device="cuda")

    def noting(version):
        return lambda x, out: ran.append(version)

    for version, device in enumerate([None, "cpu", "cuda"]):
        declared = Signature(
            x=Spec(device=device and "cpu"), out=Spec(like="x", device=device, allocate=True)
        )
        operator = declared.op("launches::upload")(noting(version))
    operator(x), operator(x, out)
    assert ran == [2, 2]


@ordered_or_control
def test_the_function_runs_after_torchs_work(ordered):
    x, out, side = zeros(), zeros(), side_stream()
    kernel = signature(lambda x, out, stream: copy_on(side, unordered(x), unordered(out)))
    write_ones_late(x)
    kernel(x, out, side if ordered else -1)
    side.synchronize()
    assert settled(out) == {int(ordered)}


@pytest.mark.parametrize("fails", [False, True])
def test_torch_waits_for_the_function(fails):
    x, side = zeros(), side_stream()

    @signature
    def kernel(x, out, stream):
        if fails:
            raise KeyError

    def call():
        try:
            kernel(x, stream=side)
        except KeyError:
            assert fails

    assert makes_wait(side, torch.cuda.current_stream(), call)


@ordered_or_control
def test_a_new_output_waits_for_the_last_user_of_its_memory(ordered):
    only_output = Signature(out=Spec("float32", 1024, device="cuda", allocate=True))
    side, dropped = side_stream(), zeros()
    address = dropped.data_ptr()
    write_ones_late(dropped)
    del dropped
    with only_output.bind(stream=side if ordered else -1) as args, torch.cuda.stream(side):
        (out,) = args.outputs
        assert out.data_ptr() == address
        fill(out, 2)
        side.synchronize()
    assert settled(out) == {2 if ordered else 1}


def test_a_failed_bind_orders_no_stream_and_keeps_no_memory():
    strict = Signature(
        "ld % 3 == 0",
        x=Spec(shape="N", writes=True),
        out=Spec(like="x", shape=(2, "N"), strides=("ld", 1), allocate=True),
    )
    x, side = zeros(), side_stream()

    def fail():
        before = torch.cuda.memory_allocated(), x._version
        with pytest.raises(ValueError, match="ld = 1024"):
            strict.bind(x, stream=side)
        assert (torch.cuda.memory_allocated(), x._version) == before

    assert not makes_wait(torch.cuda.current_stream(), side, fail)
    assert makes_wait(torch.cuda.current_stream(), side, lambda: signature.bind(x, stream=side))


def test_an_operator_runs_on_the_current_stream():
    x, side = zeros(), side_stream()
    with torch.cuda.stream(side):
        write_ones_late(x)
        out = operator(x)
    assert settled(out) == {1}


@pytest.mark.parametrize("form", ["decorated", "on a side stream", "operator"])
def test_a_launch_and_its_output_are_captured(form):
    x, graph = zeros(), torch.cuda.CUDAGraph()
    stream = side_stream() if form == "on a side stream" else None
    with torch.cuda.graph(graph):
        stall()
        out = (operator if form == "operator" else decorated)(x, stream=stream)
    for value in (1, 2):
        fill(x, value)
        graph.replay()
        assert settled(out) == {value}
