"""The gated activation as a Triton kernel, which takes views as pointers. It needs a GPU."""

import torch
import triton
import triton.language as tl

from torchbridge import Signature, Spec, StridedView

BLOCK = 256


@triton.jit
def kernel(
    x: tl.tensor, out: tl.tensor, size: tl.int32, half: tl.int32, BLOCK: tl.constexpr
) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    gate_at = x + at // half * half + at
    gate = tl.load(gate_at, at < size).to(tl.float32)
    tl.store(out + at, gate * tl.sigmoid(gate) * tl.load(gate_at + half, at < size), at < size)


@Signature(
    "N % 2 == 0",
    x=Spec(("float16", "float32"), (..., "N"), contiguous=True, index="int32", device="cuda"),
    out=Spec(like="x", shape=(..., "N//2"), contiguous=True, allocate=True, restrict=True),
)
def swiglu(x: StridedView, out: StridedView, *, N: int) -> None:
    # Triton launches on the current device and stream, and both are those of the arguments.
    kernel[(triton.cdiv(out.size, BLOCK),)](x, out, out.size, N // 2, BLOCK)


def main() -> None:
    x = torch.randn(3, 50, 200, device="cuda")
    gates, values = x.chunk(2, -1)
    torch.testing.assert_close(swiglu(x), torch.nn.functional.silu(gates) * values)
    print("the Triton kernel agrees with torch")


if __name__ == "__main__":
    main()
