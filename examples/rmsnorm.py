"""RMSNorm on rows that may be a slice of wider ones, as a torch operator with a gradient."""

import torch
from c_kernels import library
from torch import Tensor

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


@rmsnorm.backward
def gradients(grad_out: Tensor, x: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    scale = torch.rsqrt(x.square().mean(1, keepdim=True) + eps)
    unit, weighted = x * scale, grad_out * weight
    along = (weighted * unit).mean(1, keepdim=True)
    return scale * (weighted - unit * along), (grad_out * unit).sum(0)


def main() -> None:
    x, weight = torch.randn(5, 96)[:, 32:64], torch.randn(32)
    expected = torch.nn.functional.rms_norm(x, (32,), weight, 1e-6)
    torch.testing.assert_close(rmsnorm(x, weight, 1e-6), expected)
    print("RMSNorm agrees with torch")


if __name__ == "__main__":
    main()
