"""An operator from CUDA source beside other ways to make its launch, and the time to compile it."""

import ctypes
import re
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from cuda.bindings import driver
from cuda.core import Device, LaunchConfig, Program, ProgramOptions, Stream, launch
from cuda.core.utils import StridedMemoryView
from native_races import PEERS, torch_free_peer
from timing import Bench, Race, always

from torchbridge import Signature, Spec

SOURCE = """
#include <cuda.h>
#include <math.h>
#include <stdint.h>
__device__ void add_one(const float* x, const float* y, float* out, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = x[i] + y[i];
}
extern "C" __global__ void add(const float* x, const float* y, float* out, int n) {
  add_one(x, y, out, n);
}
struct Ten { const float *x, *y; float* out; long long n, rows; int a, b, c; float scale, shift; };
extern "C" __global__ void with_struct(Ten p) { add_one(p.x, p.y, p.out, p.n); }
extern "C" __global__ void with_map(const __grid_constant__ CUtensorMap map, float* out) {}
"""
PLAIN = "add<<<cdiv(N, 256), 256>>>(x, y, out, N)"
WITH_STRUCT = """with_struct<<<cdiv(N, 256), 256>>>(struct(
    x=x, y=y, out=out, n=N, rows=1, a=N // 8, b=N % 8, c=2, scale=1 / sqrt(N), shift=0.5))"""
WITH_MAP = "with_map<<<cdiv(N, 256), 256>>>(tensor_map(x, box=[256]), out)"
RACES = [
    Race(
        "an operator from CUDA source; a C++ operator with that launch",
        "from_source(p, q)",
        "in_cpp(p, q)",
        always(1 / 1.05),
    ),
    Race(
        "the same with a struct of ten members; that C++ operator",
        "with_struct(p, q)",
        "in_cpp(p, q)",
        always(1 / 1.2),
    ),
    Race(
        "the plain one; `empty_like` and cuda.core's `launch`",
        "from_source(p, q)",
        "by_core(p, q)",
        (None, 2.5, 2.5),
    ),
]
OF_HOPPER = Race(
    "the same with a TMA descriptor; the same through cuda.core",
    "with_map(p, q)",
    "map_by_core(p, q)",
    always(3),
)
vector = Spec("float32", "N", contiguous=True)
signature = Signature(x=vector, y=vector, out=Spec(like="x", contiguous=True, allocate=True))


def define(name: str, source: str, launch: str = PLAIN) -> Any:
    return signature.cuda(name, source, launch)(lambda x, y, out=None: None)


def peers(directory: Path) -> dict[str, Callable[..., torch.Tensor]]:
    (device := Device(torch.cuda.current_device())).set_current()
    # For its cache, NVRTC would ask the driver for something that the stand-in lacks.
    options = ProgramOptions(arch=f"sm_{device.arch}", no_cache=True)
    opaque = "struct alignas(64) CUtensorMap { char bytes[128]; };"  # It has no headers.
    text = opaque + re.sub("#include.*", "", SOURCE)
    code = Program(text, "c++", options).compile("cubin")
    kernel, with_map = code.get_kernel("add"), code.get_kernel("with_map")

    def by_core(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        out, count = torch.empty_like(x), x.numel()
        stream = Stream.from_handle(torch.cuda.current_stream().cuda_stream)
        config = LaunchConfig(grid=-(-count // 256), block=256)
        launch(stream, config, kernel, x.data_ptr(), y.data_ptr(), out.data_ptr(), np.int32(count))
        return out

    def map_by_core(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        out = torch.empty_like(x)
        descriptor = StridedMemoryView.from_any_interface(x, stream_ptr=-1).as_tensor_map((256,))
        stream = Stream.from_handle(torch.cuda.current_stream().cuda_stream)
        config = LaunchConfig(grid=-(-x.numel() // 256), block=256)
        launch(stream, config, with_map, descriptor, out.data_ptr())
        return out

    module = torch_free_peer(PEERS / "launching_operator.cpp", directory, "-O3")
    library, address = ctypes.CDLL(module.__file__), driver.cuGetProcAddress
    for name, value in [
        ("launch_kernel", address(b"cuLaunchKernel", 12000, 0)[1]),
        ("kernel", kernel.handle),
    ]:
        ctypes.c_void_p.in_dll(library, name).value = int(value)
    return {"by_core": by_core, "map_by_core": map_by_core, "in_cpp": module.in_cpp}


def seconds_to_compile(source: str) -> float:
    operator, x = define("sources::compiled", source), torch.empty(8, device="meta")
    start = time.perf_counter()
    operator.compile(x, x)
    return time.perf_counter() - start


def run(bench: Bench, directory: Path) -> None:
    sources = [f"// {uuid.uuid4()}{SOURCE}" for _ in range(6)]  # So that none is in the cache.
    first, *new = map(seconds_to_compile, sources)
    cached = median(map(seconds_to_compile, sources))
    print(
        f"\nA small kernel compiles in {median(new):.3f} s, and loads from the cache in"
        f" {cached:.4f} s. The first in a process takes {first:.2f} s."
    )
    if not torch.cuda.is_available():
        return
    p, q = (torch.randn(1000).cuda() for _ in range(2))
    forms = peers(directory) | {
        "from_source": define("sources::add", SOURCE),
        "with_struct": define("sources::with_struct", SOURCE, WITH_STRUCT),
        "with_map": define("sources::with_map", SOURCE, WITH_MAP),
    }
    if torch.cuda.get_device_name() != "CUDA stand-in":  # That does not run these kernels.
        for name in "by_core", "in_cpp", "from_source", "with_struct":
            p.normal_()  # Or an output could be right because its memory held the last one.
            assert torch.equal(forms[name](p, q).cpu(), p.cpu() + q.cpu()), f"{name} is wrong"
    others, bench.names = bench.names, forms | {"p": p, "q": q}
    races = [*RACES, OF_HOPPER] if torch.cuda.get_device_capability() >= (9, 0) else RACES
    bench.race(f"cuda_source, on {torch.cuda.get_device_name()}", races)
    bench.names = others
