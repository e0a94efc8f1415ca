"""Where a C++ operator's kernel runs."""

import ctypes
import threading

import pytest
import torch


def test_each_device_gets_its_own_kernel_and_torchs_current_stream(native):
    x, stream = torch.empty(1, device="cuda"), torch.cuda.Stream()
    for f in native.on_both, native.on_both, native.in_parts, torch.ops.small.on_cuda:
        with torch.cuda.stream(stream):
            assert f(x).tolist() == [2, 0, stream.cuda_stream]
    assert native.on_both(torch.empty(1))[0] == 1
    with pytest.raises(NotImplementedError, match="on cuda:0; move them to cpu"):
        native.native_double(x)


def test_the_arguments_context_is_current_on_a_new_thread(native):
    driver = pytest.importorskip("cuda.bindings.driver")
    last, seen = torch.cuda.device_count() - 1, []
    callback = ctypes.CFUNCTYPE(None)(lambda: seen.append(int(driver.cuCtxGetDevice()[1])))
    arguments = torch.empty(1, device=f"cuda:{last}"), ctypes.cast(callback, ctypes.c_void_p).value
    thread = threading.Thread(target=lambda: seen.append(native.on_both(*arguments)[1]))
    thread.start()
    thread.join()
    assert seen == [last, last]
