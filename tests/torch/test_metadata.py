import copy
import inspect
import pickle

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from modes import as_subclass, for_every_subclass, in_every_mode
from support import TORCH_DTYPES, bytes_through, tensor_of

from torchbridge import StridedView, view

either_access = pytest.mark.parametrize("readonly", [False, True])


def test_every_member():
    t = torch.ones(4, 5, 6)[1:, :, ::2]
    v = view(t)
    assert type(v) is StridedView
    assert (v.ptr, v.shape, v.strides) == (t.data_ptr(), (3, 5, 3), (30, 6, 2))
    assert (v.byte_strides, v.ndim, v.size, v.itemsize, v.nbytes) == ((120, 24, 8), 3, 45, 4, 180)
    assert (v.dtype, v.torch_dtype, v.device) == (np.float32, torch.float32, torch.device("cpu"))
    assert (v.device_id, v.is_device_accessible, v.readonly, v.stream) == (-1, False, False, None)
    assert (v.is_c_contiguous, v.is_f_contiguous, v.alignment) == (False, False, 8)
    assert v.exporting_obj is t
    assert repr(v) == (
        "StridedView(shape=(3, 5, 3), strides=(30, 6, 2), dtype=float32, device=cpu,"
        f" ptr={v.ptr:#x})"
    )


@st.composite
def strided_tensors(draw):
    """A tensor, and an int64 one of the same layout whose values index the first one's storage."""
    dtype = draw(st.sampled_from(TORCH_DTYPES))
    shape = draw(st.lists(st.integers(1, 4), max_size=5))
    index = torch.arange(int(np.prod(shape))).view(shape)
    storage = tensor_of(dtype, index.numel())
    for _ in range(draw(st.integers(0, 4))):
        step = draw(st.sampled_from(["slice", "permute", "expand", "select"]))
        if step == "expand":
            index = index.expand(draw(st.integers(1, 3)), *index.shape)
        elif step == "permute":
            index = index.permute(draw(st.permutations(range(index.ndim))))
        elif index.ndim and index.shape[0]:
            start = draw(st.integers(0, index.shape[0] - (step == "select")))
            index = index[start] if step == "select" else index[start :: draw(st.integers(1, 3))]
    return storage.as_strided(index.shape, index.stride(), index.storage_offset()), storage, index


@given(strided_tensors(), st.booleans())
def test_the_bytes_at_ptr_are_torchs_values(case, readonly):
    t, storage, index = case
    expected = storage.view(torch.uint8).view(-1, t.itemsize)[index.flatten()].numpy().tobytes()
    v = view(t, readonly=readonly)
    assert (v.ptr, v.shape, v.strides) == (t.data_ptr(), t.shape, t.stride())
    assert (v.torch_dtype, v.is_c_contiguous) == (t.dtype, t.is_contiguous())
    assert v.is_f_contiguous == index.permute(tuple(reversed(range(t.ndim)))).is_contiguous()
    assert bytes_through(v) == v.numpy().tobytes() == expected


@either_access
@pytest.mark.parametrize("dtype", TORCH_DTYPES, ids=str)
def test_every_dtype(dtype, readonly, quiet):
    t = tensor_of(dtype, 2, 3)[1:]
    v = view(t, readonly=readonly)
    assert (v.ptr, v.shape, v.torch_dtype) == (t.data_ptr(), (1, 3), dtype)
    assert v.itemsize == v.dtype.itemsize == dtype.itemsize
    name = str(dtype).removeprefix("torch.")
    assert v.dtype == getattr(np, name, getattr(ml_dtypes, name, f"V{dtype.itemsize}"))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2])
def test_numpy_shares_small_floats(dtype):
    t = torch.tensor([1.0, -2.0, 0.5]).to(dtype)
    array = view(t).numpy()
    assert array.astype(np.float32).tolist() == [1, -2, 0.5]
    array[0] = 4
    assert t[0].item() == 4


@in_every_mode
@either_access
@pytest.mark.parametrize(
    ("t", "shape", "strides"),
    [
        (torch.ones(1, 8), (1, 8), (8, 1)),
        (torch.ones(9)[::3][:1], (1,), (3,)),
        (torch.ones(3).expand(4, 3), (4, 3), (0, 1)),
        (torch.tensor(3.0), (), ()),
        (torch.ones(0, 3), (0, 3), (3, 1)),
        (torch.ones(1).as_strided((1,), (2**32,)), (1,), (2**32,)),
        (torch.ones(1).expand(2**31 + 1), (2**31 + 1,), (0,)),
        (torch.ones([1] * 64), (1,) * 64, (1,) * 64),
        (torch.ones(2, dtype=torch.complex64), (2,), (1,)),
        (tensor_of(torch.uint4, 3), (3,), (1,)),
    ],
    ids=lambda value: "t" if isinstance(value, torch.Tensor) else str(value[:2]),
)
def test_exact_layouts(t, shape, strides, readonly, mode, quiet):
    with mode():
        v = view(t, readonly=readonly)
        found = v.ptr, v.shape, v.strides, v.torch_dtype
    assert found == (t.data_ptr(), shape, strides, t.dtype)


@in_every_mode
@either_access
@for_every_subclass
def test_a_subclass_cannot_mislead(subclass, readonly, mode, quiet):
    plain = torch.ones(4, 6)[1:, ::2]
    t = as_subclass(plain, subclass)
    with mode():
        v = view(t, readonly=readonly)
        found = v.ptr, v.shape, v.strides, v.torch_dtype
    assert found == (plain.data_ptr(), (3, 3), (6, 2), torch.float32)
    assert v.exporting_obj is t


def test_many_shapes_do_not_get_each_others_tuples():
    t = torch.ones(1)
    for _ in range(2):
        for shape in [(a, b)[:n] for a in range(1, 60) for b in range(1, 30) for n in (1, 2)]:
            assert view(t.expand(shape)).shape == shape


def test_a_parameter_is_taken_as_detached():
    parameter = torch.nn.Parameter(torch.ones(2))
    view(parameter).numpy()[0] = 5
    assert (parameter.tolist(), parameter.grad, parameter.requires_grad) == ([5, 1], None, True)


@pytest.mark.skipif(not hasattr(torch.Tensor, "rename"), reason="this torch has no named tensors")
@pytest.mark.filterwarnings("ignore:Named tensors")
@either_access
def test_a_named_tensor(readonly):
    t = torch.ones(2, names=("a",))
    with torch.device("cpu"):
        assert view(t, readonly=readonly).ptr == t.data_ptr()


def test_alignment():
    v = view(torch.ones(9, dtype=torch.bfloat16)[1:])
    assert (v.alignment, v.is_c_contiguous) == (2, True)
    assert view(torch.ones(0)).alignment == 256


@in_every_mode
def test_readonly_leaves_copy_on_write_storage_shared(mode):
    original = torch.ones(4)
    address = original.data_ptr()
    clone = original._lazy_clone()
    with mode():
        v = view(clone, readonly=True)
        assert (v.ptr, v.readonly, v.numpy().flags.writeable) == (address, True, False)
    assert torch._C._is_cow_tensor(clone)


def test_a_writable_view_never_writes_into_a_lazy_clone():
    original = torch.ones(4)
    view(original._lazy_clone()).numpy()[:] = 7
    assert original.tolist() == [1] * 4
    earlier = view(original)
    clone = original._lazy_clone()
    with pytest.raises(BufferError, match="moved"):
        earlier.ptr
    assert clone.tolist() == [1] * 4


@pytest.mark.parametrize(
    "thing", [None, 3, 2.0, "text", [1.0], {}, object(), torch.Tensor, np.ndarray]
)
def test_what_is_no_array(thing):
    with pytest.raises(TypeError, match=f"{type(thing).__name__} is not an array"):
        view(thing)


def test_arguments():
    t = torch.ones(2)
    assert view(t, readonly=np.True_).readonly
    assert view(t, **{"".join(["read", "only"]): 1}).readonly
    assert view.__call__(t, readonly=True).readonly
    for call in (lambda: view(), lambda: view(t, None), lambda: view(t, read_only=True)):
        with pytest.raises(TypeError, match=r"view\(\)"):
            call()


def test_view_behaves_as_a_function():
    assert str(inspect.signature(view)) == "(obj, /, *, stream=None, readonly=False)"
    assert pickle.loads(pickle.dumps(view)) is copy.deepcopy(view) is view
    assert "StridedView" in view.__doc__


def test_a_view_cannot_be_forged_or_changed():
    v = view(torch.ones(2))
    for forge in (StridedView, lambda: object.__new__(StridedView), lambda: pickle.dumps(v, 0)):
        with pytest.raises(TypeError):
            forge()
    with pytest.raises(AttributeError):
        v.ptr = 0
