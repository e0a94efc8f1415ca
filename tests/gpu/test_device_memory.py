import ctypes

import numpy as np
import pytest
import torch
from capsules import header_of
from cuda_arrays import Interface, driver
from stand_in import needs_kernels
from support import GPU_PAGE, TORCH_DTYPES, run_page, tensor_of

from torchbridge import Signature, Spec, from_blob, to_torch, view


@pytest.mark.parametrize("dtype", TORCH_DTYPES, ids=str)
@pytest.mark.parametrize("readonly", [False, pytest.param(True, marks=needs_kernels)])
def test_every_dtype(dtype, readonly):
    raw = tensor_of(dtype, 4, 6).view(torch.uint8)
    t = raw.cuda().view(dtype)[1:, ::2]
    v = view(t, readonly=readonly)
    assert (v.ptr, v.shape, v.strides, v.torch_dtype) == (t.data_ptr(), (3, 3), (6, 2), dtype)
    assert (v.device, v.device_id, v.is_device_accessible) == (t.device, 0, True)
    back = to_torch(v, copy=readonly)
    assert (back.dtype, back.device) == (dtype, t.device)
    if readonly:
        expected = raw.view(4, 6, -1)[1:, ::2].flatten(1)
        assert torch.equal(back.view(torch.uint8).cpu(), expected)
    else:
        assert back.data_ptr() == v.ptr


def test_the_interface_is_version_3_with_a_stream():
    t, side = torch.ones(4, 6, device="cuda").T, torch.cuda.Stream()
    assert view(t).__cuda_array_interface__ == {
        "version": 3,
        "shape": (6, 4),
        "strides": (4, 24),
        "typestr": "<f4",
        "data": (t.data_ptr(), False),
        "stream": 1,
    }
    assert view(t, stream=side).__cuda_array_interface__["stream"] == side.cuda_stream
    assert view(t, stream=-1).__cuda_array_interface__["stream"] is None
    assert torch.as_tensor(view(t), device="cuda").data_ptr() == t.data_ptr()


@pytest.mark.parametrize("read", [np.asarray, memoryview, lambda v: v.numpy()])
def test_the_host_cannot_read_it(read):
    with pytest.raises(BufferError, match="device memory"):
        read(view(torch.ones(3, device="cuda")))


def test_hard_cases_hold_on_the_device():
    z = torch.tensor([1 + 2j], device="cuda")
    for lazy, remedy in ((z.conj(), "resolve_conj"), (z.conj().imag, "resolve_neg")):
        with pytest.raises(BufferError, match=remedy):
            view(lazy)
    t = torch.ones(1024, device="cuda")[8:]
    v = view(t)
    t.untyped_storage().resize_(0)
    with pytest.raises(BufferError, match="has 0 bytes"):
        view(t)
    with pytest.raises(BufferError, match="resized or moved"):
        v.ptr


def test_an_empty_tensor():
    v = view(torch.ones(0, 3, device="cuda"))
    assert v.__cuda_array_interface__["data"][0] == 0
    for back in (v.to_torch(), torch.from_dlpack(v), to_torch(v, copy=True)):
        assert (back.shape, back.device.type) == ((0, 3), "cuda")


def test_a_pinned_tensor():
    t = torch.ones(8).pin_memory()[2:]
    v = view(t, stream=torch.cuda.Stream())
    assert (v.device.type, v.device_id, v.is_device_accessible, v.stream) == ("cpu", -1, True, None)
    capsule = v.__dlpack__(max_version=(1, 3))
    tensor = header_of(capsule).tensor
    assert v.__dlpack_device__() == (tensor.device_type, tensor.device_id)
    assert v.numpy().ctypes.data == t.data_ptr()
    assert not hasattr(v, "__cuda_array_interface__")
    assert not view(torch.ones(8)).is_device_accessible


def test_the_driver_tells_kinds_of_memory_apart():
    device, pinned = torch.ones(4, device="cuda"), torch.ones(4).pin_memory()
    _, managed = driver.cuMemAllocManaged(16, 1)
    try:
        ptrs = device.data_ptr(), pinned.data_ptr(), int(managed)
        views = [view(Interface(ptr, stream=1)) for ptr in ptrs]
        assert [v.__dlpack_device__() for v in views] == [(2, 0), (3, 0), (13, 0)]
        assert [v.device_id for v in views] == [0, -1, 0]
        assert all(v.is_device_accessible for v in views)
        assert [v.to_torch().copy_(torch.ones(4)).tolist() for v in views] == [[1] * 4] * 3
        assert [v.to_torch().device.type for v in views] == ["cuda", "cpu", "cuda"]
    finally:
        driver.cuMemFree(managed)
    host = (ctypes.c_float * 4)()
    with pytest.raises(BufferError, match="knows no memory"):
        view(Interface(ctypes.addressof(host)))


def test_from_blob_frees_once():
    t, freed = torch.arange(6.0).cuda(), []
    blob = from_blob(t.data_ptr(), [2, 3], dtype="float32", device="cuda", deleter=freed.append)
    assert (blob.tolist(), freed) == ([[0, 1, 2], [3, 4, 5]], [])
    del blob
    assert freed == [t.data_ptr()]


def test_a_signature_keeps_arguments_on_one_device():
    gpu, cpu = torch.ones(2, device="cuda"), torch.ones(2)
    with pytest.raises(ValueError, match=r"b: expected device cuda:0 \(from a\), got cpu"):
        Signature(a=Spec(), b=Spec()).bind(gpu, cpu)
    assert Signature(a=Spec(device="cpu"), b=Spec(device="cuda")).bind(cpu, gpu).stream == 1


def test_the_c_api(probe):
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        t = probe.allocate(probe.FLOAT32, (2, 0), (2, 3))
        found = probe.describe(t, 0)
        assert found["stream"] == probe.current_stream((2, 0)) == side.cuda_stream
    assert (t.device.type, found["device"], found["data"]) == ("cuda", (2, 0), t.data_ptr())


@needs_kernels
def test_the_manuals_example():
    run_page(GPU_PAGE)
