"""What the compiler could do to an operator that eager code would not."""

import numpy as np
import pytest
import torch
from operators import RELEASE, names, one_to_one

from torchbridge import Signature, Spec


@one_to_one.op("inductor_tests::reverse")
def reverse(x, out=None):
    for i, value in enumerate(x.numpy()[::-1]):
        out.numpy()[i] = value


def test_a_clone_that_keeps_an_input_from_its_output_is_kept():
    def inside(x):
        y = x + 1
        return reverse(y.clone(), out=y)

    assert torch.compile(inside, fullgraph=True)(torch.arange(4.0)).tolist() == [4, 3, 2, 1]
    x = torch.arange(4.0)
    torch.compile(lambda x: reverse(x.clone(), out=x), fullgraph=True)(x)
    assert x.tolist() == [3, 2, 1, 0]


@pytest.mark.parametrize("copy", [False, True])
def test_a_clone_for_alignment_is_kept_or_the_remedy_works(copy):
    signature = Signature(x=Spec(align=16, copy=copy), out=Spec(like="x", allocate=True))
    operator = signature.op(next(names))(lambda x, out: np.copyto(out.numpy(), x.numpy()))
    try:
        result = torch.compile(lambda x: operator(x[1:].clone()), fullgraph=True)(torch.arange(3.0))
    except ValueError as error:
        assert not copy and "declare copy=True" in str(error)
    else:
        assert result.tolist() == [1, 2]


@Signature(q=Spec(writes=True), k=Spec(writes=True)).op("inductor_tests::both_")
def both_(q, k):
    q.numpy()[:] += 1
    k.numpy()[:] += 2


@pytest.mark.skipif(RELEASE < (2, 13), reason="a fault of Inductor's, which the manual names")
def test_two_chunks_that_are_inputs_of_the_graph():
    buffer = torch.arange(0.0, 80, 10).view(2, 4)
    torch.compile(lambda q, k: both_(q, k), fullgraph=True)(*buffer.chunk(2, 1))
    assert buffer.tolist() == [[1, 11, 22, 32], [41, 51, 62, 72]]


@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_random_kernel_is_neither_merged_nor_replayed(requires_grad):
    if requires_grad and RELEASE < (2, 14):
        pytest.skip("a fault of the compiler's, which the manual names")
    calls = []

    @one_to_one.op(next(names), tags=torch.Tag.nondeterministic_seeded)
    def noise(x, out=None):
        calls.append(None)
        out.numpy()[:] = len(calls)

    noise.backward(lambda grad_out, out: grad_out * out)
    x = torch.ones(2, requires_grad=requires_grad)
    result = torch.compile(lambda x: noise(x) + noise(x), fullgraph=True)(x)
    assert result.tolist() == [3, 3]
    if requires_grad:
        assert torch.autograd.grad(result.sum(), x)[0].tolist() == [3, 3]
