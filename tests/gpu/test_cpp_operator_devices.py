"""Where a C++ operator's kernel runs."""

import ctypes
import sysconfig
import threading
from pathlib import Path

import pytest
import torch
from casters import needs_nvcc, nvcc
from support import run_quietly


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


@needs_nvcc
def test_a_launch_that_fails_raises(tmp_path):
    flags = "--shared", "-Xcompiler", "-fPIC", "-isystem", sysconfig.get_path("include")
    nvcc("failing_launch.cu", tmp_path / "failing_launch.so", *flags)
    program = f"""
        import sys, torch
        sys.path.insert(0, {str(tmp_path)!r})
        from failing_launch import failing_launch
        failing_launch(torch.ones(1))
        try:
            failing_launch(torch.ones(1).cuda())
        except RuntimeError as error:
            print(error)
    """
    assert run_quietly(program).startswith("small::failing_launch: its CUDA launch failed: ")


def test_on_rocm_a_kernel_for_cuda_serves_the_gpu(native):
    """Torch is only told that it was built for ROCm."""
    program = f"""
        import sys, torch
        x = torch.ones(1).cuda()
        torch.version.hip = "7.0"
        sys.path.insert(0, {str(Path(native.__file__).parent)!r})
        import native_operators
        print(*(int(f(x)[0]) for f in (native_operators.on_cuda, native_operators.in_parts)))
    """
    assert run_quietly(program) == "2 4\n"
