"""Memory with two addresses or on another device, and a producer that does not know -1."""

import numpy as np
import pytest
import stand_in
import torch
from capsules import Producer, header_of
from cuda_arrays import DLPackArray, Interface, checked, driver, on_new_thread
from racing import side_stream, zeros
from support import run_quietly

from torchbridge import from_blob, to_torch, view

pytestmark = [stand_in.required, pytest.mark.usefixtures("cuda")]


@pytest.fixture
def registered():
    """An array of 0 to 7, and the different address at which the device sees it."""
    array = np.arange(8, dtype=np.float32)
    checked(driver.cuMemHostRegister(array.ctypes.data, array.nbytes, 2))
    on_device = int(checked(driver.cuMemHostGetDevicePointer(array.ctypes.data, 0)))
    assert on_device != array.ctypes.data
    yield array, on_device
    checked(driver.cuMemHostUnregister(array.ctypes.data))


@pytest.mark.parametrize("thread", ["main", "without a context"])
@pytest.mark.parametrize("named_by", ["device address", "host address"])
def test_pinned_memory_in_an_interface_is_viewed_at_its_host_address(registered, named_by, thread):
    array, on_device = registered
    source = Interface((on_device if named_by == "device address" else array.ctypes.data) + 8)
    v = view(source) if thread == "main" else on_new_thread(lambda: view(source))
    assert (v.device.type, v.is_device_accessible) == ("cpu", True)
    assert v.ptr == header_of(v.__dlpack__()).tensor.data == array.ctypes.data + 8
    assert v.numpy().tolist() == v.to_torch().tolist() == [2, 3, 4, 5]


def test_a_registered_tensor_is_viewed_at_its_host_address(registered):
    array, _ = registered
    v = view(torch.from_numpy(array))
    assert (v.ptr, v.device.type, v.is_device_accessible) == (array.ctypes.data, "cpu", True)


class LikeJax(DLPackArray):
    """Takes any integer for a stream's handle."""

    def __dlpack__(self, *, stream=None, **options):
        if stream == -1:
            raise RuntimeError("INTERNAL: CUDA_ERROR_INVALID_HANDLE")
        return super().__dlpack__(stream=stream, **options)


@pytest.mark.parametrize("take", [view, to_torch])
def test_a_producer_that_takes_minus_one_for_a_handle(take):
    t = zeros()
    try:
        taken = take(LikeJax(t, side_stream()), stream=-1)
    except BufferError as error:
        assert "LikeJax" in str(error) and "-1" in str(error)
    else:
        assert view(taken).ptr == t.data_ptr()


@pytest.mark.parametrize("way", ["from_blob", "to_torch"])
def test_a_peers_memory_becomes_a_tensor_on_the_device_that_is_named(way):
    ptr = (peer := torch.empty(4, device="cuda:1")).data_ptr()
    if way == "from_blob":
        t = from_blob(ptr, [4], dtype="float32", device="cuda:0", owner=peer)
    else:
        t = to_torch(Producer(device_type=2, device_id=0, data=ptr))
    assert (t.data_ptr(), str(t.device)) == (ptr, "cuda:0")


def test_memory_of_a_privateuse1_backend_becomes_a_tensor():
    program = """
        import torch, torchbridge
        from capsules import Producer
        torch.utils.backend_registration._setup_privateuseone_for_python_backend()
        source = Producer(device_type=12)
        for t in (
            torchbridge.from_blob(source.address, [4], dtype="float32", device="privateuseone:0"),
            torchbridge.to_torch(source, stream=-1),
        ):
            print(t.device, t.data_ptr() == source.address)
    """
    assert run_quietly(program).splitlines() == ["privateuseone:0 True"] * 2
