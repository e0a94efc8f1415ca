import math

import numpy as np
import pytest
import torch
from capsules import Producer
from hypothesis import given
from hypothesis import strategies as st

from torchbridge import Signature, Spec

signature = Signature(a=Spec(restrict=True), b=Spec())
memory = np.zeros(1 << 12, np.uint8)


def accepts(a, b):
    try:
        signature.bind(a, b, stream=-1)
    except ValueError as error:
        assert str(error).startswith("a: expected memory that does not overlap b")
        return False
    return True


@st.composite
def any_layouts(draw):
    size = draw(st.sampled_from([1, 2, 4, 8]))
    axes = draw(st.lists(st.tuples(st.integers(0, 5), st.integers(-12, 12)), max_size=4))
    shape, strides = [length for length, _ in axes], [size * stride for _, stride in axes]
    return np.ndarray(shape, f"u{size}", memory, 2000 + draw(st.integers(0, 24)), strides)


@given(any_layouts(), any_layouts())
def test_it_agrees_with_numpy_on_any_small_layouts(a, b):
    assert accepts(a, b) == accepts(b, a) == (not np.shares_memory(a, b))


@st.composite
def siblings(draw, longest):
    """Two slices that differ along one axis. The array has an address, but no memory."""
    shape = draw(st.lists(st.integers(1, longest), min_size=1, max_size=4))
    strides = [2 * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    whole = np.lib.stride_tricks.as_strided(memory.view("u2"), shape, strides)
    whole = whole.transpose(draw(st.permutations(range(len(shape)))))

    def slice_of(length):
        first, last = sorted(draw(st.integers(0, length - 1)) for _ in range(2))
        step = draw(st.integers(1, 4) | st.integers(1, length))
        return draw(st.sampled_from([slice(first, last + 1, step), slice(last, first, -step)]))

    ours = [slice_of(length) for length in whole.shape]
    theirs, axis = ours.copy(), draw(st.integers(0, whole.ndim - 1))
    theirs[axis] = slice_of(whole.shape[axis])
    a, b = whole[tuple(ours)], whole[tuple(theirs)]
    indices = (set(range(whole.shape[axis])[part[axis]]) for part in (ours, theirs))
    return Described(a), Described(b), bool(a.size and set.intersection(*indices))


class Described:
    """Keeps a failing test from printing elements that do not exist."""

    def __init__(self, array):
        self.__array_interface__ = array.__array_interface__

    def __repr__(self):
        return repr(self.__array_interface__)


@given(siblings(longest=9))
def test_small_slices_along_one_axis(case):
    a, b, overlap = case
    assert accepts(a, b) == (not overlap) == (not np.shares_memory(a, b))


@given(siblings(longest=30_000))
def test_huge_slices_along_one_axis(case):
    a, b, overlap = case
    assert accepts(a, b) == accepts(b, a) == (not overlap)


@pytest.mark.parametrize(("first", "second"), [(2, 2), (6, 10), (2 * 10007, 2 * 10009)])
def test_interleaved_slices_of_a_huge_array(first, second):
    def every(step, start):
        shape, strides = (2**20, (2**28 - 2) // step, 8), (2**31, 8 * step, 1)
        return Producer(shape, strides, data=4096 + start * 8 * 4)

    assert accepts(every(first, 0), every(second, 1))
    assert not accepts(every(first, 0), every(second, 2))


def test_the_chunks_of_a_fused_buffer():
    qkv = Signature(**dict.fromkeys("qkv", Spec(restrict=True, writes=True)))
    fused = torch.ones(2, 5, 3 * 8)
    q, k, v = fused.chunk(3, -1)
    assert qkv.bind(q, k, v).ptrs == (q.data_ptr(), k.data_ptr(), v.data_ptr())
    with pytest.raises(ValueError, match=r"k: .* overlap v"):
        qkv.bind(q, k, fused[..., 15:])


def test_one_address_on_two_devices_is_no_overlap():
    apart = Signature(a=Spec(restrict=True, device="cuda:0"), b=Spec(device="cuda:1"))
    a, b = (Producer(data=4096, device_type=2, device_id=index) for index in (0, 1))
    assert apart.bind(a, b, stream=-1).ptrs == (4096, 4096)
    assert not accepts(a, a)
