"""__cuda_array_interface__, in and out."""

import weakref

import pytest
import stand_in
import torch
from cuda_arrays import Interface, Stream, checked, driver
from racing import side_stream, zeros

from torchbridge import view

pytestmark = [stand_in.required, pytest.mark.usefixtures("cuda")]


def test_the_interface_in_and_out():
    t, stream = zeros(), side_stream()
    array = Interface(t, stream, shape=(2, 3), strides=(4, 8), data=(t.data_ptr(), True))
    v = view(array, stream=stream)
    assert (v.strides, v.readonly) == ((1, 2), True)
    assert v.__cuda_array_interface__ == array.__cuda_array_interface__
    assert not hasattr(v.view(dtype="bfloat16", strides=(1, 1)), "__cuda_array_interface__")
    assert view(Interface(0, shape=(0, 3))).__cuda_array_interface__["data"] == (0, False)


def test_bad_interfaces():
    freed = checked(driver.cuMemAlloc(16))
    array = Interface(zeros(), version=4)
    checked(driver.cuMemFree(freed))
    for bad, message in [
        (array, "version 4"),
        (Interface(freed), "knows no memory"),
        (Interface(0), "null"),
    ]:
        with pytest.raises(BufferError, match=message):
            view(bad)


def test_memory_of_a_device_that_is_not_current():
    with torch.cuda.device(1):
        t, pinned = zeros(), checked(driver.cuMemAllocHost(16))
        managed = checked(driver.cuMemAllocManaged(16, 1))
    views = [view(Interface(memory), stream=-1) for memory in (t, pinned, managed)]
    assert [(v.__dlpack_device__(), str(v.device), v.device_id) for v in views] == [
        ((2, 1), "cuda:1", 1),
        ((3, 0), "cpu", -1),
        ((13, 1), "cuda:1", 1),
    ]
    assert [hasattr(v, "__cuda_array_interface__") for v in views] == [True, False, True]


def test_a_view_keeps_its_stream_alive():
    stream = Stream(side_stream().cuda_stream)
    v, alive = view(Interface(zeros(), 1), stream=stream), weakref.ref(stream)
    del stream
    assert alive()
    v.release()
    assert not alive()
