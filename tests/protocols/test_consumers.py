"""What consumers of the host protocols take for granted, because NumPy does it."""

import ctypes
import io

import numpy as np
import pytest
import torch
from capsules import Producer
from pybuffer import memoryview_as

from torchbridge import view

# Their strides are arbitrary on the axes that are never stepped along.
C_ORDER = {
    "plain": torch.ones(2, 3),
    "scalar": torch.ones(()),
    "one element": torch.ones(9)[::3][:1],
    "one row": torch.ones(4, 3)[::2][:1],
    "one column": torch.ones(1, 3).T,
    "broadcast to one": torch.ones(3).as_strided((1, 3), (0, 1)),
    "empty": torch.ones(4)[:0:2],
    "empty and transposed": torch.ones(4, 6)[:0, ::2].T,
}


def interfaces_of(t):
    on_cuda = Producer(t.shape, t.stride(), device_type=2)
    return view(t).__array_interface__, view(on_cuda, stream=-1).__cuda_array_interface__


@pytest.mark.parametrize("case", C_ORDER)
def test_an_interface_gives_no_strides_in_c_order(case):
    assert [fields["strides"] for fields in interfaces_of(C_ORDER[case])] == [None, None]


@pytest.mark.parametrize(
    "t",
    [torch.ones(2, 3).T, torch.ones(6)[::2], torch.ones(3).expand(2, 3)],
    ids=torch.Tensor.stride,
)
def test_an_interface_gives_strides_in_any_other_order(t):
    assert [fields["strides"] for fields in interfaces_of(t)] == [t.numpy().strides] * 2


@pytest.mark.parametrize("case", C_ORDER)
def test_a_contiguous_views_buffer_has_canonical_strides(case):
    t = C_ORDER[case]
    v, file = view(t), io.BytesIO()
    file.write(memoryview(v))
    assert (file.getvalue(), v.strides) == (t.numpy().tobytes(), t.stride())
    if t.numel():
        assert memoryview(v).strides == memoryview(t.numpy()).strides


def test_a_fortran_ordered_views_buffer_has_canonical_strides():
    t = torch.ones(6).as_strided((2, 1, 3), (1, 77, 2))
    assert memoryview(view(t)).strides == memoryview(t.numpy()).strides == (4, 8, 8)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_array_copies_only_where_it_may(dtype):
    v = view(torch.ones(3, dtype=dtype))
    for copy in (False, None):
        assert v.__array__(copy=copy).ctypes.data == v.ptr
        assert v.__array__(v.dtype, copy=copy).ctypes.data == v.ptr
    assert v.__array__(copy=True).ctypes.data != v.ptr
    for copy in (True, None):
        converted = v.__array__(np.float32, copy=copy)
        assert (converted.dtype, converted.tolist()) == (np.float32, [1, 1, 1])
    with pytest.raises(ValueError, match="copy"):
        v.__array__(np.float32, copy=False)
    with pytest.raises(ValueError, match="copy"):
        np.asarray(v, np.float32, copy=False)


@pytest.mark.parametrize("prefix", [b"", b"@", b"=", b"<"])
@pytest.mark.parametrize(
    ("code", "dtype"), [(b"F", np.complex64), (b"D", np.complex128), (b"G", np.clongdouble)]
)
def test_the_complex_formats_of_python_3_14(code, dtype, prefix):
    values, spelling = np.array([1 + 2j, 3 + 4j], dtype), ctypes.c_char_p(prefix + code)
    with view(memoryview_as(values, spelling)) as v:
        assert (v.dtype, v.numpy().tolist()) == (dtype, [1 + 2j, 3 + 4j])


@pytest.mark.parametrize(("code", "message"), [(b">F", "big-endian"), (b"D", "format")])
def test_a_complex_format_that_does_not_fit(code, message):
    values, spelling = np.ones(2, np.complex64), ctypes.c_char_p(code)
    with pytest.raises(BufferError, match=message):
        view(memoryview_as(values, spelling))
