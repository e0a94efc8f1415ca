"""Compiles a strided kernel with cuda.core and launches it on torch tensors. Needs a GPU."""

import numpy as np
import torch
from cuda.core import Device, LaunchConfig, Program, ProgramOptions, launch

import torchbridge

SOURCE = """
extern "C" __global__ void add_into(const float* x, long long x0, long long x1,
                                    float* y, long long y0, long long y1,
                                    long long rows, long long columns) {
  const long long at = blockIdx.x * (long long)blockDim.x + threadIdx.x;
  const long long i = at / columns, j = at % columns;
  if (i < rows) y[i * y0 + j * y1] += x[i * x0 + j * x1];
}
"""
THREADS = 256

device = Device()
device.set_current()
stream = device.create_stream()
program = Program(SOURCE, "c++", ProgramOptions(arch=f"sm_{device.arch}"))
kernel = program.compile("cubin").get_kernel("add_into")

x = torch.randn(300, 200, device="cuda").T
y = torch.randn(200, 600, device="cuda")[:, ::2]
expected = x + y

# Entering makes `stream` wait for torch, and leaving makes torch wait for `stream`.
with torchbridge.view(x, stream=stream) as xv, torchbridge.view(y, stream=stream) as yv:
    config = LaunchConfig(grid=-(-yv.size // THREADS), block=THREADS)
    arguments = [xv.ptr, *map(np.int64, xv.strides), yv.ptr, *map(np.int64, yv.strides + yv.shape)]
    launch(stream, config, kernel, *arguments)
    yv.mark_modified()

assert torch.equal(y, expected)
print("the kernel agrees with torch")
