"""The entries of table 1.1 that handle one array. test_c_signature.py has the others."""

import sys
import weakref

import numpy as np
import pytest
import torch
from capsules import Producer
from modes import in_every_mode
from support import TORCH_DTYPES, tensor_of
from table_1_1 import (
    BFLOAT16,
    CPU,
    CUDA,
    FLOAT32,
    FLOAT64,
    INT8,
    NULL,
    READONLY,
    UNCHECKED,
    WRITES,
    table,
    take,
)

from torchbridge import Signature, Spec, to_torch, view

pytestmark = pytest.mark.usefixtures("quiet")
HOST = CPU, 0
each_kind = pytest.mark.parametrize(
    "convert", [lambda t: t, torch.Tensor.numpy, view], ids=["tensor", "numpy", "view"]
)


@each_kind
@pytest.mark.parametrize("flags", [0, READONLY, WRITES, UNCHECKED, WRITES | UNCHECKED])
def test_take_agrees_with_borrow(convert, flags, probe):
    array = convert(torch.ones(4, 6)[1:, ::2])
    taken = take(array, dtype=FLOAT32, ndim=2, device_type=CPU, align=4, flags=flags)
    assert taken.array == take(array, flags=flags).array == probe.describe(array, flags)
    assert (taken.array["shape"], taken.array["strides"]) == ((3, 3), (6, 2))


@pytest.mark.parametrize(
    ("array", "demand", "spec"),
    [
        (torch.ones(2), {"dtype": BFLOAT16}, Spec("bfloat16")),
        (tensor_of(torch.uint4, 2), {"dtype": INT8}, Spec("int8")),
        (np.ones(2), {"device_type": CUDA}, Spec(device="cuda")),
        (Producer(device_type=CUDA), {"device_type": CPU}, Spec(device="cpu")),
        (torch.ones(9)[1:], {"align": 16}, Spec(align=16)),
        (b"ab", {"flags": WRITES}, Spec(writes=True)),
        (torch.ones(1).expand(2), {"flags": WRITES}, Spec(writes=True)),
        (torch.ones(1).expand(2), {"flags": WRITES | UNCHECKED}, Spec(writes=True)),
    ],
)
def test_take_refuses_in_the_words_of_a_signature(array, demand, spec):
    with pytest.raises(ValueError, match="^x: expected") as expected:
        Signature(x=spec).bind(array)
    for name in ("x", None):
        with pytest.raises(ValueError) as refusal:
            take(array, name, **demand)
        assert str(refusal.value) == str(expected.value)[0 if name else len("x: ") :]


@pytest.mark.parametrize(
    ("array", "demand", "error", "message"),
    [
        (torch.ones(2), {"ndim": 0}, ValueError, r"x: expected rank 0, got rank 1, shape \(2,\)"),
        (torch.ones(2), {"dtype": 77}, ValueError, "0x4d names no dtype"),
        (torch.ones(2), {"device_type": 77}, ValueError, "device type 77"),
        (torch.ones(2), {"device_type": -1}, ValueError, "device type -1"),
        (torch.ones(2), {"align": 12}, ValueError, "x: align must be a power of two"),
        (torch.ones(2), {"flags": 8}, ValueError, "unknown flags 0x8"),
        (torch.ones(2), {"flags": READONLY | WRITES}, ValueError, "read-only"),
        (torch.tensor([1j]).conj(), {}, BufferError, "resolve_conj"),
        (torch.eye(2).to_sparse(), {}, BufferError, "to_dense"),
        (None, {}, TypeError, "not an array"),
        (NULL, {}, ValueError, "object"),
    ],
)
def test_take_refuses(array, demand, error, message):
    with pytest.raises(error, match=message):
        take(array, **demand)


@pytest.mark.parametrize(("memory", "demanded"), [(3, CPU), (11, CPU), (13, CUDA)])
def test_take_admits_pinned_and_managed_memory(memory, demanded):
    assert take(Producer(device_type=memory), device_type=demanded).array["device"] == (memory, 0)


@pytest.mark.parametrize("convert", [lambda t: t, view], ids=["tensor", "view"])
def test_only_commit_marks_a_tensor(convert):
    t = torch.ones(3)
    assert take(convert(t)).pending is None
    taken = take(convert(t), flags=WRITES)
    with pytest.raises(ValueError, match="float64"):
        take(convert(t), dtype=FLOAT64, flags=WRITES)
    assert t._version == 0
    table().commit(taken.pending, WRITES)
    assert t._version == 1


def test_a_write_to_numpy_leaves_nothing_to_commit():
    assert take(np.ones(2), flags=WRITES).pending is None
    assert table().commit(None, WRITES) is None


def test_commit_refuses_what_take_did_not_give():
    t, released = torch.ones(2), view(np.ones(2))
    released.release()
    with pytest.raises(TypeError, match="what take left pending, got list"):
        table().commit([], WRITES)
    with pytest.raises(BufferError, match="released"):
        table().commit(released, WRITES)
    with pytest.raises(ValueError, match="unknown flags 0x8"):
        table().commit(take(t, flags=WRITES).pending, 8)
    assert t._version == 0


@pytest.mark.parametrize("flags", [0, READONLY, UNCHECKED])
def test_the_owner_keeps_the_memory_until_any_thread_drops_it(flags, probe):
    producer = Producer()
    t = to_torch(producer)
    job = table().dropper(take(t, flags=flags).owner)
    t.data = torch.zeros(9)
    del t
    assert producer.deleted == 0
    probe.on_thread(*job)
    assert producer.deleted == 1
    probe.on_thread(*table().dropper(NULL))


@each_kind
def test_take_and_commit_keep_no_reference(convert):
    array = convert(torch.ones(3))
    before = sys.getrefcount(array)
    table().commit(take(array, flags=WRITES).pending, WRITES)
    with pytest.raises(ValueError, match="rank 2"):
        take(array, ndim=2, flags=WRITES)
    assert sys.getrefcount(array) == before


def test_a_refused_producer_is_deleted_once():
    producer = Producer()
    with pytest.raises(ValueError, match="rank 5"):
        take(producer, ndim=5)
    assert producer.deleted == 1


@in_every_mode
@pytest.mark.parametrize("shape", [(), (0,), (2, 3), (1,) * 64])
def test_allocate_array_describes_its_tensor(shape, mode, probe):
    with mode():
        t, array = table().allocate_array(BFLOAT16, HOST, shape)
    assert (t.dtype, t.shape, t.is_contiguous()) == (torch.bfloat16, shape, True)
    assert array == probe.describe(t, 0)
    alive = weakref.ref(t)
    del t
    assert alive() is None


@pytest.mark.parametrize(
    ("dtype", "device", "shape", "error", "message"),
    [
        (0, HOST, (1,), ValueError, "names no dtype"),
        (INT8, (77, 0), (1,), ValueError, "device type 77"),
        (INT8, (CUDA, 99), (1,), BufferError, "no device cuda:99"),
        (INT8, HOST, (-1,), ValueError, "negative size"),
        (INT8, HOST, (2**40, 2**40), ValueError, "overflow"),
        (INT8, HOST, (1,) * 65, ValueError, "64 dimensions"),
    ],
)
def test_allocate_array_refuses(dtype, device, shape, error, message):
    with pytest.raises(error, match=message):
        table().allocate_array(dtype, device, shape)


def test_the_host_needs_no_guard():
    assert table().on_device(HOST, lambda: "ran") == (False, "ran")
    for device, message in [((77, 0), "device type 77"), ((CUDA, -2), "-2")]:
        with pytest.raises(ValueError, match=message):
            table().on_device(device, lambda: None)


@pytest.mark.parametrize("dtype", TORCH_DTYPES, ids=str)
def test_a_dtypes_name_and_its_dltensor(dtype):
    t = tensor_of(dtype, 4, 6)[1:, ::2]
    code = take(t).array["dtype"]
    if not code:
        with pytest.raises(BufferError, match="DLPack has no name"):
            table().as_dltensor(t)
        return
    assert getattr(torch, table().dtype_name(code)) == dtype
    parts = code & 255, code >> 8 & 255, code >> 16
    assert table().as_dltensor(t) == (t.data_ptr(), HOST, parts, (3, 3), (6, 2), 0)


@pytest.mark.parametrize("code", [0, 77, FLOAT32 + (1 << 16), 2**32 - 1])
def test_what_names_no_dtype(code):
    assert table().dtype_name(code) is None


def test_a_dltensor_of_a_scalar_a_reversed_array_and_an_absent_one():
    backwards = np.ones(3)[::-1]
    assert table().as_dltensor(torch.tensor(1.0))[3:] == ((), (), 0)
    assert table().as_dltensor(backwards)[::4] == (backwards.ctypes.data, (-1,))
    with pytest.raises(ValueError, match="absent"):
        table().as_dltensor(NULL)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        *(
            (mistake, f"{mistake.split()[1]} .*null")
            for mistake in (
                *("take demand", "take out", "take pending", "enter_device guard"),
                *("allocate_array out", "as_dltensor array", "as_dltensor out"),
                *("declare specs", "declare conditions", "bound_dimension out"),
                *("bind objects", "bind arrays", "bind place"),
                *("declare_parameters parameters", "bound_items out", "set_dimension name"),
            )
        ),
        ("allocate_array shape", "shape"),
        ("allocate_array ndim", "-1"),
        ("declare spec_count", "count of specs is negative"),
        ("declare condition_count", "count of conditions is negative"),
        ("declare encoding", "utf-8"),
        ("declare_parameters kind", "x: 7 is not a kind of parameter"),
        ("declare_parameters scalar", "k: a scalar has only a name"),
        ("bound_items first", "-1, is negative"),
        ("bind count", "count of objects is negative"),
    ],
)
def test_null_pointers_and_negative_counts(mistake, message):
    signature, t = Signature(x=Spec(shape=("N",))), torch.ones(2)
    with pytest.raises(ValueError, match=message):
        table().misuse(mistake, signature, t, signature.bind(t))
