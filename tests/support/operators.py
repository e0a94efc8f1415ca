"""Small operators of each kind, and a way to keep their calls off the short way."""

import contextlib
import itertools
import sysconfig

import numpy as np
import pytest
import torch

from torchbridge import Signature, Spec

RELEASE = tuple(map(int, torch.__version__.split(".")[:2]))
HAS_SHORT_WAY = not sysconfig.get_config_var("Py_GIL_DISABLED")
names = (f"small::op{i}" for i in itertools.count())
one_to_one = Signature(x=Spec("float32"), out=Spec(like="x", allocate=True))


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
def watching_the_long_way():
    """Gives a list that gains an item for each call that goes that way."""
    from torchbridge._operator import gradients

    calls, real = [], gradients.call
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gradients, "call", lambda *args: calls.append(args[0]) or real(*args))
        yield calls


@contextlib.contextmanager
def short_way_shut():
    from torchbridge._operator.definition import Definition, definitions

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Definition, "decide_on_short_way", lambda self: None)
        for definition in definitions.values():
            patch.setattr(definition, "short_way", None)
        yield
