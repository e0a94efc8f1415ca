"""An operator from CUDA source beside other ways to make its launch, and the time to compile it."""

import ctypes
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
from native_races import PEERS, torch_free_peer
from timing import Bench, Race

from torchbridge import Signature, Spec

SOURCE = """
extern "C" __global__ void add(const float* x, const float* y, float* out, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = x[i] + y[i];
}
"""
RACES = [
    Race(
        "an operator from CUDA source; a C++ operator with that launch",
        "from_source(p, q)",
        "in_cpp(p, q)",
        (None, 1 / 1.15, 1 / 1.15),
    ),
    Race(
        "the same; `empty_like` and cuda.core's `launch`",
        "from_source(p, q)",
        "by_core(p, q)",
        (None, 2.5, 2.5),
    ),
]
vector = Spec("float32", "N", contiguous=True)
signature = Signature(x=vector, y=vector, out=Spec(like="x", contiguous=True, allocate=True))


def define(name: str, source: str) -> Any:
    decorator = signature.cuda(name, source, "add<<<cdiv(N, 256), 256>>>(x, y, out, N)")
    return decorator(lambda x, y, out=None: None)


def peers(directory: Path) -> dict[str, Callable[..., torch.Tensor]]:
    (device := Device(torch.cuda.current_device())).set_current()
    # For its cache, NVRTC would ask the driver for something that the stand-in lacks.
    options = ProgramOptions(arch=f"sm_{device.arch}", no_cache=True)
    kernel = Program(SOURCE, "c++", options).compile("cubin").get_kernel("add")

    def by_core(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        out, count = torch.empty_like(x), x.numel()
        stream = Stream.from_handle(torch.cuda.current_stream().cuda_stream)
        config = LaunchConfig(grid=-(-count // 256), block=256)
        launch(stream, config, kernel, x.data_ptr(), y.data_ptr(), out.data_ptr(), np.int32(count))
        return out

    module = torch_free_peer(PEERS / "launching_operator.cpp", directory, "-O3")
    library, address = ctypes.CDLL(module.__file__), driver.cuGetProcAddress
    for name, value in [
        ("launch_kernel", address(b"cuLaunchKernel", 12000, 0)[1]),
        ("kernel", kernel.handle),
    ]:
        ctypes.c_void_p.in_dll(library, name).value = int(value)
    return {"by_core": by_core, "in_cpp": module.in_cpp}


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
    forms = peers(directory) | {"from_source": define("sources::add", SOURCE)}
    if torch.cuda.get_device_name() != "CUDA stand-in":  # That does not run these kernels.
        for name, form in forms.items():
            p.normal_()  # Or an output could be right because its memory held the last one.
            assert torch.equal(form(p, q).cpu(), p.cpu() + q.cpu()), f"{name} is wrong"
    others, bench.names = bench.names, forms | {"p": p, "q": q}
    bench.race(f"cuda_source, on {torch.cuda.get_device_name()}", RACES)
    bench.names = others
