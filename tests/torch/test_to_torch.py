import ctypes
import sys
import weakref

import ml_dtypes
import numpy as np
import pytest
import torch
from capsules import Producer
from modes import as_subclass, for_every_subclass, in_every_mode
from support import TORCH_DTYPES, bytes_through, tensor_of

from torchbridge import from_blob, to_torch, view

pytestmark = [pytest.mark.usefixtures("quiet"), pytest.mark.filterwarnings("ignore:.*experimental")]


@in_every_mode
@pytest.mark.parametrize("dtype", TORCH_DTYPES, ids=str)
def test_every_dtype_comes_back(dtype, mode):
    source = tensor_of(dtype, 3, 4)[1:, ::2]
    with mode():
        t = view(source).to_torch()
    assert (type(t), t.dtype, t.stride()) == (torch.Tensor, dtype, (4, 2))
    assert t.data_ptr() == source.data_ptr()
    copied = view(to_torch(source, copy=True))
    assert (copied.torch_dtype, copied.strides) == (dtype, (2, 1))
    assert bytes_through(copied) == bytes_through(view(source))


def test_the_memory_goes_with_the_last_tensor():
    source = np.arange(6.0)
    alive, t = weakref.ref(source), to_torch(source)
    part = t[2:]
    del source, t
    part[0] = 9
    assert alive()[2] == 9
    del part
    assert alive() is None


@pytest.mark.parametrize("header", [{}, {"shape": (0, 3), "data": None}, {"shape": ()}])
def test_a_capsules_deleter_runs_once(header):
    producer = Producer(**header)
    t = to_torch(producer)
    assert (t.shape, producer.deleted) == (header.get("shape", (4,)), 0)
    del t
    assert producer.deleted == 1


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.arange(4.0)[::-1], "negative stride"),
        (np.arange(24).reshape(2, 3, 4)[::-1, :, ::-2].astype("c16")[:, ::-1], "negative stride"),
        (np.arange(4).astype(ml_dtypes.bfloat16)[::-1], "negative stride"),
        (read_only(np.arange(4.0)), "read-only"),
        (np.broadcast_to(np.float32(3), (2, 2)), "read-only"),
        (b"abcd", "read-only"),
        (np.arange(17, dtype="u1")[1:].view("i8"), "misaligned"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_torch_cannot_share_it_copies_only_when_asked(source, message):
    for copy in (None, False):
        with pytest.raises(BufferError, match=f"{message}.*copy=True"):
            to_torch(source, copy=copy)
    copied = view(to_torch(source, copy=np.True_))
    assert copied.ptr != view(source).ptr
    assert (copied.shape, bytes_through(copied)) == (
        view(source).shape,
        bytes_through(view(source)),
    )


def test_a_negative_stride_that_is_never_taken():
    assert to_torch(np.arange(4.0).reshape(1, 4)[::-1]).tolist() == [[0, 1, 2, 3]]
    assert to_torch(np.ones((0, 4))[:, ::-1]).shape == (0, 4)


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ({"code": 7, "bits": 8}, "torch has no float8_e3m4"),
        ({"device_type": 2, "device_id": 99}, "no device cuda:99"),
        ({"device_type": 10, "device_id": 99}, "no device"),
        ({"device_type": 14, "device_id": 99}, "no device xpu:99"),
        ({"device_type": 12}, "no device"),
    ],
)
@pytest.mark.parametrize("copy", [None, True])
def test_what_torch_lacks(header, message, copy):
    producer = Producer(**header)
    with pytest.raises(BufferError, match=message):
        to_torch(producer, stream=-1, copy=copy)
    assert producer.deleted == 1


def test_a_tensor_gives_a_detached_alias():
    parameter = torch.nn.Parameter(torch.ones(2))
    with torch.device("cpu"):
        alias = to_torch(parameter).add_(1)
    assert (alias.requires_grad, parameter._version) == (False, 1)
    parameter.untyped_storage().resize_(4096)
    assert alias.data_ptr() == parameter.data_ptr()


@in_every_mode
@for_every_subclass
def test_a_subclass_gives_a_plain_tensor_on_its_memory(subclass, mode):
    plain = torch.ones(3)
    t = as_subclass(plain, subclass)
    with mode():
        alias = to_torch(t)
    assert (type(alias), alias.data_ptr()) == (torch.Tensor, plain.data_ptr())


memory = np.arange(12, dtype=np.float32)
ADDRESS = memory.ctypes.data


def test_from_blob_keeps_the_owner_until_after_the_deleter():
    owner, calls = np.ones(1), []
    alive = weakref.ref(owner)
    t = from_blob(
        ADDRESS,
        (2, 3),
        strides=(1, 4),
        dtype=torch.float32,
        owner=owner,
        deleter=lambda ptr: calls.append((ptr, alive() is not None)),
    )
    assert t.tolist() == [[0, 4, 8], [1, 5, 9]]
    row = t[1]
    del t, owner
    assert not calls
    del row
    assert (calls, alive()) == ([(ADDRESS, True)], None)


@pytest.mark.parametrize(
    "typed",
    [
        {"ptr": np.uint64(ADDRESS)},
        {"ptr": ctypes.c_void_p(ADDRESS)},
        *({"shape": shape} for shape in ([6], 6, np.int32(6), np.array([6]), torch.Size([6]))),
        *(
            {"dtype": dtype}
            for dtype in ("float32", "torch.float", "<f4", np.float32, memory.dtype)
        ),
        *({"device": device} for device in ("cpu:0", torch.device("cpu"))),
        {"strides": [np.int64(1)]},
    ],
    ids=lambda case: str(case).replace(str(ADDRESS), "ADDRESS").replace(str(ADDRESS + 2), "odd"),
)
def test_from_blob_takes_arguments_as_typed(typed):
    given = {"ptr": ADDRESS, "shape": (6,), "dtype": torch.float32} | typed
    t = from_blob(given.pop("ptr"), given.pop("shape"), **given)
    assert (t.data_ptr(), t.dtype, t.tolist()) == (ADDRESS, torch.float32, [*range(6)])


def test_from_blob_of_nothing():
    freed = []
    t = from_blob(0, (0, 3), dtype="bits8", deleter=freed.append)
    assert (t.shape, freed) == ((0, 3), [])
    del t
    assert freed == [0]


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"shape": (-1,)}, "negative size"),
        ({"shape": (2**40, 2**40)}, "overflow"),
        ({"shape": (0, 2**62, 2**62)}, "overflow"),
        ({"shape": (2**64,)}, "overflow"),
        ({"shape": range(1, 10**15)}, "more than 64 dimensions"),
        ({"shape": "3"}, "must be an integer"),
        ({"shape": None}, "must be an integer"),
        ({"strides": (-1,)}, "negative stride"),
        ({"strides": (2**62,)}, "overflow"),
        ({"strides": (1, 1)}, "the strides have 2"),
        ({"ptr": 0}, "null"),
        ({"ptr": ADDRESS + 2}, "misaligned"),
        ({"ptr": -4}, "must be an address"),
        ({"ptr": 2**64 - 4}, "outside the address space"),
        ({"ptr": 4.0}, "must be an integer"),
        ({"dtype": "float33"}, "not a supported dtype"),
        ({"dtype": None}, "not a supported dtype"),
        ({"dtype": torch.qint8}, "not a supported dtype"),
        ({"dtype": ">f4"}, "not a supported dtype"),
        pytest.param(
            {"dtype": "longdouble"},
            "torch has no longdouble",
            marks=pytest.mark.skipif(np.longdouble().itemsize == 8, reason="it is float64 here"),
        ),
        ({"device": "gpu"}, "not a device"),
        ({"device": "meta"}, "no address"),
        ({"device": "mps"}, "no address"),
        ({"device": "cuda:99"}, "no device"),
        ({"device": "cuda:256"}, "device"),
        ({"deleter": 3}, "callable"),
    ],
    ids=lambda case: str(case).replace(str(ADDRESS), "ADDRESS").replace(str(ADDRESS + 2), "odd"),
)
def test_from_blob_refuses_and_leaves_the_memory_with_the_caller(wrong, message):
    freed, owner = [], object()
    given = {"ptr": ADDRESS, "shape": (3,), "dtype": "float32", "deleter": freed.append} | wrong
    before = sys.getrefcount(owner)
    with pytest.raises(ValueError, match=message):
        from_blob(given.pop("ptr"), given.pop("shape"), owner=owner, **given)
    assert (freed, sys.getrefcount(owner)) == ([], before)


def test_a_deleter_that_raises_is_reported_and_spares_the_pending_exception(monkeypatch):
    reported = []
    monkeypatch.setattr(sys, "unraisablehook", lambda event: reported.append(event.exc_type))
    with pytest.raises(KeyError):
        (from_blob(ADDRESS, 3, dtype="float32", deleter=lambda _: 1 / 0), {}["missing"])
    assert reported == [ZeroDivisionError]
