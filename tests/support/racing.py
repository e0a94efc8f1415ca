"""Races that are won or lost by a wide margin, on a GPU or on the stand-in."""

import functools
import itertools

import pytest
import stand_in
import torch

import torchbridge

COUNT = 1024
ordered_or_control = pytest.mark.parametrize("ordered", [True, False], ids=["ordered", "control"])


@functools.cache
def _side_streams():
    # Torch goes round a pool for each priority, so no other Stream() is ever one of these.
    return itertools.cycle([torch.cuda.Stream(priority=-1) for _ in range(3)])


def side_stream():
    """One of only three, since streams that share a hardware queue never race."""
    return next(_side_streams())


def stream_of(handle):
    return torch.cuda.ExternalStream(handle) if handle > 1 else torch.cuda.default_stream()


def stall():
    """Keeps the current stream busy for a tenth of a second; on the stand-in, until a wait."""
    if stand_in.ACTIVE:
        stand_in.stall(torch.cuda.current_stream().cuda_stream)
    else:
        torch.cuda._sleep(200_000_000)


@functools.cache
def _constants(device):
    return torch.arange(4.0).repeat_interleave(COUNT).view(4, COUNT).to(device)


def fill(tensor, value):
    """With 0, 1, 2 or 3. The stand-in runs copies, but no kernel."""
    if stand_in.ACTIVE:
        return tensor.copy_(_constants(tensor.device)[value])
    return tensor.fill_(value)


def zeros():
    """Also loads the kernels that the races use, since loading one waits for the device."""
    tensor = fill(torch.empty(COUNT, device="cuda"), 0)
    if not stand_in.ACTIVE:
        tensor.copy_(tensor.clone())
        torch.cuda._sleep(1)
    torch.cuda.synchronize()
    return tensor


def write_ones_late(tensor):
    stall()
    fill(tensor, 1)


def unordered(view):
    """The view's memory as a tensor that knows nothing of streams."""
    return torchbridge.from_blob(view.ptr, view.shape, dtype=view.dtype, device="cuda")


def copy_on(stream, source, out):
    with torch.cuda.stream(stream):
        out.copy_(source)


def settled(tensor):
    torch.cuda.synchronize()
    return set(tensor.tolist())


class Race:
    """A late write on one stream, and a read on another. It has its memory from the start."""

    def __init__(self):
        self.written, self.read = zeros(), zeros()

    def is_ordered(self, first, second, action):
        with torch.cuda.stream(first):
            write_ones_late(self.written)
        action()
        assert not first.query(), "the host must not block"
        copy_on(second, self.written, self.read)
        second.synchronize()
        first.synchronize()
        return set(self.read.tolist()) == {1}


def makes_wait(first, second, action):
    """Whether `action()` makes stream `second` wait for the work on `first`."""
    return Race().is_ordered(first, second, action)
