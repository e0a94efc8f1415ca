"""RMSNorm in CUDA source, forward and backward. It needs a GPU, but no toolkit and no compiler."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from torchbridge import Signature, Spec
from torchbridge.testing import Report, check

# One warp takes each row.
SOURCE = """
__device__ float sum_of_warp(float value) {
  for (int lanes = 16; lanes; lanes /= 2) value += __shfl_xor_sync(~0u, value, lanes);
  return value;
}

template <class T>
__device__ float scale_of(const T* row, int D, float eps) {
  float squares = 0;
  for (int i = threadIdx.x; i < D; i += 32) squares += float(row[i]) * float(row[i]);
  return rsqrtf(sum_of_warp(squares) / D + eps);
}

template <class T>
__global__ void forward(const T* x, const T* weight, T* out, int D, float eps) {
  const int64_t start = int64_t{blockIdx.x} * D;
  const float scale = scale_of(x + start, D, eps);
  for (int i = threadIdx.x; i < D; i += 32) {
    out[start + i] = float(x[start + i]) * scale * float(weight[i]);
  }
}

// grad_weight is null where the weight is frozen.
template <class T>
__global__ void backward(const T* grad, const T* x, const T* weight, T* grad_x, float* grad_weight,
                         int D, float eps) {
  const int64_t start = int64_t{blockIdx.x} * D;
  grad += start, x += start, grad_x += start;
  const float scale = scale_of(x, D, eps);
  float along = 0;
  for (int i = threadIdx.x; i < D; i += 32) {
    along += float(grad[i]) * float(weight[i]) * float(x[i]);
  }
  along = sum_of_warp(along) * scale * scale / D;
  for (int i = threadIdx.x; i < D; i += 32) {
    grad_x[i] = scale * (float(grad[i]) * float(weight[i]) - float(x[i]) * along);
    if (grad_weight) atomicAdd(grad_weight + i, float(grad[i]) * float(x[i]) * scale);
  }
}
"""

INPUTS = {
    "x": Spec(("float32", "float16", "bfloat16"), ("*B", "D"), contiguous=True, copy=True),
    "weight": Spec(like="x", shape="D", contiguous=True, copy=True),
    "eps": float,
}
LIKE_X = Spec(like="x", contiguous=True, allocate=True, restrict=True)


@Signature(**INPUTS, out=LIKE_X).cuda(
    "cuda_kernel::rmsnorm", SOURCE, "forward<dtype(x)><<<prod(B), 32>>>(x, weight, out, D, eps)"
)
def rmsnorm(x: Tensor, weight: Tensor, eps: float = 1e-6, out: Tensor | None = None) -> None:
    """Normalises the last axis of x."""


@Signature(
    grad=Spec(like="x", contiguous=True, copy=True),
    **INPUTS,
    trains_weight=bool,
    grad_x=LIKE_X,
    grad_weight=Spec("float32", "D", contiguous=True, allocate="trains_weight", fill=0),
).cuda(
    "cuda_kernel::rmsnorm_backward",
    SOURCE,
    "backward<dtype(x)><<<prod(B), 32>>>(grad, x, weight, grad_x, grad_weight, D, eps)",
)
def rmsnorm_backward(
    grad: Tensor, x: Tensor, weight: Tensor, eps: float, trains_weight: bool
) -> None:
    """Gives the gradients of x and of the weight."""


@rmsnorm.backward
def _(
    grad_out: Tensor, x: Tensor, weight: Tensor, eps: float, needs_weight: bool
) -> tuple[Tensor, Tensor | None]:
    return rmsnorm_backward(grad_out, x, weight, eps, needs_weight)


def reference(x: Tensor, weight: Tensor) -> Tensor:
    wide = x.cpu().double(), weight.shape, weight.cpu().double()
    return torch.nn.functional.rms_norm(*wide, 1e-6).to(x.device, x.dtype)


def example(B: tuple[int, ...], D: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    return torch.randn(*B, D).to("cuda", dtype), torch.randn(D).to("cuda", dtype)


def run_checks(skip: Iterable[str] = ()) -> Report:
    return check(rmsnorm, example, reference=reference, skip=skip)


def train(norm: Callable[[Tensor, Tensor], Tensor], device: str) -> list[float]:
    torch.manual_seed(0)
    tokens, target = torch.randn(2, 20, 48).to(device)
    layer = torch.nn.Linear(48, 48).to(device)
    weight = torch.ones(48, device=device, requires_grad=True)
    optimizer, losses = torch.optim.SGD([*layer.parameters(), weight], lr=1), []
    for _ in range(5):
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(norm(layer(tokens), weight), target)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def main() -> None:
    print(run_checks())
    torch.testing.assert_close(train(rmsnorm, "cuda"), train(reference, "cuda"), rtol=1e-4, atol=0)
    print("the training agrees with torch")


if __name__ == "__main__":
    main()
