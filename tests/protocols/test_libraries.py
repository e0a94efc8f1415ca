"""Real libraries on the CPU, in both directions."""

import numpy as np
import pytest
import torch
from support import run_quietly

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
    jax = pytest.importorskip("jax")
    t = torch.arange(6).view(2, 3).to(dtype)
    theirs = jax.numpy.from_dlpack(view(t))
    assert (theirs.tolist(), theirs.unsafe_buffer_pointer()) == (t.tolist(), t.data_ptr())
    made = jax.numpy.arange(4, device=theirs.device).astype(theirs.dtype)
    assert (view(made).ptr, view(made).torch_dtype) == (made.unsafe_buffer_pointer(), dtype)
    assert to_torch(made, copy=True).tolist() == made.tolist()


def test_cuda_core():
    StridedMemoryView = pytest.importorskip("cuda.core.utils").StridedMemoryView
    t = strided()
    v = view(t)
    theirs = StridedMemoryView.from_any_interface(v, -1)
    back = view(theirs)
    for name in ("ptr", "shape", "strides", "size", "dtype", "device_id", "readonly"):
        assert getattr(theirs, name) == getattr(v, name) == getattr(back, name)
    assert theirs.is_device_accessible == v.is_device_accessible
    assert StridedMemoryView.from_dlpack(view(t, readonly=True), -1).readonly


def test_tvm_ffi():
    tvm_ffi = pytest.importorskip("tvm_ffi")
    pytest.importorskip("tvm_ffi.testing")
    t = strided()
    theirs = tvm_ffi.from_dlpack(view(t))
    assert (theirs.data_ptr(), theirs.shape, theirs.strides) == (t.data_ptr(), t.shape, t.stride())
    assert torch.equal(to_torch(theirs), t)
    # A call goes through the exchange table, and so does its result.
    echoed = tvm_ffi.get_global_func("testing.echo")(view(t))
    assert (view(echoed).ptr, view(echoed).strides) == (t.data_ptr(), t.stride())


def test_tvm_ffi_frees_a_result_that_the_table_refuses():
    pytest.importorskip("tvm_ffi.testing")
    # With a view among the arguments, tvm-ffi offers the result to the view's table.
    program = """
        import weakref, torch, torchbridge, tvm_ffi, tvm_ffi.testing
        t = torch.ones([1] * 65)
        storage, theirs = weakref.ref(t.untyped_storage()), tvm_ffi.from_dlpack(t)
        del t
        for _ in range(5):
            try:
                tvm_ffi.get_global_func("testing.echo")(theirs, torchbridge.view(torch.ones(1)))
            except BufferError:
                pass
        print(storage() is not None, len(theirs.shape))
        del theirs
        print(storage() is None)
    """
    assert run_quietly(program) == "True 65\nTrue\n"


def test_onnx_runtime():
    values = pytest.importorskip("onnxruntime").OrtValue
    t = torch.arange(6.0).view(2, 3)
    theirs = values.from_dlpack(view(t))
    assert (theirs.data_ptr(), theirs.numpy().tolist()) == (t.data_ptr(), t.tolist())
    made = values.ortvalue_from_shape_and_type([2, 3], np.int64)
    to_torch(made).copy_(t)
    assert made.numpy().tolist() == t.tolist()


PIXELS = torch.arange(72, dtype=torch.uint8)


@pytest.mark.parametrize("readonly", [False, True])
@pytest.mark.parametrize(
    ("pixels", "mode"),
    [
        (PIXELS.view(8, 9), "L"),
        (PIXELS.view(8, 9)[2:5], "L"),
        (PIXELS.view(8, 9)[::2][:1], "L"),
        (PIXELS.view(4, 6, 3), "RGB"),
        (PIXELS.view(3, 6, 4), "RGBA"),
        (PIXELS.view(8, 9).float(), "F"),
    ],
)
def test_pillow(pixels, mode, readonly):
    image = pytest.importorskip("PIL.Image").fromarray(view(pixels, readonly=readonly))
    assert (image.mode, np.asarray(image).tolist()) == (mode, pixels.tolist())
    assert view(image).readonly
    assert torch.equal(to_torch(image, copy=True), pixels)
