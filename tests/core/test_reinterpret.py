import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from torchbridge import view

t = torch.arange(24, dtype=torch.int32).view(4, 6)


@pytest.mark.parametrize(
    ("source", "options", "expected"),
    [
        (t.T, {}, t.T),
        (t.T, {"dtype": "float32"}, t.T.view(torch.float32)),
        (t.T, {"shape": (6, 4)}, t.T),
        (t[::2], {"dtype": np.uint8}, t[::2].view(torch.uint8)),
        (t[::2, 2:], {"dtype": "torch.long"}, t[::2, 2:].view(torch.int64)),
        (t, {"shape": [np.int8(2), -1]}, t.view(2, 12)),
        (t, {"shape": 24}, t.view(24)),
        (t, {"shape": torch.Size([48]), "dtype": torch.int16}, t.view(torch.int16).view(48)),
        (t, {"shape": np.array([4]), "strides": [7]}, t.diagonal()),
        (t, {"strides": (0, 1)}, t[0].expand(4, 6)),
        (t[:0], {"dtype": "int16"}, t[:0].view(torch.int16)),
    ],
)
def test_it_agrees_with_torch(source, options, expected):
    v = view(source).view(**options)
    assert (v.ptr, v.shape, v.strides) == (expected.data_ptr(), expected.shape, expected.stride())
    assert (v.torch_dtype, v.exporting_obj is source) == (expected.dtype, True)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (t, {"shape": (25,)}, "outside the view's"),
        (t[1], {"strides": (-1,)}, "outside the view's"),
        (t[:0], {"shape": ()}, "outside the view's"),
        (t, {"shape": (2, 2), "strides": (2**61, 2**61)}, "overflow"),
        (t, {"shape": (-1, -1)}, "negative size"),
        (t, {"shape": (5, -1)}, "no size for -1"),
        (t, {"strides": (1,)}, "2 dimensions and the strides have 1"),
        (t, {"shape": (2.0, 12)}, "must be an integer"),
        (t.T, {"shape": (24,)}, "C-contiguous"),
        (t.T, {"dtype": "uint8"}, "contiguous last axis"),
        (t[:, :3], {"dtype": "int64"}, "does not divide"),
        (t, {"dtype": "float"}, "'float32' or 'float64'"),
    ],
)
def test_refusals(source, options, message):
    with pytest.raises(ValueError, match=message):
        view(source).view(**options)


@given(st.lists(st.tuples(st.integers(1, 5), st.integers(-9, 9)), max_size=3), st.booleans())
def test_it_never_reaches_outside(axes, backwards):
    source = np.arange(100, dtype=np.int16)[40:60][:: -1 if backwards else 1]
    shape, strides = [size for size, _ in axes], [stride for _, stride in axes]
    values = np.full(shape, source[0]) + np.tensordot(strides, np.indices(shape), 1)
    if values.min() >= 40 and values.max() < 60:
        assert np.array_equal(view(source).view(shape=shape, strides=strides).numpy(), values)
    else:
        with pytest.raises(ValueError, match="outside"):
            view(source).view(shape=shape, strides=strides)


def test_it_stays_read_only():
    assert view(b"abcd").view(dtype="int16").readonly
