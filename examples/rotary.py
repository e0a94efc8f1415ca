"""Rotary embedding, in place, on the q and k slices of one fused buffer, with its gradient."""

from collections.abc import Callable

import torch
from c_kernels import library
from torch import Tensor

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


@rotary_.backward
def _(
    grad_q: Tensor, grad_k: Tensor, angles: Tensor, needs_angles: bool
) -> tuple[Tensor, Tensor, None]:
    if needs_angles:
        raise NotImplementedError("these angles cannot be learned; detach them")
    # Autograd may have other uses for the gradients that it passes, so they must not be written.
    old_q, old_k = (one.clone(memory_format=torch.contiguous_format) for one in (grad_q, grad_k))
    rotary_(old_q, old_k, -angles)
    return old_q, old_k, None


def rotated(x: Tensor, angles: Tensor) -> Tensor:
    turned = torch.complex(*x.chunk(2, -1)) * torch.exp(1j * angles[:, None])
    return torch.cat([turned.real, turned.imag], -1)


def ours(qkv: Tensor, angles: Tensor) -> Tensor:
    # Slices, since autograd cannot record a write to what split() or chunk() gives.
    rotary_(qkv[:, :4], qkv[:, 4:6], angles)
    return qkv


def torchs(qkv: Tensor, angles: Tensor) -> Tensor:
    return torch.cat([rotated(qkv[:, :6], angles), qkv[:, 6:]], 1)


def train(embed: Callable[[Tensor, Tensor], Tensor]) -> list[Tensor]:
    """Three steps for the projection of four heads of q, two of k and two of v."""
    torch.manual_seed(0)
    tokens, target = torch.randn(7, 32), torch.randn(7, 8, 16)
    angles = torch.outer(torch.arange(7.0), 1e4 ** -(torch.arange(8) / 8))
    projection = torch.nn.Linear(32, 8 * 16)
    optimizer, found = torch.optim.SGD(projection.parameters(), lr=1), []
    for _ in range(3):
        optimizer.zero_grad()
        qkv = embed(projection(tokens).view(7, 8, 16), angles)
        torch.nn.functional.mse_loss(qkv, target).backward()
        optimizer.step()
        found += [qkv.detach(), projection.weight.grad]
    return found


def main() -> None:
    torch.testing.assert_close(train(ours), train(torchs))
    print("the rotary embedding agrees with torch")


if __name__ == "__main__":
    main()
