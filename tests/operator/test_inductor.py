"""What the compiler could do to an operator that eager code would not."""

import os
import textwrap

import numpy as np
import pytest
import torch
from operators import RELEASE, names, one_to_one
from support import run_python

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


PROGRAM = """
    import sys, torch, torch._inductor.config
    from torch._dynamo.utils import counters
    from torchbridge import Signature, Spec

    torch._inductor.config.cpp.vec_isa_ok = False  # Finding out takes seconds.
    size, factor = map(int, sys.argv[1:])
    signature = Signature(x=Spec(), out=Spec(like="x", shape=size, allocate=True))
    operator = signature.op("cached::fill")(lambda x, out: out.numpy().fill(1))
    @Signature(x=Spec(), out=Spec(like="x", shape=(), allocate=True)).op("cached::total")
    def total(x, factor: int, out=None):
        out.numpy().fill(factor * x.numpy().sum())
    def helper(grad):
        return total(grad, factor)
    if factor:
        operator.backward(lambda grad_out: helper(grad_out))
    x = torch.ones((), requires_grad=True)
    print(torch.compile(lambda x: total(torch.ops.cached.fill(x), 1))(x.detach()).item())
    by_ops = torch.compile(lambda x: torch.ops.cached.fill(x))
    for compiled in torch.compile(lambda x: operator(x)), by_ops:
        y = compiled(x)
        if factor:
            print(torch.autograd.grad(y.sum(), x)[0].item())
    print(counters["inductor"]["fxgraph_cache_miss"] > 0)
"""


def test_the_cache_on_disk_serves_only_the_same_declaration_and_gradient(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", os.fspath(tmp_path))
    for arguments, expected in [
        ("2 0", "2.0 True"),
        ("3 2", "3.0 6.0 6.0 True"),
        ("3 5", "3.0 15.0 15.0 True"),
        ("3 5", "3.0 15.0 15.0 False"),
    ]:
        done = run_python("-c", textwrap.dedent(PROGRAM), *arguments.split())
        assert done.stdout.split() == expected.split()


def test_a_new_declaration_is_compiled_anew_in_the_same_process():
    name, before = next(names), torch.compiler.config.cache_key_tag
    handle = None
    for size in 2, 3:
        signature = Signature(x=Spec(), out=Spec(like="x", shape=size, allocate=True))
        signature.op(name)(lambda x, out: out.numpy().fill(1))
        op = getattr(torch.ops.small, name.partition("::")[2])
        handle = handle or torch.compile(lambda x: op(x).mean() * len(op(x)), backend="aot_eager")  # noqa: B023
        with torch.compiler.config.patch(cache_key_tag="mine"):
            assert handle(torch.ones(1)) == size
            assert torch.compiler.config.cache_key_tag.startswith("mine|torchbridge:")
    assert torch.compiler.config.cache_key_tag == before
