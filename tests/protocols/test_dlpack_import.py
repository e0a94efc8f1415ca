import math

import numpy as np
import pytest
from capsules import Producer, name_of, new_capsule, with_table
from hypothesis import given
from hypothesis import strategies as st

from torchbridge import to_torch, view

pytestmark = pytest.mark.usefixtures("quiet")


@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize("bare", [False, True])
def test_offset_and_null_strides(legacy, bare):
    producer = Producer((2, 3), byte_offset=8, legacy=legacy)
    with view(producer.capsule() if bare else producer) as v:
        assert (v.ptr, v.strides, v.readonly) == (producer.address + 8, (3, 1), False)
        assert v.numpy().tolist() == [[2, 3, 4], [5, 6, 7]]
        assert producer.deleted == 0
    assert producer.deleted == 1


def test_a_capsule_is_consumed_once():
    capsule = np.ones(2).__dlpack__()
    view(capsule)
    assert name_of(capsule) == b"used_dltensor"
    with pytest.raises(BufferError, match="already consumed"):
        view(capsule)
    with pytest.raises(TypeError, match="not an array"):
        view(new_capsule(8, b"other", None))


def test_the_request_is_versioned_and_forbids_a_copy():
    producer = Producer(flags=1)
    assert view(producer).readonly
    assert producer.requests == [{"max_version": (1, 3), "copy": False}]


def test_older_producers():
    class NoCopy(Producer):
        def __dlpack__(self, stream=None, max_version=None):
            assert max_version == (1, 3)
            return self.capsule()

    class NoVersion(Producer):
        def __dlpack__(self, stream=None):
            return self.capsule()

    assert view(NoCopy()).shape == view(NoVersion(legacy=True)).shape == (4,)


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ({"major": 2, "ndim": 10**9}, "major version 2"),
        ({"shape": (2, -1)}, "axis 1 has a negative size"),
        ({"shape": (2**62, 2**62)}, "overflow"),
        ({"shape": (2,), "strides": (2**62,)}, "overflow"),
        ({"shape": (2,), "strides": (-(2**55),)}, "outside the address space"),
        ({"byte_offset": 2**64 - 1}, "outside the address space"),
        ({"ndim": -1}, "0 to 64 dimensions"),
        ({"ndim": 65}, "0 to 64 dimensions"),
        ({"shape": None, "ndim": 2}, "null pointer"),
        ({"data": None}, "null"),
        ({"data": None, "byte_offset": 64}, "null"),
        ({"code": 99}, "code 99"),
        ({"lanes": 4}, "4 lanes"),
        ({"code": 17, "bits": 4, "lanes": 2, "flags": 4}, "padded"),
        ({"device_type": 8}, "not an address"),
        ({"device_type": 2, "device_id": -1}, "negative"),
    ],
)
@pytest.mark.parametrize("way_in", [view, to_torch])
def test_a_bad_header_is_refused_and_still_deleted(header, message, way_in):
    producer = Producer(**header)
    with pytest.raises(BufferError, match=message):
        way_in(producer.capsule())
    assert producer.deleted == 1


extremes = st.one_of(st.integers(-2, 5), st.sampled_from([2**31, 2**60, 2**63 - 1, -(2**63)]))


@given(
    axes=st.lists(st.tuples(extremes, extremes), max_size=10),
    offset=st.integers(0, 9),
    legacy=st.booleans(),
    flags=st.integers(0, 3),
)
def test_any_header_is_exact_or_refused(axes, offset, legacy, flags):
    shape, strides = tuple(size for size, _ in axes), tuple(stride for _, stride in axes)
    producer = Producer(shape, strides, byte_offset=offset, legacy=legacy, flags=flags)
    ptr = producer.address + offset
    reaches = [4 * stride * (size - 1) for size, stride in axes if size > 0]
    possible = (
        all(size >= 0 and -(2**63) <= 4 * stride < 2**63 for size, stride in axes)
        and 4 * math.prod(size for size in shape if size) < 2**63
        and 4 + sum(map(abs, reaches)) < 2**63
        and (0 in shape or ptr + sum(min(reach, 0) for reach in reaches) > 0)
    )
    if possible:
        with view(producer.capsule()) as v:
            assert (v.ptr, v.shape, v.strides) == (ptr, shape, strides)
            assert v.readonly == (bool(flags & 1) and not legacy)
    else:
        with pytest.raises(BufferError):
            view(producer.capsule())
    assert producer.deleted == 1


@pytest.mark.parametrize(("majors", "method_calls"), [((1,), 0), ((3, 2, 1), 0), ((2,), 1)])
def test_an_exchange_table_comes_first(majors, method_calls):
    producer = with_table(*majors)()
    assert view(producer).ptr == producer.address
    assert (len(producer.requests), producer.deleted) == (method_calls, 1)


def test_broken_producers():
    class Failing(Producer):
        def __dlpack__(self, **_):
            raise KeyError("its own reason")

    class NoCapsule(Producer):
        def __dlpack__(self, **_):
            return 3

    class NoDevice(Producer):
        def __dlpack_device__(self):
            return "cpu"

    class OtherDevice(Producer):
        def __dlpack_device__(self):
            return 1, 0

    for producer, error, message in [
        (Failing(), KeyError, "its own reason"),
        (Producer(flags=2), BufferError, "only a copy"),
        (with_table(1)(flags=2), BufferError, "only a copy"),
        (NoCapsule(), BufferError, "not a DLPack capsule"),
        (NoDevice(), BufferError, "must return a device"),
        (OtherDevice(device_type=2), BufferError, r"the capsule says \(2, 0\)"),
    ]:
        with pytest.raises(error, match=message):
            view(producer)


@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize("bits", [16, 32, 64])
def test_a_negative_stride_that_was_divided_as_unsigned(bits, legacy):
    """As CuPy exports a[::-1, ::-2]."""
    itemsize = bits // 8
    strides = [(stride * itemsize % 2**64) // itemsize for stride in (-3, -2)]
    producer = Producer((2, 2), strides, legacy=legacy, code=0, bits=bits, byte_offset=5 * itemsize)
    expected = np.frombuffer(producer.memory, f"int{bits}", 6).reshape(2, 3)[::-1, ::-2]
    found = view(producer)
    assert (found.strides, found.numpy().tolist()) == ((-3, -2), expected.tolist())
