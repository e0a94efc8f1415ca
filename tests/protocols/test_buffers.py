"""The buffer protocol, __array_interface__ and NumPy arrays, in and out."""

import array
import ctypes
import hashlib
import io
import mmap
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
import torch
from pybuffer import request
from support import TORCH_DTYPES, tensor_of

from torchbridge import view

WRITABLE, FORMAT, ND, STRIDES, C, F, ANY, INDIRECT = 0x1, 0x4, 0x8, 0x18, 0x38, 0x58, 0x98, 0x118


@pytest.mark.parametrize("flags", [0, ND, STRIDES, C, F, ANY, INDIRECT])
@pytest.mark.parametrize("extra", [0, FORMAT, WRITABLE])
@pytest.mark.parametrize("order", ["C", "F", "strided"])
def test_each_request_flag(order, flags, extra):
    t = {"C": torch.ones(2, 3), "F": torch.ones(3, 2).T, "strided": torch.ones(2, 6)[:, ::2]}[order]
    allowed = {"C": [0, ND, C, ANY], "F": [F, ANY], "strided": []}[order]
    v = view(t)
    if flags not in [*allowed, STRIDES, INDIRECT]:
        with pytest.raises(BufferError, match="contiguous"):
            request(v, flags | extra)
        return
    assert request(v, flags | extra) == (
        t.data_ptr(),
        24,
        b"f" if extra == FORMAT else None,
        (2, 3) if flags else None,
        v.byte_strides if flags >= STRIDES else None,
    )


def test_read_only_marks_every_host_export():
    v = view(torch.ones(2), readonly=True)
    assert memoryview(v).readonly
    assert v.__array_interface__["data"] == (v.ptr, True)
    assert not np.asarray(v).flags.writeable
    with pytest.raises(BufferError, match="read-only"):
        request(v, WRITABLE)
    with pytest.raises(ValueError, match="WRITEABLE"):
        v.numpy().flags.writeable = True


@pytest.mark.parametrize("dtype", TORCH_DTYPES, ids=str)
def test_asarray_gives_the_right_dtype(dtype):
    v = view(tensor_of(dtype, 2, 4)[:, 1::2])
    shared = np.asarray(v)
    assert (shared.dtype, shared.ctypes.data, shared.strides) == (v.dtype, v.ptr, v.byte_strides)
    assert not np.shares_memory(np.array(v), shared)
    if v.dtype.isbuiltin == 1:
        assert np.asarray(Interface(**v.__array_interface__)).dtype == v.dtype
        assert view(memoryview(v)).torch_dtype == dtype
    else:
        assert not hasattr(v, "__array_interface__")
        with pytest.raises(BufferError, match="no format"):
            memoryview(v)


@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_edge_shapes(shape):
    v = view(torch.ones(shape))
    by_interface = np.asarray(Interface(**v.__array_interface__))
    for exported in (memoryview(v), np.asarray(v), v.numpy(), by_interface, v.to_torch()):
        assert exported.shape == view(exported).shape == shape
    assert v.__array_interface__["data"][0] != 0
    assert v.__array_interface__["data"][0] == v.numpy().ctypes.data


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_hashing_and_files(dtype, tmp_path):
    t = tensor_of(dtype, 3, 4)
    raw = t.view(torch.uint8).numpy().tobytes()
    assert hashlib.sha256(view(t)).digest() == hashlib.sha256(raw).digest()
    with open(tmp_path / "data", "wb") as file:
        file.write(view(t))
    assert (tmp_path / "data").read_bytes() == raw
    assert io.BytesIO(bytes(len(raw))).readinto(view(t)) == len(raw)
    assert not t.any()
    with pytest.raises(BufferError, match="C-contiguous"):
        hashlib.sha256(view(t.T))


@pytest.mark.parametrize(
    ("source", "dtype", "shape", "strides", "readonly"),
    [
        (b"abcd", "uint8", (4,), (1,), True),
        (bytearray(3), "uint8", (3,), (1,), False),
        (memoryview(b"abcdef")[::-2], "uint8", (3,), (-2,), True),
        (array.array("l", [1, 2]), f"int{8 * ctypes.sizeof(ctypes.c_long)}", (2,), (1,), False),
        (array.array("q", [1, 2]), "int64", (2,), (1,), False),
        (((ctypes.c_int16 * 3) * 2)(), "int16", (2, 3), (3, 1), False),
        (ctypes.c_double(2), "float64", (), (), False),
        (mmap.mmap(-1, 8), "uint8", (8,), (1,), False),
        (np.float32(2), "float32", (), (), True),
        (np.ones((2, 3), np.longlong)[::-1], "int64", (2, 3), (-3, 1), False),
        (np.ones(2, np.longdouble), "longdouble", (2,), (1,), False),
        ((ctypes.c_longdouble * 2)(), "longdouble", (2,), (1,), False),
        (np.broadcast_to(1.0, (2, 3)), "float64", (2, 3), (0, 0), True),
        (np.ones(4, "f4,f4")["f1"], "float32", (4,), (2,), False),
        (np.ones(1, "u1,f4")["f1"], "float32", (1,), (1,), False),
    ],
    ids=lambda value: type(value).__name__,
)
def test_buffers_and_arrays_in(source, dtype, shape, strides, readonly):
    v = view(source)
    assert (v.dtype, v.shape, v.strides, v.readonly) == (dtype, shape, strides, readonly)
    assert v.ptr == request(source, STRIDES)[0] or isinstance(source, np.generic)
    assert v.numpy().tobytes() == memoryview(source).tobytes()


ML_TYPES = [kind for kind in vars(ml_dtypes).values() if isinstance(kind, type)]


@pytest.mark.parametrize("kind", [kind for kind in ML_TYPES if issubclass(kind, np.generic)])
def test_ml_dtypes_in(kind):
    source = np.zeros(6, kind)[::-2]
    v = view(source)
    assert (v.ptr, v.strides, v.dtype) == (source.ctypes.data, (-2,), source.dtype)
    assert v.torch_dtype == getattr(torch, kind.__name__, None)


def test_an_ml_dtypes_scalar_is_not_mistaken_for_bytes():
    v = view(ml_dtypes.bfloat16(1.5))
    assert (v.torch_dtype, v.shape, v.readonly, v.numpy()) == (torch.bfloat16, (), True, 1.5)


@pytest.mark.parametrize(
    "through", [lambda x: x, memoryview, lambda x: Interface(**x.__array_interface__)]
)
@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.ones(2, ">f4"), "big-endian"),
        (np.ones(3, "u1,f4")["f1"], "5 bytes, is not a whole number"),
        (np.ones(2, "u1,u1"), "one field"),
        (np.array([None]), "not a number type"),
        (np.array(["text"]), "not a number type"),
    ],
)
def test_arrays_that_cannot_be_described(source, message, through):
    with pytest.raises(BufferError, match=message):
        view(through(source))


def test_a_masked_array_would_lose_its_mask():
    with pytest.raises(BufferError, match="mask"):
        view(np.ma.array([1.0, 2.0], mask=[True, False]))


def test_buffers_that_would_mislead():
    class Pair(ctypes.Structure):
        _pack_ = 1
        _fields_ = [("x", ctypes.c_float), ("y", ctypes.c_float)]

    released = memoryview(b"ab")
    released.release()
    for source, message in ((Pair(), "not a number type"), (released, "released")):
        with pytest.raises(BufferError, match=message):
            view(source)


def test_a_viewed_buffer_cannot_be_resized():
    source = bytearray(4)
    with view(source), pytest.raises(BufferError):
        source.clear()
    source.clear()


def Interface(**fields):
    return SimpleNamespace(__array_interface__={"version": 3, "typestr": "<i2"} | fields)


def test_an_interface_with_a_pointer():
    source = np.arange(12, dtype="i2").reshape(3, 4)[::-1, 1::2]
    v = view(Interface(**source.__array_interface__))
    assert (v.ptr, v.strides, v.numpy().tolist()) == (source.ctypes.data, (-4, 2), source.tolist())


def test_an_interface_with_a_buffer():
    data = np.arange(4, dtype="i2").tobytes()
    v = view(Interface(shape=[2], data=data, offset=6, strides=(-4,)))
    assert (v.numpy().tolist(), v.readonly) == ([3, 1], True)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"data": b"abcd"}, "lacks the key 'shape'"),
        ({"shape": (3,), "data": b"abcd"}, "outside its data buffer"),
        ({"shape": (2,), "data": b"abcd", "strides": (-2,)}, "outside its data buffer"),
        ({"shape": (1,), "data": b"abcd", "offset": 9}, "outside its data buffer"),
        ({"shape": (1,), "data": (0, False)}, "null"),
        ({"shape": (1,), "data": (-8, False)}, "must be an address"),
        ({"shape": (1,), "data": b"ab", "strides": (2, 2)}, "1 dimensions and the strides have 2"),
        ({"shape": (1,), "data": b"ab", "mask": b"a"}, "mask"),
        ({"shape": (2**70,), "data": b"ab"}, "overflows"),
        ({"shape": (1,), "data": b"ab", "typestr": "nonsense"}, "nonsense"),
        ({"shape": (1,)}, "bytes-like"),
    ],
)
def test_bad_interfaces(fields, message):
    with pytest.raises(BufferError, match=message):
        view(Interface(**fields))
