"""RMSNorm on rows that may be a slice of wider ones, as a torch operator with a gradient."""

from typing import Any

import torch
from c_kernels import library

from torchbridge import Signature, Spec, StridedView

signature = Signature(
    "D % 4 == 0",
    "ld % 4 == 0",
    x=Spec("float32", ("T", "D"), strides=("ld", 1), align=16, device="cpu"),
    weight=Spec(like="x", shape=("D",), contiguous=True, device="cpu"),
    out=Spec(like="x", contiguous=True, device="cpu", allocate=True, restrict=True),
)


@signature.op("example::rmsnorm")
def rmsnorm(
    x: StridedView, weight: StridedView, eps: float, out: StridedView, *, T: int, D: int, ld: int
) -> None:
    library.rmsnorm(x, weight, out, T, D, ld, eps)


def save_inputs(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    x, weight, ctx.eps = inputs
    ctx.save_for_backward(x, weight)


def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, None]:
    x, weight = ctx.saved_tensors
    scale = torch.rsqrt(x.square().mean(1, keepdim=True) + ctx.eps)
    unit, weighted = x * scale, grad * weight
    along = (weighted * unit).mean(1, keepdim=True)
    return scale * (weighted - unit * along), (grad * unit).sum(0), None


torch.library.register_autograd("example::rmsnorm", backward, setup_context=save_inputs)


def main() -> None:
    x, weight = torch.randn(5, 96)[:, 32:64], torch.randn(32)
    expected = torch.nn.functional.rms_norm(x, (32,), weight, 1e-6)
    torch.testing.assert_close(rmsnorm(x, weight, 1e-6), expected)
    print("RMSNorm agrees with torch")


if __name__ == "__main__":
    main()
