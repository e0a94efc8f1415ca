"""Each race has a control with stream=-1, which must lose it."""

import ctypes
from types import SimpleNamespace

import numpy as np
import pytest
import stand_in
import torch
from capsules import table_of
from cuda_arrays import Interface, Stream, checked, current_context, driver, on_new_thread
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

from torchbridge import Signature, Spec, to_torch, view


def generic(stream):
    return torch.Stream(stream.stream_id, stream.device_index, stream.device_type)


FORMS = {
    "torch.cuda.Stream": lambda stream: stream,
    "torch.Stream": generic,
    "int": lambda stream: stream.cuda_stream,
    "numpy": lambda stream: np.uint64(stream.cuda_stream),
    "CUstream": lambda stream: driver.CUstream(stream.cuda_stream),
    "c_void_p": lambda stream: ctypes.c_void_p(stream.cuda_stream),
    "protocol": lambda stream: Stream(stream.cuda_stream),
    "protocol as a tuple": lambda stream: SimpleNamespace(__cuda_stream__=(0, stream.cuda_stream)),
    "control": lambda stream: -1,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("producer", ["default", "side"])
def test_the_consumer_waits_for_the_producer(form, producer):
    t, out, consumer = zeros(), zeros(), side_stream()
    with torch.cuda.stream(side_stream() if producer == "side" else None):
        write_ones_late(t)
        v = view(t, stream=FORMS[form](consumer))
        assert not torch.cuda.current_stream().query(), "the host must not block"
    copy_on(consumer, unordered(v), out)
    assert settled(out) == ({0} if form == "control" else {1})
    assert v.stream == (None if form == "control" else consumer.cuda_stream)


@pytest.mark.parametrize("handle", [0, 1, 2, -1])
def test_a_default_stream_waits_for_a_side_stream(handle):
    t, out = zeros(), zeros()
    with torch.cuda.stream(side_stream()):
        write_ones_late(t)
        v = view(t, stream=handle)
    out.copy_(unordered(v))
    assert settled(out) == ({0} if handle == -1 else {1})
    assert v.stream == {0: 1, 1: 1, 2: 2, -1: None}[handle]


def test_the_default_is_torchs_current_stream():
    t, side = zeros(), side_stream()
    assert view(t).stream == 1
    with torch.cuda.stream(side):
        assert view(t).stream == view(t, readonly=True).stream == side.cuda_stream


@ordered_or_control
@pytest.mark.parametrize("binds", [False, True], ids=["view", "bind"])
def test_release_makes_the_producer_wait(ordered, binds):
    t, out, consumer = zeros(), zeros(), side_stream()
    make = Signature(t=Spec(writes=True)).bind if binds else view
    with make(t, stream=consumer if ordered else -1), torch.cuda.stream(consumer):
        write_ones_late(t)
    out.copy_(t)
    assert settled(out) == {int(ordered)}


@ordered_or_control
def test_the_allocator_does_not_reuse_memory_early(ordered):
    out, consumer = zeros(), side_stream()
    t = fill(zeros(), 1)
    torch.cuda.synchronize()
    with view(t, stream=consumer if ordered else -1) as v:
        address, source = v.ptr, unordered(v)
        with torch.cuda.stream(consumer):
            stall()
            out.copy_(source)
    del t
    fresh = {new.data_ptr(): new for new in [torch.empty(COUNT, device="cuda") for _ in range(200)]}
    fill(fresh[address], 2)
    assert settled(out) == ({1} if ordered else {2})


@ordered_or_control
@pytest.mark.parametrize("export", ["dlpack", "copy", "to_torch", "to_torch copy", "view"])
def test_exports_order_after_the_views_stream(ordered, export):
    t, out, consumer = zeros(), zeros(), side_stream()

    def take(v):
        with torch.cuda.stream(consumer):
            if export in ("dlpack", "copy"):
                capsule = v.__dlpack__(stream=consumer.cuda_stream, copy=export == "copy")
                return torch.from_dlpack(capsule)
            return unordered(view(v)) if export == "view" else to_torch(v, copy="copy" in export)

    take(view(t))  # An allocation's first use may wait for the device.
    torch.cuda.synchronize()
    with torch.cuda.stream(side_stream()):
        write_ones_late(t)
        v = view(t, stream=None if ordered else -1)
    copy_on(consumer, take(v), out)
    assert settled(out) == {int(ordered)}


@ordered_or_control
def test_a_copy_to_the_host_waits(ordered):
    t = zeros()
    with torch.cuda.stream(side_stream()):
        write_ones_late(t)
        v = view(t, stream=None if ordered else -1)
    assert set(np.from_dlpack(v, device="cpu").tolist()) == {int(ordered)}


@ordered_or_control
def test_the_exchange_table_readies_data_on_the_stream_it_reports(ordered):
    t, out, consumer = zeros(), zeros(), side_stream()
    write_ones_late(t)
    v = view(t, stream=None if ordered else -1)
    with torch.cuda.stream(consumer):
        table = table_of(v)
        assert table.borrow(v).data == v.ptr
        assert table.stream(2, 0) == consumer.cuda_stream
        out.copy_(t)
    assert settled(out) == {int(ordered)}


@ordered_or_control
def test_a_thread_with_no_context_orders_and_still_has_none(ordered):
    t, out, consumer = zeros(), zeros(), side_stream()

    def work():
        before = current_context()
        view(t, stream=consumer if ordered else -1)
        return before, current_context()

    write_ones_late(t)
    contexts = on_new_thread(work)
    copy_on(consumer, t, out)
    assert contexts == (0, 0)
    assert settled(out) == {int(ordered)}


@ordered_or_control
def test_a_device_that_is_not_current(ordered):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two CUDA devices")
    with torch.cuda.device(1):
        t, out, consumer = zeros(), zeros(), torch.cuda.Stream()
        write_ones_late(t)
    v = view(t, stream=consumer if ordered else -1)
    assert (v.device_id, torch.cuda.current_device()) == (1, 0)
    with torch.cuda.device(1):
        copy_on(consumer, t, out)
        assert settled(out) == {int(ordered)}


@ordered_or_control
@stand_in.needs_kernels
def test_a_green_contexts_stream(ordered):
    kind = driver.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM
    status, resource = driver.cuDeviceGetDevResource(0, kind)
    if status:
        pytest.skip(f"this driver has no green contexts: {status.name}")
    description = checked(driver.cuDevResourceGenerateDesc([resource], 1))
    green = checked(driver.cuGreenCtxCreate(description, 0, 1))
    stream = stream_of(int(checked(driver.cuGreenCtxStreamCreate(green, 1, 0))))
    t, side = zeros(), side_stream()
    with torch.cuda.stream(stream):
        zeros()  # Loads the kernels in this context too.
    assert (
        makes_wait(stream, side, lambda: view(Interface(t, stream), stream=side if ordered else -1))
        == ordered
    )
