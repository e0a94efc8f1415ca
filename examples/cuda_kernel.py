"""RMSNorm as a CUDA kernel that cuda.core compiles and launches. Running it needs a GPU."""

import functools

import numpy as np
import torch
from cuda.core import (
    Device,
    Kernel,
    LaunchConfig,
    ObjectCode,
    Program,
    ProgramOptions,
    Stream,
    launch,
)

from torchbridge import Signature, Spec, StridedView

# One warp takes each row, and reads it 16 bytes at a time.
SOURCE = """
extern "C" __global__ void rmsnorm(const float* x, const float* weight, float* __restrict__ out,
                                   int D, long long ld, float eps) {
  x += blockIdx.x * ld;
  out += blockIdx.x * D;
  float sum = 0;
  for (int i = threadIdx.x; i < D / 4; i += 32) {
    const float4 v = reinterpret_cast<const float4*>(x)[i];
    sum += v.x * v.x + v.y * v.y + v.z * v.z + v.w * v.w;
  }
  for (int lanes = 16; lanes; lanes /= 2) sum += __shfl_xor_sync(~0u, sum, lanes);
  const float scale = rsqrtf(sum / D + eps);
  for (int i = threadIdx.x; i < D; i += 32) out[i] = x[i] * scale * weight[i];
}
"""


def compile_for(arch: str) -> ObjectCode:
    return Program(SOURCE, "c++", ProgramOptions(arch=f"sm_{arch}")).compile("cubin")


@functools.cache
def kernel_for(arch: str) -> Kernel:
    return compile_for(arch).get_kernel("rmsnorm")


@Signature(
    "D % 4 == 0",
    "ld % 4 == 0",
    x=Spec("float32", ("T", "D"), strides=("ld", 1), align=16, device="cuda"),
    weight=Spec(like="x", shape=("D",), contiguous=True),
    out=Spec(like="x", contiguous=True, index="int32", allocate=True, restrict=True),
)
def rmsnorm(
    x: StridedView,
    weight: StridedView,
    eps: float,
    out: StridedView,
    stream: object = None,
    *,
    T: int,
    D: int,
    ld: int,
) -> None:
    if not out.size:
        return
    device = Device(x.device_id)
    device.set_current()
    arguments = x.ptr, weight.ptr, out.ptr, np.int32(D), np.int64(ld), np.float32(eps)
    config = LaunchConfig(grid=T, block=32)
    launch(Stream.from_handle(x.stream), config, kernel_for(device.arch), *arguments)


def main() -> None:
    x, weight = torch.randn(300, 768, device="cuda")[:, 256:512], torch.randn(256, device="cuda")
    expected = torch.nn.functional.rms_norm(x, (256,), weight, 1e-6)
    torch.testing.assert_close(rmsnorm(x, weight, 1e-6), expected)
    # The call makes this stream wait for torch's, and then torch's for this one.
    torch.testing.assert_close(rmsnorm(x, weight, 1e-6, stream=torch.cuda.Stream()), expected)
    print("the kernel agrees with torch")


if __name__ == "__main__":
    main()
