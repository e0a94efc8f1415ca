"""rmsnorm(x, weight, eps=1e-6, out=None) normalises the last axis of x."""

from torch import Tensor

from ._kernels import rmsnorm, rmsnorm_backward

__all__ = ["rmsnorm"]


@rmsnorm.backward
def _(grad_out: Tensor, x: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    return rmsnorm_backward(grad_out, x, weight, eps)
