"""A non-torch kernel as a torch operator, with a gradient, under torch.compile."""

import tempfile
from typing import Any

import torch
from toolchain import EXAMPLES, build_extension

from torchbridge import Signature, Spec

with tempfile.TemporaryDirectory() as directory:
    kernel = build_extension(EXAMPLES / "matmul.cpp", directory).matmul

checked_kernel = Signature(
    a=Spec("float64", ("M", "K"), device="cpu"),
    b=Spec("float64", ("K", "N"), device="cpu"),
    out=Spec("float64", ("M", "N"), device="cpu", writes=True),
)(lambda a, b, out: kernel(a, b, out))


@torch.library.custom_op("example::matmul", mutates_args=())
def matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    out = a.new_empty(a.shape[0], b.shape[1])
    checked_kernel(a, b, out)
    return out


@matmul.register_fake
def _(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return a.new_empty(a.shape[0], b.shape[1])


def save_inputs(ctx: Any, inputs: tuple[torch.Tensor, ...], output: torch.Tensor) -> None:
    ctx.save_for_backward(*inputs)


def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    a, b = ctx.saved_tensors
    return matmul(grad, b.T), matmul(a.T, grad)


matmul.register_autograd(backward, setup_context=save_inputs)

a = torch.randn(3, 4, dtype=torch.float64, requires_grad=True)
b = torch.randn(4, 5, dtype=torch.float64, requires_grad=True)
assert torch.autograd.gradcheck(matmul, (a, b))

compiled = torch.compile(lambda a, b: matmul(a, b).relu().sum(), fullgraph=True)
expected = (a @ b).relu().sum()
torch.testing.assert_close(compiled(a, b), expected)
torch.testing.assert_close(
    torch.autograd.grad(compiled(a, b), (a, b)), torch.autograd.grad(expected, (a, b))
)
print("gradcheck and torch.compile(fullgraph=True) agree with torch")
