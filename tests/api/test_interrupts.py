"""Ctrl-C at any point: a call raises or succeeds, never both, and leaks nothing."""

import gc
import itertools
import json
import signal
import sys

import numpy as np
import pytest
import storm
import torch
from capsules import Producer
from support import run_python

from torchbridge import Spec, from_blob, view


@pytest.fixture(scope="module")
def storms(probe):
    if not hasattr(signal, "setitimer"):
        pytest.skip("the signals come from a POSIX interval timer")
    return run_python(storm.__file__, probe.__file__)


@pytest.mark.parametrize("way", storm.REPORTS)
def test_real_signals(way, storms):
    counts = json.loads(storms.stdout)[way]
    assert counts.pop("interrupted") > 0
    del counts["returned"]
    assert {fault: count for fault, count in counts.items() if count} == {}


def test_real_signals_make_no_noise(storms):
    assert storms.stderr == ""


class Three:
    def __index__(self):
        return 3


@pytest.mark.parametrize("dtype", ["float32", "bits8"])
def test_from_blob_interrupted_at_each_step_of_python(dtype):
    memory = np.ones(3, np.float32)
    address = memory.ctypes.data
    for steps in itertools.count():
        countdown, freed, outcome = itertools.count(steps, -1), [], None

        def interrupt(frame, event, argument, countdown=countdown):
            if next(countdown) == 0:
                raise KeyboardInterrupt
            return interrupt

        before = sys.gettrace()
        sys.settrace(interrupt)
        try:
            outcome = from_blob(address, [Three()], dtype=dtype, deleter=freed.append)
        except KeyboardInterrupt as error:
            outcome = error  # Its traceback may keep a half-made tensor.
        finally:
            sys.settrace(before)
        succeeded = isinstance(outcome, torch.Tensor)
        del outcome
        gc.collect(1)
        assert freed == [address] * succeeded
        if succeeded:
            break
    assert steps > 0


def interrupt(*_, **__):
    raise KeyboardInterrupt


class Interrupting:
    __index__ = interrupt


def producer_with(**members):
    return type("Interrupted", (Producer,), members)(legacy=True)


def offering(name):
    return type("Interrupted", (), {name: property(interrupt)})()


@pytest.mark.parametrize(
    "call",
    [
        lambda: view(np.ones(2)).__dlpack__(max_version=(Interrupting(), 0)),
        lambda: view(np.ones(2)).__dlpack__(dl_device=map(interrupt, [1, 0])),
        lambda: view(np.ones(2)).view(shape=[Interrupting()]),
        lambda: view(np.ones(2), stream=Interrupting()),
        lambda: from_blob(Interrupting(), 0, dtype="uint8"),
        lambda: from_blob(0, map(interrupt, [1]), dtype="uint8"),
        lambda: Spec(align=Interrupting()),
        lambda: view(producer_with(__dlpack__=interrupt)),
        lambda: view(producer_with(__dlpack_device__=interrupt)),
        lambda: view(offering("__dlpack__")),
        lambda: view(offering("__array_interface__")),
        lambda: view(offering("__cuda_array_interface__")),
        lambda: storm.signature.bind(offering("__array_interface__"), None),
    ],
)
def test_an_interrupt_in_the_callers_own_code_is_passed_on(call):
    with pytest.raises(KeyboardInterrupt):
        call()
