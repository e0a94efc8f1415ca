"""Real libraries on the CPU, in both directions."""

import jax
import numpy as np
import pytest
import torch
import tvm_ffi
import tvm_ffi.testing
from cuda.core.utils import StridedMemoryView

from torchbridge import to_torch, view

pytestmark = pytest.mark.usefixtures("quiet")


def strided():
    return torch.arange(24.0).view(4, 6)[1:, ::2].T


@pytest.mark.parametrize("consume", [np.from_dlpack, np.asarray, torch.from_dlpack, to_torch])
def test_numpy_and_torch(consume):
    t = strided()
    theirs = consume(view(t))
    assert theirs.tolist() == t.tolist()
    back = view(theirs)
    assert (back.ptr, back.strides) == (t.data_ptr(), t.stride())


def test_their_capsules():
    t = strided()
    for capsule in (t.__dlpack__(), t.__dlpack__(max_version=(1, 0)), t.numpy().__dlpack__()):
        assert to_torch(capsule).data_ptr() == t.data_ptr()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.bool, torch.float8_e5m2])
def test_jax(dtype):
    t = torch.arange(6).view(2, 3).to(dtype)
    theirs = jax.numpy.from_dlpack(view(t))
    assert (theirs.tolist(), theirs.unsafe_buffer_pointer()) == (t.tolist(), t.data_ptr())
    made = jax.numpy.arange(4, device=theirs.device).astype(theirs.dtype)
    assert (view(made).ptr, view(made).torch_dtype) == (made.unsafe_buffer_pointer(), dtype)
    assert to_torch(made, copy=True).tolist() == made.tolist()


def test_cuda_core():
    t = strided()
    v = view(t)
    theirs = StridedMemoryView.from_any_interface(v, -1)
    back = view(theirs)
    for name in ("ptr", "shape", "strides", "size", "dtype", "device_id", "readonly"):
        assert getattr(theirs, name) == getattr(v, name) == getattr(back, name)
    assert theirs.is_device_accessible == v.is_device_accessible
    assert StridedMemoryView.from_dlpack(view(t, readonly=True), -1).readonly


def test_tvm_ffi():
    t = strided()
    theirs = tvm_ffi.from_dlpack(view(t))
    assert (theirs.data_ptr(), theirs.shape, theirs.strides) == (t.data_ptr(), t.shape, t.stride())
    assert torch.equal(to_torch(theirs), t)
    # A call goes through the exchange table, and so does its result.
    echoed = tvm_ffi.get_global_func("testing.echo")(view(t))
    assert (view(echoed).ptr, view(echoed).strides) == (t.data_ptr(), t.stride())
