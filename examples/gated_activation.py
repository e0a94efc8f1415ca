"""A gated activation: any leading axes, and an output half as wide as the input."""

import math

import torch
from c_kernels import library

from torchbridge import Signature, Spec, StridedView


@Signature(
    "N % 2 == 0",
    x=Spec("float32", ("*B", "N"), contiguous=True, device="cpu"),
    out=Spec(
        "float32", ("*B", "N//2"), contiguous=True, device="cpu", allocate=True, restrict=True
    ),
)
def swiglu(x: StridedView, out: StridedView, *, B: tuple[int, ...], N: int) -> None:
    library.silu_and_multiply(x, out, math.prod(B), N // 2)


def main() -> None:
    for shape in [(6,), (3, 8), (2, 3, 4, 10), (0, 4)]:
        x = torch.randn(shape)
        gates, values = x.chunk(2, -1)
        torch.testing.assert_close(swiglu(x), torch.nn.functional.silu(gates) * values)
    print("the gated activation agrees with torch")


if __name__ == "__main__":
    main()
