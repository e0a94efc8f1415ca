import ctypes

import numpy as np
import pytest
import torch
from capsules import (
    Producer,
    SetError,
    Tensor,
    Versioned,
    axes_of,
    delete,
    header_of,
    int64s,
    name_of,
    table_of,
)
from support import TORCH_DTYPES, tensor_of

from torchbridge import StridedView, view

SPELLINGS = {
    "bool": (6, 8, 1),
    "bfloat16": (4, 16, 1),
    "float8_e4m3fn": (10, 8, 1),
    "float8_e4m3fnuz": (11, 8, 1),
    "float8_e5m2": (12, 8, 1),
    "float8_e5m2fnuz": (13, 8, 1),
    "float8_e8m0fnu": (14, 8, 1),
    "float4_e2m1fn_x2": (17, 4, 2),
    **{f"int{bits}": (0, bits, 1) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (1, bits, 1) for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (2, bits, 1) for bits in (16, 32, 64)},
    **{f"complex{bits}": (5, bits, 1) for bits in (32, 64, 128)},
}


def exported(v, **options):
    return header_of(v.__dlpack__(max_version=(1, 3), **options))


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("dtype", TORCH_DTYPES, ids=str)
@pytest.mark.parametrize("copy", [None, True])
def test_a_dtype_is_spelled_right_or_refused(dtype, copy):
    t, name = tensor_of(dtype, 6)[1::2], str(dtype).removeprefix("torch.")
    if name not in SPELLINGS:
        with pytest.raises(BufferError, match=f"no dtype for {name}"):
            exported(view(t), copy=copy)
        return
    header = exported(view(t), copy=copy)
    assert (header.tensor.code, header.tensor.bits, header.tensor.lanes) == SPELLINGS[name]
    back = torch.from_dlpack(header.capsule)
    assert back.dtype == dtype
    assert view(back).numpy().tobytes() == view(t).numpy().tobytes()


@pytest.mark.parametrize(
    ("max_version", "versioned"),
    [(None, False), ((0, 8), False), ((1, 0), True), ([np.int64(1), 9], True), ((2, 0), True)],
)
def test_the_header(max_version, versioned):
    t = torch.ones(4, 9, dtype=torch.bfloat16)[1:, 1::2]
    capsule = view(t).__dlpack__(max_version=max_version)
    assert name_of(capsule) == (b"dltensor_versioned" if versioned else b"dltensor")
    header = header_of(capsule)
    tensor = header.tensor
    assert (tensor.data, tensor.byte_offset, axes_of(tensor)) == (t.data_ptr(), 0, ((3, 4), (9, 2)))
    assert (tensor.device_type, tensor.device_id) == view(t).__dlpack_device__() == (1, 0)
    if versioned:
        assert (header.major, header.minor, header.flags) == (1, 3, 0)


@pytest.mark.parametrize("shape", [(), (0, 3), (1,) * 12])
@pytest.mark.parametrize("copy", [None, True])
def test_edge_shapes(shape, copy):
    v = view(torch.ones(shape))
    assert np.from_dlpack(v, copy=copy).shape == torch.from_dlpack(v, copy=copy).shape == shape
    header = exported(view(np.ones(shape)), copy=copy)
    assert (header.tensor.data is None) == (0 in shape)


def test_read_only():
    v = view(torch.ones(3), readonly=True)
    assert exported(v).flags == 1
    assert not np.from_dlpack(v).flags.writeable
    with pytest.raises(BufferError, match="legacy"):
        v.__dlpack__()
    assert name_of(v.__dlpack__(copy=True)) == b"dltensor"


def test_a_copy_is_flagged_writable_and_its_own():
    source = np.arange(12.0).reshape(3, 4)[::-1, ::2]
    v = view(source, readonly=True)
    assert (exported(v, copy=True).flags, exported(v, copy=False).flags) == (2, 1)
    copied = np.from_dlpack(v, copy=True)
    assert np.array_equal(copied, source)
    assert not np.shares_memory(copied, source)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"stream": 5000}, ValueError, "no stream for CPU"),
        ({"stream": "x"}, ValueError, "stream must be"),
        ({"dl_device": (2, 0)}, BufferError, "cannot be exported to"),
        ({"dl_device": "cpu"}, ValueError, "dl_device must be a pair"),
        ({"max_version": 1}, ValueError, "max_version must be a pair"),
        ({"max_version": (1, 2**70)}, ValueError, "max_version must be a pair"),
        ({"copy": "never"}, ValueError, "copy must be"),
        ({"colour": 1}, TypeError, "unexpected keyword"),
    ],
)
def test_bad_requests(options, error, message):
    with pytest.raises(error, match=message):
        view(torch.ones(2)).__dlpack__(**options)


def test_requests_that_change_nothing():
    v = view(torch.ones(2))
    header = exported(v, stream=-1, dl_device=(1, 0), copy=False)
    assert (header.tensor.data, header.flags) == (v.ptr, 0)


def test_an_unused_capsule_frees_its_memory():
    producer = Producer()
    capsule = view(producer).__dlpack__()
    assert producer.deleted == 0
    del capsule
    assert producer.deleted == 1


def test_the_table_exports():
    producer = Producer((2, 3), (1, 2))
    v = view(producer)
    table = table_of(v)
    assert (table.major, table.minor, table.previous, table.stream(1, 0)) == (1, 3, None, None)
    owned = table.own(v)
    for tensor in (table.borrow(v), owned.tensor):
        assert (tensor.data, axes_of(tensor)) == (producer.address, ((2, 3), (1, 2)))
    del v
    assert producer.deleted == 0
    delete(owned)
    assert producer.deleted == 1


def test_the_table_refuses():
    readonly = view(b"ab")
    table = table_of(readonly)
    owned = table.own(readonly)
    assert owned.flags == 1
    delete(owned)
    with pytest.raises(BufferError, match="read-only"):
        table.borrow(readonly)
    readonly.release()
    for slot in (table.own, table.borrow):
        with pytest.raises(TypeError, match="expected a StridedView"):
            slot(np.ones(2))
        with pytest.raises(BufferError, match="released"):
            slot(readonly)


def test_the_table_imports():
    producer = Producer(flags=1)
    v = table_of(view(b"")).adopt(producer.header())
    assert (type(v), v.ptr, v.readonly) == (StridedView, producer.address, True)
    assert producer.deleted == 0
    del v
    assert producer.deleted == 1


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"shape": (1,) * 65}, "64 dimensions"),
        ({"shape": (-1,)}, "negative size"),
        ({"major": 2}, "major version 2"),
        ({"code": 99}, "code 99"),
        ({"code": 17, "bits": 4, "lanes": 2, "flags": 4}, "padded"),
        ({"data": None}, "null"),
        ({"device_type": 8}, "not an address"),
    ],
)
def test_a_header_that_the_table_refuses_is_still_the_callers(fields, message):
    producer = Producer(**fields)
    header = producer.header()
    with pytest.raises(BufferError, match=message):
        table_of(view(b"")).adopt(header)
    assert producer.deleted == 0
    delete(header)


@pytest.mark.parametrize("shape", [(2, 3), (2, -3)])
def test_the_table_allocates(shape):
    errors, out = [], ctypes.c_void_p()
    prototype = Tensor(None, 1, 0, 2, 4, 16, 1, int64s(shape))
    set_error = SetError(lambda context, kind, message: errors.append((context, kind, message)))
    status = table_of(view(b"")).allocate(prototype, out, 42, set_error)
    if min(shape) < 0:
        assert (status, errors) == (-1, [(42, b"ValueError", b"axis 1 has a negative size, -3")])
        return
    header = Versioned.from_address(out.value)
    assert (status, errors, header.tensor.code) == (0, [], 4)
    assert axes_of(header.tensor) == ((2, 3), (3, 1))
    ctypes.memset(header.tensor.data, 0, 12)
    delete(header)
