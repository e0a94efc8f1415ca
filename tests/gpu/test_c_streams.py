"""Streams and the device guard through table 1.1 of the C API."""

import pytest
import stand_in
import torch
from cuda_arrays import Interface
from racing import (
    Race,
    makes_wait,
    ordered_or_control,
    settled,
    side_stream,
    write_ones_late,
    zeros,
)
from table_1_1 import CUDA, FLOAT32, NULL, WRITES, bind, declare, spec, table, take

from torchbridge import view

two_devices = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")


@pytest.fixture(scope="module")
def copy():
    return declare(spec("x", device="cuda"), spec("out", "allocate", like="x"))


@pytest.fixture(autouse=True)
def driver_loaded(cuda):
    view(zeros(), stream=side_stream()).release()


def test_every_entry_reports_the_current_stream(copy):
    t, side = zeros(), side_stream()
    with torch.cuda.stream(side):
        taken, bound = take(t, device_type=CUDA), bind(copy, t, NULL)
        new, array = table().allocate_array(FLOAT32, (CUDA, 0), (4,))
    assert taken.pending is None
    assert (array["data"], new.device) == (new.data_ptr(), t.device)
    assert (bound.device, bound.stream) == ((CUDA, 0), side.cuda_stream)
    for found in (taken.array, array, *bound.arrays):
        assert (found["device"], found["stream"]) == ((CUDA, 0), side.cuda_stream)


@pytest.mark.parametrize("commits", [True, False])
def test_only_commit_orders_a_foreign_stream(commits):
    first, second = side_stream(), side_stream()
    array = Interface(zeros(), first.cuda_stream)

    def action():
        with torch.cuda.stream(second):
            taken = take(array)
        assert taken.array["stream"] == second.cuda_stream
        assert taken.pending is not None
        if commits:
            table().commit(taken.pending, 0)

    assert makes_wait(first, second, action) == commits


@pytest.mark.parametrize("flags", [0, WRITES])
def test_commit_both_orders_and_marks(flags):
    t, first, second = zeros(), side_stream(), side_stream()
    with view(t, stream=first) as v, torch.cuda.stream(second):
        pending, before = take(v, flags=flags).pending, t._version
        assert makes_wait(first, second, lambda: table().commit(pending, flags))
    assert t._version - before == (flags == WRITES)


@ordered_or_control
def test_the_stream_argument_waits_for_the_producer(ordered, copy):
    t, out, first, second = zeros(), zeros(), side_stream(), side_stream()

    def action():
        with torch.cuda.stream(first):
            bound = bind(copy, t, out, stream=second if ordered else -1)
        streams = {bound.stream, *(array["stream"] for array in bound.arrays)}
        assert streams == {second.cuda_stream if ordered else 0}

    assert makes_wait(first, second, action) == ordered


@ordered_or_control
def test_unbind_hands_back_to_the_producer(ordered, copy):
    t, out, read, side = zeros(), zeros(), zeros(), side_stream()
    bound = bind(copy, t, out, stream=side if ordered else -1)
    with torch.cuda.stream(side):
        write_ones_late(out)
    table().unbind(bound.arguments)
    read.copy_(out)
    assert settled(read) == {int(ordered)}


def test_a_rejected_bind_orders_nothing(copy):
    race, t, first, second = Race(), zeros(), side_stream(), side_stream()

    def action():
        with torch.cuda.stream(first), pytest.raises(ValueError, match="out: expected shape"):
            bind(copy, t, t[:1], stream=second)

    assert not race.is_ordered(first, second, action)


@stand_in.required
def test_a_driver_failure_is_an_exception(copy):
    t, side = zeros(), side_stream()
    pending = take(Interface(t, side.cuda_stream)).pending
    arguments = bind(copy, t, NULL, stream=side).arguments
    for call in (
        lambda: table().commit(pending, 0),
        lambda: bind(copy, t, NULL, stream=side),
        lambda: table().unbind(arguments),
    ):
        with stand_in.failing("cuStreamWaitEvent"), pytest.raises(BufferError, match="WaitEvent"):
            call()


def test_the_current_device_needs_no_guard():
    assert table().on_device((CUDA, 0), torch.cuda.current_device) == (False, 0)


@two_devices
@pytest.mark.parametrize("device_type", [CUDA, 13], ids=["device", "managed"])
def test_guards_nest_and_restore(device_type):
    def inner():
        back = table().on_device((CUDA, 0), torch.cuda.current_device)
        return back, torch.cuda.current_device()

    assert table().on_device((device_type, 1), inner) == (True, ((True, 0), 1))
    assert torch.cuda.current_device() == 0


@two_devices
def test_a_guard_is_left_while_an_exception_is_set():
    with pytest.raises(ZeroDivisionError):
        table().on_device((CUDA, 1), lambda: 1 / 0)
    assert torch.cuda.current_device() == 0


@two_devices
def test_bind_allocates_on_the_arguments_device_and_does_not_enter_it(copy):
    bound = bind(copy, torch.empty(4, device="cuda:1"), NULL)
    assert (bound.device, torch.cuda.current_device()) == ((CUDA, 1), 0)
    assert table().bound_outputs(bound.arguments).device == torch.device("cuda:1")
