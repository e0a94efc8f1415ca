"""Every kind of array that torchbridge takes, and every way to hand one on.

A source is made as (array, owner): its memory is freed when `owner` dies. Each holds VALUES.
"""

import array
import ctypes
import mmap
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
import torch
from capsules import Lender, consume, delete, header_of, table_of, with_table
from modes import Dispatching, Plain, as_subclass

from torchbridge import Signature, Spec, from_blob, to_torch, view

VALUES = np.arange(64, dtype=np.float32)


class Bytes(bytearray):
    """A bytearray that can be weakly referenced."""


class Array(np.ndarray):
    pass


def interface(fields, owner=None):
    return SimpleNamespace(__array_interface__=fields, owner=owner)


def interface_over(data):
    return interface({"version": 3, "typestr": VALUES.dtype.str, "shape": (64,), "data": data})


def frozen(values):
    values.flags.writeable = False
    return values


def on_tensor(wrap):
    def make():
        t = torch.tensor(VALUES)
        return wrap(t), t.untyped_storage()

    return make


def on_ndarray(wrap):
    def make():
        values = VALUES.copy()
        return wrap(values), values

    return make


def on_bytes(wrap):
    def make():
        data = Bytes(VALUES)
        return wrap(data), data

    return make


def mapped():
    pages = mmap.mmap(-1, VALUES.nbytes)
    pages[:] = VALUES.tobytes()
    return np.ndarray(64, np.float32, buffer=pages), pages


def typed_array():
    values = array.array("f", VALUES)
    return values, values


def ort_value(values):
    return pytest.importorskip("onnxruntime").OrtValue.ortvalue_from_numpy(values)


def jax_array():
    """JAX does not show who owns the memory, so only a sanitizer can see it freed early."""
    jax = pytest.importorskip("jax")
    return jax.numpy.arange(64, dtype="float32", device=jax.devices("cpu")[0]), None


def read_only_wrapper(t):
    if not hasattr(torch.utils.dlpack, "ReadOnlyTensorWrapper"):
        pytest.skip("this torch has no ReadOnlyTensorWrapper")
    return torch.utils.dlpack.ReadOnlyTensorWrapper(t)


def imported_by_table(v):
    return table_of(v).adopt(table_of(v).own(v))


def forwarding(values):
    """A producer whose capsule owns the memory."""
    return SimpleNamespace(__dlpack__=values.__dlpack__, __dlpack_device__=values.__dlpack_device__)


bind = Signature(x=Spec()).bind
TabledLender = with_table(1, base=Lender)

WRITABLE = {
    "tensor": on_tensor(lambda t: t),
    "tensor slice": on_tensor(lambda t: t.view(1, 64)[0]),
    "parameter": on_tensor(torch.nn.Parameter),
    "subclass": on_tensor(lambda t: as_subclass(t, Plain)),
    "dispatching subclass": on_tensor(lambda t: as_subclass(t, Dispatching)),
    "ndarray": on_ndarray(lambda a: a),
    "ndarray subclass": on_ndarray(lambda a: a.view(Array)),
    "ndarray over a bytearray": on_bytes(lambda data: np.ndarray(64, np.float32, buffer=data)),
    "ndarray over an mmap": mapped,
    "memoryview": on_bytes(lambda data: memoryview(data).cast("f")),
    "array.array": typed_array,
    "ctypes array": on_bytes((ctypes.c_float * 64).from_buffer),
    "interface with a pointer": on_ndarray(lambda a: interface(a.__array_interface__, a)),
    "interface with a buffer": on_bytes(interface_over),
    "producer": on_ndarray(forwarding),
    "producer with a table": on_tensor(lambda t: pytest.importorskip("tvm_ffi").from_dlpack(t)),
    "lender": on_ndarray(Lender),
    "legacy lender": on_ndarray(lambda a: Lender(a, legacy=True)),
    "lender with a table": on_ndarray(TabledLender),
    "capsule": on_ndarray(lambda a: a.__dlpack__(max_version=(1, 0))),
    "legacy capsule": on_tensor(lambda t: t.__dlpack__()),
    "ONNX Runtime": on_ndarray(ort_value),
    "JAX": jax_array,
    "from_blob": on_ndarray(lambda a: from_blob(a.ctypes.data, 64, dtype="float32", owner=a)),
    "to_torch of a lender": on_ndarray(lambda a: to_torch(Lender(a))),
    "view of a view": on_tensor(lambda t: view(view(t))),
    "view of a view of a lender": on_ndarray(lambda a: view(view(Lender(a)))),
    "reinterpreted lender": on_ndarray(lambda a: view(Lender(a)).view(shape=(8, 8))),
    "bound lender": on_ndarray(lambda a: bind(Lender(a)).views[0]),
    "imported by the table": on_tensor(lambda t: imported_by_table(view(t))),
}
READ_ONLY = {
    "read-only view": on_tensor(lambda t: view(t, readonly=True)),
    "read-only view of an ndarray": on_ndarray(lambda a: view(a, readonly=True)),
    "read-only view of a lender": on_ndarray(lambda a: view(Lender(a), readonly=True)),
    "view of a read-only view": on_tensor(lambda t: view(view(t, readonly=True), readonly=False)),
    "read-only, reinterpreted": on_tensor(lambda t: view(t, readonly=True).view(shape=(8, 8))),
    "read-only, by the table": on_tensor(lambda t: imported_by_table(view(t, readonly=True))),
    "ReadOnlyTensorWrapper": on_tensor(read_only_wrapper),
    "read-only ndarray": on_ndarray(frozen),
    "read-only memoryview": on_bytes(lambda data: memoryview(data).cast("f").toreadonly()),
    "read-only pointer": on_ndarray(lambda a: interface(frozen(a).__array_interface__, a)),
    "read-only buffer": on_bytes(lambda data: interface_over(memoryview(data).toreadonly())),
    "read-only producer": on_ndarray(lambda a: forwarding(frozen(a))),
    "read-only lender with a table": on_ndarray(lambda a: TabledLender(a, flags=1)),
    "read-only capsule": on_ndarray(lambda a: frozen(a).__dlpack__(max_version=(1, 0))),
}
SOURCES = WRITABLE | READ_ONLY


class Export(NamedTuple):
    """All that a consumer holds, and what it was told."""

    holder: object
    address: int
    readonly: bool

    def values(self):
        return np.frombuffer(ctypes.string_at(self.address, VALUES.nbytes), np.float32).tolist()


class Finally:
    """Stands for a native consumer, which ends its use with one call."""

    def __init__(self, end, *arguments):
        self.end, self.arguments = end, arguments

    def __del__(self):
        self.end(*self.arguments)


def of_ndarray(values):
    return Export(values, values.ctypes.data, not values.flags.writeable)


def of_tensor(t):
    return Export(t, t.data_ptr(), False)


def of_view(v):
    return Export(v, v.ptr, v.readonly)


def of_header(header, holder):
    return Export(holder, header.tensor.data, bool(getattr(header, "flags", 0) & 1))


def of_capsule(capsule):
    return of_header(header_of(capsule), capsule)


def of_owned(header):
    return of_header(header, Finally(delete, header))


def of_bound(bound):
    return Export(bound, bound.ptrs[0], bound.views[0].readonly)


def acquired(source, probe):
    found, release = probe.acquire(source, 0)
    return Export(Finally(probe.on_thread, *release), found["data"], bool(found["readonly"]))


def from_view(export):
    def through_a_released_view(source, probe):
        with view(source) as v:
            return export(v)

    return through_a_released_view


SHARING = {
    "view": lambda source, _: of_view(view(source)),
    "view of a view": from_view(lambda v: of_view(view(v))),
    "reinterpreted": from_view(lambda v: of_view(v.view(dtype="uint8"))),
    "numpy": from_view(lambda v: of_ndarray(v.numpy())),
    "__array__": from_view(lambda v: of_ndarray(v.__array__())),
    "buffer": from_view(lambda v: of_ndarray(np.asarray(memoryview(v)))),
    "interface": from_view(lambda v: Export(v, *v.__array_interface__["data"])),
    "capsule": from_view(lambda v: of_capsule(v.__dlpack__(max_version=(1, 3)))),
    "consumed capsule": from_view(lambda v: of_owned(consume(v.__dlpack__(max_version=(1, 3))))),
    "table": from_view(lambda v: of_owned(table_of(v).own(v))),
    "bind": lambda source, _: of_bound(bind(source)),
    "bound view": lambda source, _: of_view(bind(source).views[0]),
    "decorator": lambda source, _: Signature(x=Spec())(lambda x: of_ndarray(x.numpy()))(source),
    "C acquire": acquired,
}
# These cannot say that memory is read-only.
SHARING_WRITABLE = {
    "legacy capsule": from_view(lambda v: of_capsule(v.__dlpack__())),
    "to_torch": lambda source, _: of_tensor(to_torch(source)),
    "a view's to_torch": from_view(lambda v: of_tensor(v.to_torch())),
}
COPYING = {
    "copied capsule": from_view(lambda v: of_capsule(v.__dlpack__(max_version=(1, 3), copy=True))),
    "copied legacy capsule": from_view(lambda v: of_capsule(v.__dlpack__(copy=True))),
    "copied tensor": lambda source, _: of_tensor(to_torch(source, copy=True)),
}
EXPORTS = SHARING | SHARING_WRITABLE | COPYING
