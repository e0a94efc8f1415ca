"""Which driver calls are made, in which context, and what happens when one fails."""

import gc
import threading

import pytest
import stand_in
import torch
from capsules import Producer, table_of
from cuda_arrays import (
    Interface,
    current_context,
    driver,
    new_stream,
    on_new_thread,
    second_context,
)
from racing import Race, makes_wait, ordered_or_control, side_stream, stream_of, zeros
from stand_in import driver_calls, failing

from torchbridge import Signature, Spec, view

pytestmark = [stand_in.required, pytest.mark.usefixtures("cuda")]
INVALID_HANDLE = driver.CUresult.CUDA_ERROR_INVALID_HANDLE


@pytest.fixture(autouse=True)
def driver_loaded(cuda):
    view(zeros(), stream=side_stream()).release()


@pytest.mark.parametrize("stream", [None, -1, "current"])
def test_a_tensor_on_its_own_stream_needs_no_driver(stream):
    t, side = zeros(), side_stream()
    with torch.cuda.stream(side), driver_calls() as calls:
        with view(t, stream=side if stream == "current" else stream) as v:
            v.to_torch()
        view(torch.ones(2), stream=side).release()
    assert not calls


@pytest.mark.parametrize(("producer", "consumer"), [("A", "A"), (1, 0), (None, "A"), ("A", -1)])
def test_no_wait_where_none_is_needed(producer, consumer):
    named = {"A": side_stream()}
    array = Interface(zeros(), named.get(producer, producer))
    with driver_calls() as calls:
        view(array, stream=named.get(consumer, consumer)).release()
    assert calls == {"cuPointerGetAttributes": 1}


def test_minus_one_holds_in_every_export_and_needs_no_driver():
    producer, side = Producer(device_type=2, device_id=1), side_stream()
    with driver_calls() as calls, view(producer, stream=-1) as v:
        assert (v.stream, v.__cuda_array_interface__["stream"]) == (None, None)
        v.__dlpack__(stream=side.cuda_stream)
        table_of(v).borrow(v)
        view(v, stream=side).release()
    assert (producer.requests[0]["stream"], calls) == (-1, {})


def test_a_dlpack_producer_does_its_own_ordering():
    with driver_calls() as calls:
        view(Producer(device_type=2), stream=side_stream()).release()
    assert calls["cuStreamWaitEvent"] == 0


def test_collection_makes_no_driver_call():
    v = view(zeros(), stream=side_stream())
    gc.collect()
    with driver_calls() as calls:
        del v
        gc.collect()
    assert not calls


def test_events_are_reused():
    t, side = zeros(), side_stream()
    with driver_calls() as calls:
        for _ in range(5):
            view(t, stream=side).release()
    assert [calls[f"cu{n}"] for n in ("EventRecord", "StreamWaitEvent", "EventCreate")] == [
        10,
        10,
        0,
    ]


def test_bind_waits_once_and_only_when_it_succeeds():
    signature = Signature(a=Spec(shape="N"), b=Spec(shape="N"), scale=Spec(device="cpu"))
    t, side, elsewhere = zeros(), side_stream(), torch.empty_like(zeros(), device="cuda:1")
    with driver_calls() as calls:
        with pytest.raises(ValueError, match="axis 0"):
            signature.bind(t, t[1:], b"", stream=side)
        with pytest.raises(ValueError, match=r"b: expected device cuda:0 \(from a\), got cuda:1"):
            signature.bind(t, elsewhere, b"", stream=side)
    assert calls["cuStreamWaitEvent"] == 0
    with driver_calls() as calls:
        bound = signature.bind(t, t, b"", stream=side)
    assert (bound.stream, calls["cuStreamWaitEvent"]) == (side.cuda_stream, 1)


@ordered_or_control
@pytest.mark.parametrize("context", ["none", "another device's"])
@pytest.mark.parametrize("source", ["tensor", "interface"])
def test_the_threads_context_is_left_as_it_was(source, context, ordered):
    with torch.cuda.device(1):
        race, producer, consumer = Race(), torch.cuda.default_stream(), torch.cuda.Stream()
    array = race.written if source == "tensor" else Interface(race.written, 1)

    def work():
        if context != "none":
            torch.cuda.synchronize(0)
        before = current_context()
        view(array, stream=consumer if ordered else -1).release()
        assert (current_context(), bool(before)) == (before, context != "none")

    assert race.is_ordered(producer, consumer, lambda: on_new_thread(work)) == ordered


@ordered_or_control
def test_a_consumer_stream_on_another_device(ordered):
    t, producer, consumer = zeros(), torch.cuda.default_stream(), torch.cuda.Stream(1)
    v = view(t, stream=consumer if ordered else -1)
    stand_in.stall(consumer.cuda_stream)
    v.release()
    assert producer.query() != ordered
    consumer.synchronize()
    stand_in.stall(producer.cuda_stream)
    view(t, stream=consumer if ordered else -1)
    assert consumer.query() != ordered


def test_handle_2_is_the_calling_threads_default_stream():
    producer = side_stream()
    array = Interface(zeros(), producer)

    def take():
        view(array, stream=2)

    assert makes_wait(producer, stream_of(2), take)
    assert not makes_wait(producer, stream_of(2), lambda: on_new_thread(take))


def test_threads_do_not_take_each_others_waits():
    t = zeros()
    pairs = [(new_stream(), new_stream()) for _ in range(4)]
    start, missed = threading.Barrier(len(pairs)), []

    def work(producer, consumer):
        array = Interface(t, producer)
        start.wait()
        for _ in range(200):
            stand_in.stall(producer.cuda_stream)
            view(array, stream=consumer)
            consumer.synchronize()
            missed.append(not producer.query())

    threads = [threading.Thread(target=work, args=pair) for pair in pairs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert missed == [False] * 800


@pytest.mark.parametrize("function", ["cuEventRecord", "cuStreamWaitEvent"])
@pytest.mark.parametrize("device", [0, 1])
def test_a_failed_wait_names_the_call_and_the_error(function, device):
    t, side = torch.empty(4, device=f"cuda:{device}"), torch.cuda.Stream(device)
    before = current_context()
    with (
        failing(function, INVALID_HANDLE),
        pytest.raises(BufferError, match=f"{function} with CUDA_ERROR_INVALID_HANDLE"),
    ):
        view(t, stream=side)
    assert current_context() == before


def test_an_event_that_cannot_be_made():
    t, side = zeros(), side_stream()
    with second_context() as context:  # It has no event yet.
        array = Interface(t, new_stream())
        with failing("cuEventCreate"), pytest.raises(BufferError, match="cuEventCreate"):
            view(array, stream=side)
        assert current_context() == int(context)


def test_whichever_call_fails_a_wait_is_not_skipped_in_silence():
    side = torch.cuda.Stream(1)
    array = Interface(torch.empty(4, device="cuda:1"), 1)
    view(array, stream=side)
    with driver_calls() as calls:
        view(array, stream=side)
    assert calls["cuStreamWaitEvent"] == 1
    del calls["cuCtxPopCurrent"]  # Nothing could make up for it.
    before = current_context()
    for function, count in calls.items():
        for nth in range(1, count + 1):
            with torch.cuda.device(1):
                stand_in.stall(1)
            try:
                with failing(function, nth=nth):
                    view(array, stream=side)
                assert not side.query(), function
            except BufferError as error:
                assert "CUDA_ERROR_UNKNOWN" in str(error)
            assert current_context() == before, function
            torch.cuda.synchronize(1)


def test_a_failed_release_keeps_the_memory_and_can_be_tried_again():
    t, side = zeros(), side_stream()
    v = view(t, stream=side)
    with failing("cuEventRecord"), pytest.raises(BufferError, match="cuEventRecord"):
        v.release()
    assert v.ptr == t.data_ptr()
    assert makes_wait(side, torch.cuda.default_stream(), v.release)
