"""Who owns the memory, for every way in crossed with every way out. Run it under the sanitizers."""

import contextlib
import gc
import importlib.util
import mmap
import weakref
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import pytest
import torch
from capsules import Lender
from sources import (
    COPYING,
    EXPORTS,
    READ_ONLY,
    SHARING,
    SHARING_WRITABLE,
    SOURCES,
    VALUES,
    Array,
    interface,
    interface_over,
)

from torchbridge import Signature, Spec, to_torch, view

pytestmark = pytest.mark.usefixtures("quiet")


@pytest.fixture(scope="module", autouse=True)
def started_onnx_runtime():
    """On Windows, its first use writes to stderr if it finds no display adapter."""
    if importlib.util.find_spec("onnxruntime"):
        SOURCES["ONNX Runtime"]()


def made(source):
    """The array, and a weak reference to its memory's owner if that is known."""
    array, owner = SOURCES[source]()
    return array, None if owner is None else weakref.ref(owner)


def assert_freed(owner):
    if owner and owner() is not None:
        gc.collect()
        assert owner() is None, "the memory leaked"


@pytest.mark.parametrize(
    ("source", "export"),
    [
        (source, export)
        for source in SOURCES
        for export in EXPORTS
        # Whether JAX's capsule says read-only depends on its release.
        if not (source in [*READ_ONLY, "JAX"] and export in SHARING_WRITABLE)
    ],
)
def test_an_export_alone_keeps_the_memory(source, export, probe):
    array, owner = made(source)
    exported = EXPORTS[export](array, probe)
    del array
    gc.collect(1)
    if owner and export not in COPYING:
        assert owner() is not None, "the memory was freed under the export"
    assert exported.values() == VALUES.tolist()
    del exported
    assert_freed(owner)


def failing_kernel(x):
    raise ValueError("the kernel failed")


FAILURES = {
    "stream": lambda x, _: view(x, stream="none"),
    "to_torch's stream": lambda x, _: to_torch(x, stream="none"),
    "reinterpretation": lambda x, _: view(x).view(shape=1000),
    "export's device": lambda x, _: view(x).__dlpack__(dl_device=(2, 0)),
    "export's dtype": lambda x, _: view(x).view(dtype="bits8").__dlpack__(max_version=(1, 3)),
    "buffer's format": lambda x, _: memoryview(view(x).view(dtype="bfloat16")),
    "torch's dtype": lambda x, _: view(x).view(dtype="float8_e3m4").to_torch(),
    "its own spec": lambda x, _: Signature(x=Spec("int8")).bind(x),
    "a later spec": lambda x, _: Signature(x=Spec(), y=Spec("int8")).bind(x, VALUES),
    "a later argument": lambda x, _: Signature(x=Spec(), y=Spec()).bind(x, "no array"),
    "the kernel": lambda x, _: Signature(x=Spec())(failing_kernel)(x),
    "C flags": lambda x, probe: probe.acquire(x, probe.READONLY | probe.WRITES),
}


@pytest.mark.parametrize("failure", FAILURES)
@pytest.mark.parametrize("source", SOURCES)
def test_a_failure_neither_frees_nor_keeps_the_memory(source, failure, probe):
    array, owner = made(source)
    with pytest.raises((BufferError, TypeError, ValueError)):
        FAILURES[failure](array, probe)
    if "capsule" not in source:  # The attempt may have consumed it.
        assert owner is None or owner() is not None
        assert view(array).numpy().ravel().tolist() == VALUES.tolist()
    del array
    assert_freed(owner)


@pytest.mark.parametrize("export", EXPORTS)
def test_a_lenders_deleter_runs_once_and_before_the_lender_goes(export, probe):
    lender, seen = Lender(VALUES.copy()), []
    producer = lender.producer
    weakref.finalize(lender, lambda: seen.append(producer.deleted))
    exported = EXPORTS[export](lender, probe)
    del lender, exported
    assert (seen, producer.deleted) == ([1], 1)


def over(buffer):
    """Unlike np.frombuffer, this keeps the object but lets go of its buffer."""
    return np.ndarray(64, np.float32, buffer=buffer)


@contextlib.contextmanager
def shared_memory():
    shared = SharedMemory(create=True, size=VALUES.nbytes)
    try:
        yield shared.buf, shared.close
    finally:
        shared.unlink()


@contextlib.contextmanager
def mapping():
    pages = mmap.mmap(-1, VALUES.nbytes)
    yield pages, pages.close


@contextlib.contextmanager
def growing_bytes():
    data = bytearray(VALUES.nbytes)
    yield data, data.clear


WRAPPERS = {
    "itself": lambda buffer: buffer,
    "ndarray": over,
    "slice": lambda buffer: over(buffer)[8:][::2],
    "subclass": lambda buffer: over(buffer).view(Array)[8:],
    "ndarray over an ndarray": lambda buffer: over(over(buffer)),
    "memoryview of an ndarray": lambda buffer: memoryview(over(buffer)),
    "frombuffer": lambda buffer: np.frombuffer(buffer, np.float32),
    "interface": interface_over,
    "interface over an ndarray": lambda buffer: interface_over(over(buffer)),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("memory", [shared_memory, mapping, growing_bytes])
def test_a_buffer_cannot_be_closed_under_a_view(memory, wrapper):
    with memory() as (buffer, close):
        with view(WRAPPERS[wrapper](buffer)), pytest.raises(BufferError):
            close()
        close()


@pytest.mark.parametrize("export", SHARING | SHARING_WRITABLE)
def test_a_buffer_cannot_be_closed_under_an_export(export, probe):
    with mapping() as (buffer, close):
        exported = EXPORTS[export](over(buffer), probe)
        with pytest.raises(BufferError):
            close()
        del exported
        close()


@pytest.mark.parametrize("export", SHARING | SHARING_WRITABLE)
def test_an_interface_may_make_its_memory_anew_for_each_reader(export, probe):
    """As Pillow's does, and as NumPy's scalars do with their `__ref`."""
    owners = []

    class Fresh:
        @property
        def __array_interface__(self):
            values = VALUES.copy()
            owners.append(weakref.ref(values))
            return values.__array_interface__ | {"__ref": values}

    exported = EXPORTS[export](Fresh(), probe)
    assert exported.address in [owner().ctypes.data for owner in owners if owner() is not None]
    assert exported.values() == VALUES.tolist()


def test_an_export_outlives_the_memoryview_that_was_viewed():
    data = bytearray(b"abcd")
    with memoryview(data) as source, view(source) as v:
        exported = v.numpy()
    with pytest.raises(BufferError):
        data.clear()
    assert exported.tobytes() == b"abcd"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    "copy",
    [lambda x: to_torch(x, copy=True), lambda x: torch.from_dlpack(view(x).__dlpack__(copy=True))],
    ids=["to_torch", "__dlpack__"],
)
def test_a_traced_copy_does_not_read_freed_memory(copy, step):
    from torch.fx.experimental.proxy_tensor import make_fx

    # The memory is spoiled where it would be freed, so that reading it is safe.
    memory, owner = VALUES.copy(), np.ones(1)
    weakref.finalize(owner, memory.fill, -1)
    sources = [interface(memory[::step].__array_interface__, owner)]
    graph = make_fx(lambda x: x + copy(sources[0]))(torch.zeros(64))
    sources.clear()
    del owner
    gc.collect()
    assert graph(torch.zeros(64)).tolist() == VALUES[::step].tolist()
