"""Scales rows in CUDA source, with a struct and a choice by alignment. It needs a GPU."""

from collections.abc import Iterable

import torch
from torch import Tensor

from torchbridge import Signature, Spec
from torchbridge.testing import Report, check

# One block takes each row, and each thread takes Width elements at a time.
SOURCE = """
template <class T, int Width>
struct alignas(sizeof(T) * Width) Pack {
  T values[Width];
};

template <class T, int Width>
struct Parameters {
  const Pack<T, Width>* x;
  Pack<T, Width>* out;
  int64_t row_stride;  // These two count packs.
  int packs;
  float scale, shift;
};

template <class T, int Width>
__global__ void scale_rows(const Parameters<T, Width> p) {
  for (int i = threadIdx.x; i < p.packs; i += blockDim.x) {
    Pack<T, Width> pack = p.x[blockIdx.x * p.row_stride + i];
    for (T& value : pack.values) value = value * p.scale + p.shift;
    p.out[int64_t{blockIdx.x} * p.packs + i] = pack;
  }
}
"""
LAUNCHES = """
if aligned(x, 4 * itemsize(x)) and aligned(out, 4 * itemsize(x)) and D % 4 == 0 and ld % 4 == 0:
    scale_rows<scalar_t(x), 4><<<T, min(next_power_of_2(D // 4), 256)>>>(struct(
        x=cast(x), out=cast(out), row_stride=ld // 4, packs=D // 4, scale=1 / sqrt(D), shift=shift))
else:
    scale_rows<scalar_t(x), 1><<<T, min(next_power_of_2(D), 256)>>>(struct(
        x=cast(x), out=cast(out), row_stride=ld, packs=D, scale=1 / sqrt(D), shift=shift))
"""


@Signature(
    x=Spec(("float32", "float16", "bfloat16"), ("T", "D"), strides=("ld", 1)),
    shift=float,
    out=Spec(like="x", contiguous=True, allocate=True, restrict=True),
).cuda("cuda_struct::scale_rows", SOURCE, LAUNCHES)
def scale_rows(x: Tensor, shift: float = 0.5, out: Tensor | None = None) -> None:
    """Gives x / sqrt(D) + shift, for rows of D elements."""


def reference(x: Tensor) -> Tensor:
    return (x.cpu().double() / x.shape[1] ** 0.5 + 0.5).to(x.device, x.dtype)


def example(T: int, D: int, dtype: torch.dtype) -> tuple[Tensor]:
    return (torch.randn(T, D).to("cuda", dtype),)


def run_checks(skip: Iterable[str] = ()) -> Report:
    return check(scale_rows, example, reference=reference, skip=skip)


if __name__ == "__main__":
    print(run_checks())
