"""The manual's table of imports, and every way to name a stream. Controls pass stream=-1."""

import pytest
import torch
from capsules import delete, table_of
from cuda_arrays import DLPackArray, Interface, table_array
from racing import (
    COUNT,
    makes_wait,
    ordered_or_control,
    side_stream,
    stream_of,
    write_ones_late,
    zeros,
)

from torchbridge import Signature, Spec, to_torch, view


class Subclass(torch.Tensor):
    pass


# Each makes an array from a tensor and the stream that its work is on.
ON_THE_CURRENT_STREAM = {
    "tensor": lambda t, _: t,
    "parameter": lambda t, _: torch.nn.Parameter(t),
    "subclass": lambda t, _: t.as_subclass(Subclass),
    "capsule": lambda t, _: torch.utils.dlpack.to_dlpack(t),
}
SOURCES = ON_THE_CURRENT_STREAM | {
    "table": table_array,
    "dlpack": DLPackArray,
    "dlpack and interface": lambda t, stream: DLPackArray(t, stream, names_stream=True),
    "interface 3": Interface,
    "interface 2": lambda t, _: Interface(t, version=2),
    "view": lambda t, stream: view(t, stream=stream),
}


def prepare(source):
    """An array, the stream that its work is on, and a different current stream where it may be."""
    producer = torch.cuda.default_stream() if source == "interface 2" else side_stream()
    current = producer if source in ON_THE_CURRENT_STREAM else side_stream()
    return SOURCES[source](zeros(), producer), producer, current


def taker(take, array, stream, current):
    def action():
        with torch.cuda.stream(current):
            return take(array, stream=stream)

    return action


@ordered_or_control
@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(
    "take", [view, to_torch, Signature(x=Spec()).bind], ids=["view", "to_torch", "bind"]
)
def test_the_named_stream_waits_for_the_producer(take, source, ordered):
    (array, producer, current), consumer = prepare(source), side_stream()
    action = taker(take, array, consumer if ordered else -1, current)
    assert makes_wait(producer, consumer, action) == ordered


@ordered_or_control
@pytest.mark.parametrize("source", [name for name in SOURCES if name not in ON_THE_CURRENT_STREAM])
def test_with_no_stream_named_the_current_one_waits(source, ordered):
    array, producer, current = prepare(source)
    action = taker(view, array, None if ordered else -1, current)
    assert makes_wait(producer, current, action) == ordered


@ordered_or_control
@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("take", [view, Signature(x=Spec()).bind], ids=["view", "bind"])
def test_release_makes_the_producer_wait_where_its_stream_is_known(take, source, ordered):
    (array, producer, current), consumer = prepare(source), side_stream()
    taken = taker(take, array, consumer if ordered else -1, current)()
    assert makes_wait(consumer, producer, taken.release) == (ordered and source != "dlpack")


def test_a_view_that_is_dropped_orders_nothing():
    consumer = side_stream()
    views = [view(zeros(), stream=consumer)]
    assert not makes_wait(consumer, torch.cuda.default_stream(), views.clear)


@pytest.mark.parametrize("inner_first", [True, False], ids=["ordered", "control"])
def test_a_view_of_a_view_is_released_before_its_source(inner_first):
    consumer = side_stream()
    outer = view(zeros(), stream=side_stream())
    inner = view(outer, stream=consumer)

    def release():
        for v in (inner, outer) if inner_first else (outer, inner):
            v.release()

    assert makes_wait(consumer, torch.cuda.default_stream(), release) == inner_first


@ordered_or_control
def test_a_decorated_function_orders_both_ways(ordered):
    t, producer, consumer = zeros(), torch.cuda.default_stream(), side_stream()

    @Signature(x=Spec())
    def kernel(x, stream=None):
        assert x.stream == (consumer.cuda_stream if ordered else None)

    def call():
        kernel(t, consumer if ordered else -1)

    assert makes_wait(producer, consumer, call) == ordered
    assert makes_wait(consumer, producer, call) == ordered


@pytest.mark.parametrize("stream", [None, 1, 2, "side", -1])
def test_dlpack_makes_only_the_stream_it_is_given_wait(stream):
    own, side = side_stream(), side_stream()
    v = view(zeros(), stream=own)
    asked = side.cuda_stream if stream == "side" else stream
    default = stream_of(2 if stream == 2 else 1)
    waited = [makes_wait(own, s, lambda: v.__dlpack__(stream=asked)) for s in (default, side)]
    assert waited == [stream in (None, 1, 2), stream == "side"]


@ordered_or_control
@pytest.mark.parametrize("export", ["to_torch", "owned", "borrowed", "C API"])
def test_exports_that_take_no_stream_make_the_current_one_wait(export, ordered, probe):
    own, current = side_stream(), side_stream()
    v = view(zeros(), stream=own if ordered else -1)
    use = {
        "to_torch": v.to_torch,
        "owned": lambda: delete(table_of(v).own(v)),
        "borrowed": lambda: table_of(v).borrow(v),
        "C API": lambda: probe.describe(v, 0),
    }[export]
    with torch.cuda.stream(current):
        assert makes_wait(own, current, use) == ordered


def test_the_c_api_readies_an_interface_on_the_current_stream(probe):
    producer, current, found = side_stream(), side_stream(), {}
    array = Interface(zeros(), producer)
    with torch.cuda.stream(current):
        assert makes_wait(producer, current, lambda: found.update(probe.describe(array, 0)))
    assert found["stream"] == current.cuda_stream


@ordered_or_control
def test_the_host_waits_for_pinned_memory_that_an_interface_names(ordered):
    t, pinned, producer = zeros(), torch.zeros(COUNT).pin_memory(), side_stream()
    with torch.cuda.stream(producer):
        write_ones_late(t)
        pinned.copy_(t, non_blocking=True)
    v = view(Interface(pinned, producer), stream=None if ordered else -1)
    assert set(v.numpy().tolist()) == {int(ordered)}
