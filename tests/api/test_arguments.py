"""Nothing is guessed: not a flag's truth, not a set's order, not a dtype's width."""

import itertools
import re
import traceback
import warnings

import numpy as np
import pytest
import torch
from capsules import Producer
from sources import interface
from support import run_quietly
from torch.utils._python_dispatch import TorchDispatchMode

from torchbridge import Signature, Spec, from_blob, to_torch, view

memory = np.zeros(64, np.complex128)
ADDRESS = memory.ctypes.data


def with_fields(**fields):
    return view(interface(memory.__array_interface__ | fields))


# Each gives whether the flag took effect.
FLAGS = {
    "readonly": lambda flag: view(torch.ones(2), readonly=flag).readonly,
    "copy of to_torch": lambda flag: to_torch(memory, copy=flag).data_ptr() != ADDRESS,
    "copy of __dlpack__": lambda flag: view(view(memory).__dlpack__(copy=flag)).ptr != ADDRESS,
    "copy of __array__": lambda flag: view(memory).__array__(copy=flag).ctypes.data != ADDRESS,
    "contiguous": lambda flag: Spec(contiguous=flag) == Spec(contiguous=True),
    "writes": lambda flag: Spec(writes=flag).writes,
    "optional": lambda flag: Spec(optional=flag).optional,
}
BOOLS = [False, True, 0, 1, np.False_, np.True_, np.int64(0), np.uint8(1), None]
NOT_BOOLS = [-1, 2, 0.5, float("nan"), "no", "False", "", b"", (0, 2, 3, 1), [], [False], object()]
NOT_BOOLS += [np.ones(2, bool), torch.ones(2), torch.float32]


@pytest.mark.parametrize("flag", FLAGS)
def test_a_flag_takes_a_bool(flag):
    assert [FLAGS[flag](value) for value in BOOLS] == [bool(value) for value in BOOLS]


@pytest.mark.parametrize("value", NOT_BOOLS, ids=lambda value: type(value).__name__)
@pytest.mark.parametrize("flag", FLAGS)
def test_a_flag_takes_nothing_else(flag, value):
    with pytest.raises(ValueError, match=f"{flag.split()[0]}.*True"):
        FLAGS[flag](value)


def test_an_interfaces_read_only_flag_is_a_bool():
    assert [with_fields(data=(ADDRESS, flag)).readonly for flag in BOOLS] == [*map(bool, BOOLS)]
    for value in ("no", "", -1):
        with pytest.raises(BufferError, match="__array_interface__"):
            with_fields(data=(ADDRESS, value))


def device_reported_as(device):
    return view(type("Odd", (Producer,), {"__dlpack_device__": lambda _: device})())


# The call, a good value for it, and its error for a bad one.
ORDERED = {
    "Spec": (lambda x: Spec(shape=x), (2, 1), ValueError),
    "Spec's names": (lambda x: Spec(shape=x), ("M", "K"), ValueError),
    "from_blob's shape": (lambda x: from_blob(ADDRESS, x, dtype="uint8"), (2, 1), ValueError),
    "from_blob's strides": (
        lambda x: from_blob(ADDRESS, (2, 2), strides=x, dtype="uint8"),
        (2, 1),
        ValueError,
    ),
    "view's shape": (lambda x: view(memory).view(shape=x), (32, 2), ValueError),
    "view's strides": (lambda x: view(memory).view(shape=(2, 2), strides=x), (2, 1), ValueError),
    "max_version": (lambda x: view(memory).__dlpack__(max_version=x), (1, 0), ValueError),
    "dl_device": (lambda x: view(memory).__dlpack__(dl_device=x), (1, 0), ValueError),
    "an interface's shape": (lambda x: with_fields(shape=x), (2, 1), BufferError),
    "an interface's strides": (
        lambda x: with_fields(shape=(2, 2), strides=x),
        (32, 16),
        BufferError,
    ),
    "a producer's device": (device_reported_as, (1, 0), BufferError),
}


@pytest.mark.parametrize("unordered", [set, frozenset, dict.fromkeys])
@pytest.mark.parametrize("place", ORDERED)
def test_no_order_is_taken_from_a_set_or_a_dict(place, unordered):
    call, values, error = ORDERED[place]
    with pytest.raises(error, match="tuple|pair|device type and id"):
        call(unordered(values))
    for ordered in (tuple, list):
        call(ordered(values))


@pytest.mark.parametrize("make", [iter, np.array, torch.tensor, torch.Size, bytes])
def test_any_ordered_shape_is_taken(make):
    assert from_blob(ADDRESS, make([3, 2]), dtype="uint8").shape == (3, 2)
    assert Spec(shape=make([3, 2])).shape == (3, 2)


def test_dtypes_need_no_order():
    signature = Signature(x=Spec({"float32", torch.int8}))
    assert signature.bind(torch.ones(2)).ptrs != signature.bind(np.ones(2, np.int8)).ptrs


class NoSplitting(TorchDispatchMode):
    """Iterating over a tensor first makes a tensor of every row, which takes minutes."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.overloadpacket is torch.ops.aten.unbind:
            pytest.fail("the tensor was split into its rows")
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    "call",
    [
        Spec,
        lambda t: Spec([t]),
        lambda t: Spec(shape=t),
        lambda t: Spec(align=t),
        lambda t: Spec(device=t),
        lambda t: Signature(x=t),
        lambda t: from_blob(ADDRESS, t, dtype="uint8"),
        lambda t: from_blob(ADDRESS, 1, strides=t, dtype="uint8"),
        lambda t: from_blob(ADDRESS, 1, dtype=t),
        lambda t: view(memory).view(shape=t),
        lambda t: view(memory).__dlpack__(max_version=t),
    ],
)
def test_a_large_tensor_in_the_wrong_place_is_refused_unread(call):
    large = torch.ones(1, dtype=torch.int64).expand(10**7)
    with NoSplitting(), pytest.raises(ValueError):
        call(large)


@pytest.mark.parametrize(
    ("call", "item"),
    [
        (Spec, "float32"),
        (lambda x: Spec(shape=x), 1),
        (lambda x: view(memory).view(shape=x), 1),
        (lambda x: view(memory).__dlpack__(max_version=x), 1),
    ],
)
def test_an_endless_iterator_is_refused(call, item):
    def endless():
        yield from itertools.repeat(item, 10**5)
        pytest.fail("the iterator was read without limit")

    items = endless()
    with pytest.raises(ValueError):
        call(items)
    assert next(items) == item


def test_a_signature_with_very_many_axis_names():
    # This takes a second or two. To compare every pair of names would take a quarter of an hour.
    program = """
        import faulthandler, numpy as np
        from torchbridge import Signature, Spec
        specs = {f"x{i}": Spec(shape=[f"N{i}_{j}" for j in range(24)]) for i in range(10_000)}
        faulthandler.dump_traceback_later(120, exit=True)
        print(len(Signature(**specs).bind(*[np.ones([1] * 24)] * len(specs)).dims))
    """
    assert run_quietly(program) == "240000\n"


DTYPE_PLACES = {
    "Spec": lambda dtype: Spec(dtype) == Spec(np.dtype(dtype)),
    "Spec's list": lambda dtype: Spec(["bool", dtype]) == Spec(["bool", np.dtype(dtype)]),
    "view": lambda dtype: view(memory).view(dtype=dtype).dtype == np.dtype(dtype),
    "from_blob": lambda dtype: view(from_blob(ADDRESS, 1, dtype=dtype)).dtype == np.dtype(dtype),
}
KINDS = {"u": "uint", "i": "int", "f": "float", "c": "complex"}
# NumPy's number counts bytes, and a kernel author's counts bits.
AMBIGUOUS = ["u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f4", "f8", "c8"]
LONG = ["f16", "c32"] if np.dtype(np.longdouble).itemsize == 16 else []


@pytest.mark.parametrize(
    ("place", "name"),
    [*itertools.product(DTYPE_PLACES, AMBIGUOUS), *itertools.product(["Spec", "view"], LONG)],
)
def test_an_ambiguous_dtype_is_refused_with_both_meanings(place, name):
    with pytest.raises(ValueError, match="write the full name") as caught:
        DTYPE_PLACES[place](name)
    message = str(caught.value)
    assert re.search(rf"\b({np.dtype(name).name}|{np.dtype(name).type.__name__})\b", message)
    assert re.search(rf"\b({KINDS[name[0]]}{name[1:]}(?!\d)|{name[1:]}[- ]bit)", message)


@pytest.mark.parametrize("dtype", ["uint8", "uint64", "<f8", "=i4", "|u1", "d", np.dtype("u8")])
@pytest.mark.parametrize("place", DTYPE_PLACES)
def test_a_plain_dtype_does_not_warn(place, dtype):
    with warnings.catch_warnings(action="error"):
        assert DTYPE_PLACES[place](dtype)


def test_a_typestr_is_not_ambiguous():
    assert Spec("<u8").dtype == ("uint64",)
    assert with_fields(typestr="u8").dtype == np.uint64  # The protocol counts bytes.


@pytest.mark.parametrize("name", ["u16", "i32", "i64", "f32", "f64", "c64", "bf16"])
def test_a_name_that_numpy_lacks_is_not_guessed(name):
    with pytest.raises(ValueError, match="dtype"):
        Spec(name)


class Particular(ValueError):
    def __init__(self, code, detail):
        super().__init__(f"{code}: {detail}")


@pytest.mark.parametrize("decorated", [False, True])
@pytest.mark.parametrize(
    "make", [BufferError, TypeError, ValueError, KeyError, lambda text: Particular(7, text)]
)
@pytest.mark.parametrize("member", ["__dlpack__", "__dlpack_device__", "__array_interface__"])
def test_a_producers_exception_keeps_its_traceback_and_cause(member, make, decorated):
    def deep_in_the_producer(*_, **__):
        raise make("its own reason") from OSError("the root " + "cause")

    if member == "__array_interface__":
        source = type("Failing", (), {member: property(deep_in_the_producer)})()
    else:
        source = type("Failing", (Producer,), {member: deep_in_the_producer})()
    signature = Signature(x=Spec())
    with pytest.raises(type(make("")), match="its own reason") as caught:
        (signature(lambda x: None) if decorated else signature.bind)(source)
    printed = "".join(traceback.format_exception(caught.value))
    assert "in deep_in_the_producer" in printed
    assert "OSError: the root cause\n\nThe above exception was the direct cause" in printed
