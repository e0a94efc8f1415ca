"""Small operators of each kind, and ways to see and to choose the route of a call."""

import contextlib
import functools
import itertools

import numpy as np
import pytest
import torch
from torch.utils.checkpoint import checkpoint

from torchbridge import Signature, Spec

RELEASE = tuple(map(int, torch.__version__.split(".")[:2]))
names = (f"small::op{i}" for i in itertools.count())
one_to_one = Signature(x=Spec("float32"), out=Spec(like="x", allocate=True))

FORMS = {
    "eager": lambda f: f,
    "dynamo": lambda f: torch.compile(f, fullgraph=True, backend="eager"),
    "aot_eager": lambda f: torch.compile(f, fullgraph=True, backend="aot_eager"),
    "inductor": lambda f: torch.compile(f, fullgraph=True),
}


def checkpointed(function):
    return lambda *args: checkpoint(function, *args, use_reentrant=False)


def leaf(*shape, dtype=torch.float32):
    return (torch.rand(*shape, dtype=dtype) + 1).requires_grad_()


@functools.cache
def lasting_library(namespace):
    """Before torch 2.14, torch.ops keeps a freed operator, and Inductor's import then fails."""
    return torch.library.Library(namespace, "FRAGMENT")


def doubling(x, out=None):
    np.multiply(x.numpy(), 2, out=out.numpy())


def new_double(gradient=False, name=None):
    operator = one_to_one.op(name or next(names))(doubling)
    if gradient:
        operator.backward(lambda grad_out: 2 * grad_out)
    return operator


double = new_double(name="small::double")


@Signature(x=Spec("float32", writes=True)).op("small::triple_")
def triple_(x):
    x.numpy()[...] *= 3


@one_to_one.op("small::square")
def square(x, out=None):
    np.square(x.numpy(), out=out.numpy())


@square.backward
def _(grad_out, x):
    return 2 * x * grad_out


@contextlib.contextmanager
def calls_by_torch_ops():
    """Gives a list that gains the name of each operator that is called by torch.ops."""
    calls, kind = [], type(torch.ops.small.double.default)
    real = kind.__call__

    def noting(operator, /, *args, **kwargs):
        calls.append(operator.name())
        return real(operator, *args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kind, "__call__", noting)
        yield calls


@contextlib.contextmanager
def no_fast_path():
    """As on a torch that cannot say whether a profiler runs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.autograd.profiler, "_is_profiler_enabled", 0)
        yield
