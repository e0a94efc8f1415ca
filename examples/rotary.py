"""Rotary embedding, in place, on the q and k slices of one fused buffer."""

import torch
from c_kernels import library

from torchbridge import Signature, Spec, StridedView

in_place = {"device": "cpu", "writes": True, "restrict": True}
signature = Signature(
    "D % 2 == 0",
    q=Spec("float32", ("T", "H", "D"), strides=("ldq", "D", 1), **in_place),
    k=Spec("float32", ("T", "G", "D"), strides=("ldk", "D", 1), **in_place),
    angles=Spec("float32", ("T", "D//2"), contiguous=True, device="cpu"),
)


@signature.op("example::rotary_")
def rotary_(q: StridedView, k: StridedView, angles: StridedView, *, ldq: int, ldk: int) -> None:
    library.rotate(q, angles, *q.shape, ldq)
    library.rotate(k, angles, *k.shape, ldk)


def rotated(x: torch.Tensor, angles: torch.Tensor) -> torch.Tensor:
    turned = torch.complex(*x.chunk(2, -1)) * torch.exp(1j * angles[:, None])
    return torch.cat([turned.real, turned.imag], -1)


def main() -> None:
    qkv = torch.randn(7, 4 + 2 + 2, 16)
    angles = torch.outer(torch.arange(7.0), 1e4 ** -(torch.arange(8) / 8))
    q, k, v = qkv.split([4, 2, 2], 1)
    expected = torch.cat([rotated(q, angles), rotated(k, angles), v], 1)
    rotary_(q, k, angles)
    torch.testing.assert_close(qkv, expected)
    print("the rotary embedding agrees with torch")


if __name__ == "__main__":
    main()
