"""Races that are won or lost by a wide margin."""

import functools
import itertools

import pytest
import torch

import torchbridge

COUNT = 1024
ordered_or_control = pytest.mark.parametrize("ordered", [True, False], ids=["ordered", "control"])


@functools.cache
def _side_streams():
    return itertools.cycle([torch.cuda.Stream() for _ in range(3)])


def side_stream():
    """One of only three, since streams that share a hardware queue never race."""
    return next(_side_streams())


def stall():
    """Keeps the current stream busy for about a tenth of a second."""
    torch.cuda._sleep(200_000_000)


def zeros():
    """Also loads the kernels that the races use, since loading one waits for the device."""
    tensor = torch.zeros(COUNT, device="cuda")
    tensor.fill_(0).copy_(tensor.clone())
    torch.cuda._sleep(1)
    torch.cuda.synchronize()
    return tensor


def write_ones_late(tensor):
    stall()
    tensor.fill_(1)


def unordered(view):
    """The view's memory as a tensor that knows nothing of streams."""
    return torchbridge.from_blob(view.ptr, view.shape, dtype=view.dtype, device="cuda")


def copy_on(stream, source, out):
    with torch.cuda.stream(stream):
        out.copy_(source)


def settled(tensor):
    torch.cuda.synchronize()
    return set(tensor.tolist())
