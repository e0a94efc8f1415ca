"""CuPy, Numba, JAX and cuda.core, as consumers and as producers."""

import numpy as np
import pytest
import torch
from libraries import cupy_on_gpu, jax_on_gpu, numba_on_gpu
from racing import (
    COUNT,
    copy_on,
    ordered_or_control,
    settled,
    side_stream,
    stall,
    unordered,
    write_ones_late,
    zeros,
)
from stand_in import needs_kernels

from torchbridge import to_torch, view


def late_view(ordered):
    t = zeros()
    with torch.cuda.stream(side_stream()):
        write_ones_late(t)
        return view(t, stream=None if ordered else -1)


def by_cupy_interface(v):
    return cupy_on_gpu().asarray(v).get()


def by_cupy_dlpack(v):
    return cupy_on_gpu().from_dlpack(v).get()


def by_numba(v):
    return numba_on_gpu().as_cuda_array(v).copy_to_host()


def by_jax(v):
    return np.asarray(jax_on_gpu().from_dlpack(v) + 0)


def by_core(constructor):
    def read(v):
        utils = pytest.importorskip("cuda.core.utils")
        stream = torch.cuda.default_stream()
        theirs = getattr(utils.StridedMemoryView, constructor)(v, 1)
        assert (theirs.ptr, theirs.shape, theirs.dtype) == (v.ptr, v.shape, v.dtype)
        with torch.cuda.stream(stream):
            return unordered(theirs).cpu().numpy()

    read.__name__ = f"by_core_{constructor}"
    return read


CONSUMERS = [
    *(
        pytest.param(read, marks=needs_kernels)
        for read in (by_cupy_interface, by_cupy_dlpack, by_numba, by_jax)
    ),
    by_core("from_dlpack"),
    by_core("from_cuda_array_interface"),
]


@ordered_or_control
@pytest.mark.parametrize("read", CONSUMERS)
def test_a_consumer_sees_finished_data(read, ordered):
    read(view(zeros()))  # Its first use compiles and loads kernels.
    assert set(read(late_view(ordered)).tolist()) == {int(ordered)}


@needs_kernels
def test_strides_reach_cupy_and_numba():
    t = torch.arange(24.0, device="cuda").view(4, 6)[1:, ::2].T
    cupy, numba = cupy_on_gpu(), numba_on_gpu()
    for theirs in (cupy.asarray(view(t)), cupy.from_dlpack(view(t)), numba.as_cuda_array(view(t))):
        assert theirs.__cuda_array_interface__["data"][0] == t.data_ptr()
        assert cupy.asarray(theirs).tolist() == t.tolist()


def external(handle):
    return torch.cuda.stream(torch.cuda.ExternalStream(int(handle)))


@ordered_or_control
@needs_kernels
def test_cupy_as_producer_both_ways(ordered):
    cupy = cupy_on_gpu()
    out, back, consumer = zeros(), zeros(), side_stream()
    with cupy.cuda.Stream(non_blocking=True) as producer:
        array = cupy.zeros(COUNT, "float32")
        raw = unordered(view(array, stream=-1))
        with external(producer.ptr):
            write_ones_late(raw)
        with view(array, stream=consumer if ordered else -1) as v:
            assert v.ptr == array.data.ptr
            copy_on(consumer, raw, out)
            assert settled(out) == {int(ordered)}
            with torch.cuda.stream(consumer):
                stall()
                raw.fill_(2)
        with external(producer.ptr):
            back.copy_(raw)
        assert settled(back) == ({2} if ordered else {1})


@ordered_or_control
@needs_kernels
def test_numba_as_producer(ordered):
    numba = numba_on_gpu()
    out, consumer, producer = zeros(), side_stream(), side_stream()
    stream = numba.external_stream(producer.cuda_stream)
    array = numba.to_device(np.zeros(COUNT, "float32"), stream=stream)
    raw = unordered(view(array, stream=-1))
    with torch.cuda.stream(producer):
        write_ones_late(raw)
    view(array, stream=consumer if ordered else -1)
    copy_on(consumer, raw, out)
    assert settled(out) == {int(ordered)}


@ordered_or_control
@pytest.mark.parametrize("version", [2, 3])
def test_a_bare_interface_as_producer(version, ordered):
    t, out, consumer = zeros(), zeros(), side_stream()
    producer = side_stream() if version == 3 else torch.cuda.default_stream()

    class Bare:
        __cuda_array_interface__ = t.__cuda_array_interface__ | (
            {"version": 3, "stream": producer.cuda_stream} if version == 3 else {}
        )

    with torch.cuda.stream(producer):
        write_ones_late(t)
    copy_on(consumer, to_torch(Bare(), stream=consumer if ordered else -1), out)
    assert settled(out) == {int(ordered)}


@pytest.mark.parametrize("stream", [None, -1, "side"])
@needs_kernels
def test_jax_as_producer(stream):
    jnp = jax_on_gpu()
    array = jnp.arange(6, dtype=jnp.bfloat16).reshape(2, 3).block_until_ready()
    v = view(array, stream=side_stream() if stream == "side" else stream)
    assert (v.ptr, v.torch_dtype) == (array.unsafe_buffer_pointer(), torch.bfloat16)
    assert to_torch(v, copy=True).tolist() == array.tolist()


def test_cuda_core_as_producer():
    core = pytest.importorskip("cuda.core")
    device = core.Device()
    device.set_current()
    stream = device.create_stream()
    buffer = device.allocate(64, stream=stream)
    stream.sync()
    with view(buffer, stream=stream) as v:
        assert (v.ptr, v.nbytes, v.stream) == (int(buffer.handle), 64, int(stream.handle))
        assert v.view(dtype="float32").to_torch().copy_(torch.ones(16)).tolist() == [1] * 16


@needs_kernels
def test_negative_strides_and_managed_memory_from_cupy():
    cupy = cupy_on_gpu()
    backwards = cupy.arange(6.0).reshape(2, 3)[::-1, ::-2]
    assert view(backwards).strides == (-3, -2)
    assert to_torch(backwards, copy=True).tolist() == backwards.tolist()
    managed = cupy.ndarray(4, "float32", cupy.cuda.malloc_managed(16))
    managed.fill(3)
    v = view(managed)
    assert (v.__dlpack_device__(), v.device.type) == ((13, 0), "cuda")
    assert v.to_torch().sum().item() == 12
