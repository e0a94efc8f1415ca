"""The casters, the C++ Signature and Span on a device."""

import ctypes

import pytest
import stand_in
import torch
from casters import m as m
from casters import needs_nvcc, nvcc
from racing import makes_wait, ordered_or_control, side_stream, zeros

from torchbridge import view

two_devices = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")


def test_a_tensor_has_the_current_stream(m):
    t, side = zeros(), side_stream()
    with torch.cuda.stream(side):
        assert m.stream_of(t, 0) == side.cuda_stream
    with pytest.raises(TypeError, match="incompatible"):
        m.fill(t, 1)
    with pytest.raises(TypeError, match="incompatible"):
        m.stream_of(t.cpu(), 0)


@pytest.mark.parametrize("accepted", [True, False])
def test_only_an_accepted_call_orders_streams(m, accepted):
    producer, consumer = side_stream(), side_stream()
    ready_on_producer = view(zeros(), stream=producer)

    def call():
        with torch.cuda.stream(consumer):
            if accepted:
                m.stream_of(ready_on_producer, 0)
            else:
                with pytest.raises(TypeError):
                    m.stream_of(ready_on_producer, "no")

    assert makes_wait(producer, consumer, call) == accepted


@ordered_or_control
def test_a_signature_waits_on_its_stream_argument(m, ordered):
    t, side, seen = zeros(), side_stream(), []

    def call():
        m.launch(t, side if ordered else -1, lambda stream, _: seen.append(stream), True)

    assert makes_wait(torch.cuda.current_stream(), side, call) == ordered
    assert seen == [side.cuda_stream if ordered else 0]


@pytest.mark.parametrize("ending", ["finish", "no finish", "exception", "control"])
def test_a_signature_hands_its_stream_back(m, ending):
    t, side = zeros(), side_stream()

    def body(stream, _):
        if ending == "exception":
            raise KeyError(ending)

    def call():
        if ending == "exception":
            with pytest.raises(KeyError):
                m.launch(t, side, body, True)
        else:
            m.launch(t, -1 if ending == "control" else side, body, ending == "finish")

    assert makes_wait(side, torch.cuda.current_stream(), call) == (ending != "control")


@two_devices
def test_the_arguments_device_is_current_for_the_call(m):
    t, seen = torch.ones(4).to("cuda:1"), []
    m.launch(t, -1, lambda _, index: seen.extend([index, torch.cuda.current_device()]), True)
    made = m.empty_beside(t, lambda: seen.append(torch.cuda.current_device()))
    assert seen == [1, 1, 1]
    assert (made.device, made.shape) == (t.device, t.shape)
    with pytest.raises(ZeroDivisionError):
        m.launch(t, -1, lambda *_: 1 / 0, True)
    assert torch.cuda.current_device() == 0


@stand_in.needs_kernels
@needs_nvcc
def test_span_indexes_in_a_kernel(tmp_path):
    flags = "--shared", "-Xcompiler", "-fPIC", "-arch=native"
    launch = ctypes.CDLL(nvcc("span_kernel.cu", tmp_path / "kernel.so", *flags)).launch
    x = torch.arange(7000.0, device="cuda").view(70, 100)[3::7, 1::2]
    out, count = x.new_zeros(x.T.shape), x.new_zeros((), dtype=torch.int64)
    shape, strides = (ctypes.c_int64 * 2)(*x.shape), (ctypes.c_int64 * 2)(*x.stride())
    stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
    assert launch(view(x), shape, strides, view(out), view(count), stream) == 0
    assert torch.equal(out, x.T)
    assert count.item() == x.numel()
