"""A view as a kernel's pointer argument, and a view that starts further in."""

import ctypes

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import run_quietly

from torchbridge import view


def test_ctypes_takes_a_view_as_a_pointer():
    source, target = torch.arange(6.0)[2:], np.zeros(4, "f4")
    assert view(source).data_ptr() == source.data_ptr()
    ctypes.memmove(view(target), view(source), target.nbytes)
    assert target.tolist() == [2, 3, 4, 5]


def test_a_stale_pointer_is_never_given():
    tensor = torch.ones(2)
    released, moved = view(tensor), view(tensor)
    released.release()
    tensor.resize_(1 << 16)
    for stale in (released, moved):
        with pytest.raises(BufferError):
            stale.data_ptr()
        with pytest.raises(BufferError):
            stale._as_parameter_


def test_an_offset_counts_the_originals_elements():
    t = torch.arange(12, dtype=torch.int32)
    assert view(t).view(offset=np.int8(4), shape=(2, -1)).to_torch().equal(t[4:].view(2, 4))
    as_bytes = view(t).view(offset=3, dtype="uint8", shape=-1)
    assert as_bytes.to_torch().equal(t[3:].view(torch.uint8))
    assert as_bytes.exporting_obj is t
    assert view(t).view(offset=12, shape=0).size == 0


@pytest.mark.parametrize(
    ("offset", "message"),
    [(1, "pass a smaller shape"), (-1, "outside"), (2**62, "outside"), (1.0, "integer")],
)
def test_a_bad_offset(offset, message):
    with pytest.raises(ValueError, match=message):
        view(torch.ones(4)).view(offset=offset)


@given(st.integers(-25, 25), st.integers(1, 6), st.integers(-5, 5), st.sampled_from([1, -1]))
def test_an_offset_stays_within_the_extent(offset, length, stride, direction):
    source = np.arange(100, dtype=np.int16)[40:60][::direction]
    values = source[0] + offset + stride * np.arange(length)
    options = {"offset": offset, "shape": length, "strides": stride}
    if values.min() >= 40 and values.max() < 60:
        assert np.array_equal(view(source).view(**options).numpy(), values)
    else:
        with pytest.raises(ValueError, match="outside"):
            view(source).view(**options)


def test_triton_never_takes_one_small_dtype_for_another():
    pytest.importorskip("triton")
    program = """
        import torch
        from triton.backends.compiler import BaseBackend
        from triton.runtime.jit import native_specialize_impl
        from torchbridge import view
        def type_at_a_launch(argument):
            return native_specialize_impl(BaseBackend, argument, False, True, True)[0]
        for name in "e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu", "e4m3fn":
            t = torch.zeros(16, dtype=torch.uint8).view(getattr(torch, f"float8_{name}"))
            assert view(t).data_ptr() == t.data_ptr()
            try:
                print(type_at_a_launch(view(t)))
            except BufferError as error:
                print(error)
        print(type_at_a_launch(view(t.view(torch.float8_e5m2fnuz)).to_torch()))
    """
    first, other_kind, *refused, again, remedy = run_quietly(program).splitlines()
    assert (first, other_kind, again) == ("*fp8e4nv", "*fp8e5", "*fp8e4nv")
    assert [line.partition(", which")[0] for line in refused] == [
        f"Triton would take this view of float8_{name} for float8_e4m3fn"
        for name in ("e4m3fnuz", "e5m2fnuz", "e8m0fnu")
    ]
    assert remedy == "*fp8e5b16"
