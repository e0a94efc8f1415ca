"""Ctrl-C, as a real signal inside each driver call of a wait on a device that is not current."""

import signal

import pytest
import stand_in
import torch
from cuda_arrays import Interface, checked, current_context, driver

from torchbridge import Signature, Spec, view

pytestmark = [stand_in.required, pytest.mark.usefixtures("cuda")]


@pytest.fixture(autouse=True)
def ctrl_c_raises():
    """A shell starts a background job with SIGINT ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize("wait", ["view", "bind", "export", "host"])
def test_the_threads_device_is_unchanged(wait):
    with torch.cuda.device(1):
        t, side = torch.empty(4, device="cuda"), torch.cuda.Stream()
        pinned = Interface(checked(driver.cuMemAllocHost(16)), 1)
    signature, own = Signature(x=Spec()), view(t)
    action = {
        "view": lambda: view(t, stream=side).release(),
        "bind": lambda: signature.bind(t, stream=side).release(),
        "export": lambda: own.__dlpack__(stream=side.cuda_stream),
        "host": lambda: view(pinned),
    }[wait]
    action()
    with stand_in.driver_calls() as calls:
        action()
    assert calls["cuStreamWaitEvent"] + calls["cuStreamSynchronize"] > 0

    before, changed_by = current_context(), []
    for function, count in calls.items():
        for nth in range(1, count + 1):
            with pytest.raises(KeyboardInterrupt), stand_in.interrupted(function, nth):
                action()
                current_context()  # Python runs a handler that is still pending at a call.
            if current_context() != before:
                changed_by.append((function, nth))
                checked(driver.cuCtxSetCurrent(before))
    assert (changed_by, torch.cuda.current_device()) == ([], 0)
