"""An RMSNorm and a cross entropy in Triton, forward and backward, as torch operators.

Each launcher gets tensors, so Triton's autotuner works. Without a GPU, set TRITON_INTERPRET=1.
"""

import os
import timeit
from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from torchbridge import Signature, Spec

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
REAL = "float32", "float16"
IGNORED = -100


def time_on_the_host(call: Callable[[], None], quantiles: list[float]) -> list[float]:
    return [timeit.timeit(call, number=2)] * len(quantiles)


def tuned(key: str, **arguments: list[str]) -> Any:
    """The autotuner runs a kernel many times, and must undo what each run did to `arguments`."""
    configs = [triton.Config({}, num_warps=warps) for warps in (4, 8)]
    timer = time_on_the_host if INTERPRETED else None
    return triton.autotune(configs, [key], do_bench=timer, **arguments)


@triton.jit
def norm_kernel(
    x: tl.tensor,
    weight: tl.tensor,
    y: tl.tensor,
    rstd: tl.tensor,
    D: tl.int32,
    eps: tl.float32,
    BLOCK: tl.constexpr,
) -> None:
    row, at = tl.program_id(0), tl.arange(0, BLOCK)
    values = tl.load(x + row * D + at, at < D, 0).to(tl.float32)
    scale = 1 / tl.sqrt(tl.sum(values * values) / D + eps)
    tl.store(rstd + row, scale)
    tl.store(y + row * D + at, values * scale * tl.load(weight + at, at < D, 0), at < D)


@triton.jit
def norm_backward_kernel(
    grad: tl.tensor,
    x: tl.tensor,
    weight: tl.tensor,
    rstd: tl.tensor,
    dx: tl.tensor,
    dw: tl.tensor,
    D: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    row, at = tl.program_id(0), tl.arange(0, BLOCK)
    scale = tl.load(rstd + row)
    unit = tl.load(x + row * D + at, at < D, 0) * scale
    given = tl.load(grad + row * D + at, at < D, 0).to(tl.float32)
    weighted = given * tl.load(weight + at, at < D, 0)
    tl.store(dx + row * D + at, scale * (weighted - unit * tl.sum(weighted * unit) / D), at < D)
    if dw is not None:
        tl.atomic_add(dw + at, given * unit, at < D)


# The autotuner cannot reset a dw that is None, so a frozen weight gets the kernel untuned.
tuned_norm_backward_kernel = tuned("D", reset_to_zero=["dw"])(norm_backward_kernel)
NORM = {
    "x": Spec(REAL, ("*B", "D"), contiguous=True, copy=True, index="int32"),
    "weight": Spec(like="x", shape="D", contiguous=True, copy=True),
}
LIKE_X = Spec(like="x", contiguous=True, allocate=True)


@Signature(
    "0 < D <= 65536",
    **NORM,
    y=LIKE_X,
    rstd=Spec("float32", "prod(B)", contiguous=True, allocate=True),
).op("triton_training::norm", tensors=True)
def norm(x: Tensor, weight: Tensor, eps: float, y: Tensor, rstd: Tensor, *, D: int) -> None:
    norm_kernel[(len(rstd),)](x, weight, y, rstd, D, eps, triton.next_power_of_2(D))


@Signature(
    grad=Spec(like="x", contiguous=True, copy=True),
    **NORM,
    rstd=Spec("float32", "prod(B)", contiguous=True),
    with_dw=bool,
    dx=LIKE_X,
    dw=Spec("float32", "D", contiguous=True, allocate="with_dw", fill=0),
).op("triton_training::norm_backward", tensors=True)
def norm_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    rstd: Tensor,
    with_dw: bool,
    dx: Tensor,
    dw: Tensor | None,
    *,
    D: int,
) -> None:
    block = triton.next_power_of_2(D)
    kernel = norm_backward_kernel if dw is None else tuned_norm_backward_kernel
    kernel[(len(rstd),)](grad, x, weight, rstd, dx, dw, D, BLOCK=block)


@norm.backward
def _(
    grad_y: Tensor, x: Tensor, weight: Tensor, rstd: Tensor, needs_weight: bool
) -> tuple[Tensor, Tensor | None]:
    return norm_backward(grad_y, x, weight, rstd, needs_weight)


@triton.jit
def loss_kernel(
    logits: tl.tensor,
    targets: tl.tensor,
    loss: tl.tensor,
    V: tl.int32,
    ld: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    row, at = tl.program_id(0), tl.arange(0, BLOCK)
    target = tl.load(targets + row)
    if target >= 0:
        values = tl.load(logits + row * ld + at, at < V, -float("inf")).to(tl.float32)
        shifted = values - tl.max(values)
        picked = tl.sum(tl.where(at == target, shifted, 0))
        tl.store(loss + row, tl.log(tl.sum(tl.exp(shifted))) - picked)


@tuned("V")
@triton.jit
def loss_backward_kernel(
    grad: tl.tensor,
    logits: tl.tensor,
    targets: tl.tensor,
    out: tl.tensor,
    V: tl.int32,
    ld: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    row, at = tl.program_id(0), tl.arange(0, BLOCK)
    target = tl.load(targets + row)
    values = tl.load(logits + row * ld + at, at < V, -float("inf")).to(tl.float32)
    powers = tl.exp(values - tl.max(values))
    slope = (powers / tl.sum(powers) - (at == target)) * tl.load(grad + row)
    tl.store(out + row * V + at, tl.where(target >= 0, slope, 0), at < V)


LOGITS = Spec(REAL, ("N", "V"), strides=("ld", 1), index="int32", copy=True)
TARGETS = Spec("int64", "N", contiguous=True, copy=True)


@Signature(
    "0 < V <= 65536",
    logits=LOGITS,
    targets=TARGETS,
    loss=Spec("float32", "N", contiguous=True, allocate=True, fill=0),
).op("triton_training::cross_entropy", tensors=True)
def cross_entropy(logits: Tensor, targets: Tensor, loss: Tensor, *, V: int, ld: int) -> None:
    loss_kernel[(len(loss),)](logits, targets, loss, V, ld, triton.next_power_of_2(V))


@Signature(
    grad=Spec("float32", "N", contiguous=True, copy=True),
    logits=LOGITS,
    targets=TARGETS,
    out=Spec(like="logits", contiguous=True, allocate=True),
).op("triton_training::cross_entropy_backward", tensors=True)
def cross_entropy_backward(
    grad: Tensor, logits: Tensor, targets: Tensor, out: Tensor, *, V: int, ld: int
) -> None:
    block = triton.next_power_of_2(V)
    loss_backward_kernel[(len(grad),)](grad, logits, targets, out, V, ld, BLOCK=block)


@cross_entropy.backward
def _(grad_loss: Tensor, logits: Tensor, targets: Tensor) -> tuple[Tensor, None]:
    """The gradient is the only tensor of the logits' size that a step allocates."""
    return cross_entropy_backward(grad_loss, logits, targets), None


def ours(x: Tensor, weight: Tensor, targets: Tensor) -> Tensor:
    return cross_entropy(norm(x, weight, 1e-6)[0].flatten(0, 1)[:, 1:], targets)


def torchs(x: Tensor, weight: Tensor, targets: Tensor) -> Tensor:
    logits = torch.nn.functional.rms_norm(x, weight.shape, weight, 1e-6).flatten(0, 1)[:, 1:]
    return torch.nn.functional.cross_entropy(logits, targets, reduction="none")


def main() -> None:
    device = "cpu" if INTERPRETED else "cuda"
    compiled = torch.compile(ours, fullgraph=True, dynamic=True, backend="aot_eager")
    # Each new width is tuned again.
    for model, width, is_frozen in (ours, 50, False), (compiled, 70, False), (compiled, 70, True):
        x = torch.randn(width, 3, 2, device=device).permute(2, 1, 0).requires_grad_()
        weight = torch.randn(width, device=device, requires_grad=not is_frozen)
        targets = torch.tensor([3, 0, IGNORED, 48, 7, 7], device=device)
        losses = [form(x, weight, targets) for form in (model, torchs)]
        torch.testing.assert_close(*losses)
        trained = [x] if is_frozen else [x, weight]
        torch.testing.assert_close(*(torch.autograd.grad(one.sum(), trained) for one in losses))
    print("the Triton kernels and their gradients agree with torch")


if __name__ == "__main__":
    main()
