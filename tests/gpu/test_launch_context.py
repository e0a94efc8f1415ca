"""A decorated function can call the driver at once: its arguments' context is current.

Each control is the same body with `bind`, which changes no context.
"""

import sys
import textwrap
from pathlib import Path

import pytest
import stand_in
import torch
from casters import m as m
from cuda_arrays import Interface, current_context, driver, on_new_thread, second_context
from support import run_quietly

from torchbridge import Signature, Spec

signature = Signature(x=Spec("uint8", "N", writes=True))
decorated_or_control = pytest.mark.parametrize(
    "decorated", [True, False], ids=["decorated", "control"]
)
two_devices = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two devices")


def clear(x):
    """The driver's answer, and the device that it worked on."""
    status = driver.cuMemsetD8Async(x.ptr, 0, x.size, x.stream)[0].name
    device = driver.cuCtxGetDevice()
    return status.removeprefix("CUDA_").removeprefix("ERROR_"), None if device[0] else int(
        device[1]
    )


def launcher(decorated):
    return signature(clear) if decorated else lambda x: clear(signature.bind(x).views[0])


def bytes_on(device):
    return torch.ones(64, dtype=torch.uint8).to(f"cuda:{device}")


@decorated_or_control
@pytest.mark.parametrize("device", [0, pytest.param(1, marks=two_devices)])
@pytest.mark.parametrize("source", ["tensor", "interface"])
def test_on_a_fresh_thread(source, device, decorated):
    x = bytes_on(device)
    array = x if source == "tensor" else Interface(x, shape=(64,), typestr="|u1")
    found = on_new_thread(lambda: launcher(decorated)(array))
    torch.cuda.synchronize(device)
    assert found == (("SUCCESS", device) if decorated else ("INVALID_CONTEXT", None))
    assert set(x.tolist()) == {0 if decorated else 1}


def test_an_operator_on_a_fresh_thread():
    found, x = [], bytes_on(0)
    operator = signature.op("contexts::clear")(lambda x: found.append(clear(x)))
    on_new_thread(lambda: operator(x))
    assert found == [("SUCCESS", 0)]


def test_a_cpp_function_on_a_fresh_thread(m):
    found, x = [], torch.ones(4).cuda()
    on_new_thread(lambda: m.launch(x, -1, lambda *_: found.append(current_context()), True))
    assert found == [current_context()] != [on_new_thread(current_context)]


def in_a_new_process(decorated, program):
    """Torch's threads keep a context once they have one."""
    lines = [f"import sys; sys.path.append({str(Path(__file__).parent)!r})"]
    lines += ["from test_launch_context import *", f"launch = launcher({decorated})"]
    return run_quietly("\n".join([*lines, textwrap.dedent(program)])).strip()


@decorated_or_control
def test_in_a_backward_pass(decorated):
    program = """
        class Clears(torch.autograd.Function):
            forward = staticmethod(lambda _, w: w.view_as(w))
            backward = staticmethod(lambda _, grad: print(*launch(x)))
        x, w = bytes_on(0), torch.empty(4, device="cuda", requires_grad=True)
        Clears.apply(w).backward(torch.empty(4, device="cuda"))
    """
    expected = "SUCCESS 0" if decorated else "INVALID_CONTEXT None"
    assert in_a_new_process(decorated, program) == expected


@two_devices
@decorated_or_control
def test_on_the_second_device(decorated):
    x, before = bytes_on(1), current_context()
    assert launcher(decorated)(x)[1] == (1 if decorated else 0)
    assert (torch.cuda.current_device(), current_context()) == (0, before)


@two_devices
@decorated_or_control
def test_where_torch_has_not_yet_told_the_driver_of_its_device(decorated):
    """Torch goes back to device 0 only in its own books, as long as that has no context."""
    program = """
        bytes_on(1)
        x = on_new_thread(lambda: bytes_on(0))
        print(torch.cuda.current_device(), launch(x)[1], torch.cuda.current_device())
    """
    assert in_a_new_process(decorated, program) == f"0 {0 if decorated else 1} 0"


@stand_in.required
def test_the_users_own_context_on_that_device_stays():
    x = bytes_on(0)
    with second_context() as context:
        assert signature(lambda x: current_context())(x) == current_context() == int(context)


@pytest.mark.skipif(sys.platform != "linux", reason="opens the driver by its Linux name")
@decorated_or_control
def test_without_cuda_bindings(decorated):
    program = f"""
        import ctypes, sys, threading, torch
        from torchbridge import Signature, Spec
        x, library = torch.ones(4).cuda(), ctypes.CDLL("libcuda.so.1")
        sys.modules["cuda.bindings"] = None
        ask = lambda x: print(library.cuCtxGetDevice(ctypes.byref(ctypes.c_int())))
        threading.Thread(target=Signature(x=Spec())(ask) if {decorated} else ask, args=[x]).start()
    """
    assert run_quietly(program) == ("0\n" if decorated else "201\n")
