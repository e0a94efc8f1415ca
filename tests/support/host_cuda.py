"""Has the stand-in run each kernel that Signature.cuda loads, by compiling it for the host too.

On a real GPU this does nothing.
"""

import ctypes
import functools
import importlib.metadata
import re
import tempfile
from pathlib import Path

import pytest
import stand_in
import torch
from support import ROOT
from toolchain import compile_shared

from torchbridge import from_blob
from torchbridge._cuda import cache, loader, ptx, substitutes

ENTRY = """
extern "C" void run{place}(const unsigned* sizes, void** parameters) {{
  host_cuda::launch({kernel}, sizes, parameters, {has_barriers});
}}
"""
# A source that has one of these is launched, but computes nothing.
ONLY_FOR_A_GPU = re.compile(r"\basm\b|cooperative_groups|CUtensorMap|cudaGridDependency|__cluster")

needs_nvrtc = pytest.mark.skipif(
    not any(importlib.metadata.distributions(name="cuda-bindings")), reason="needs the `cuda` extra"
)


def sizes_in_ptx(heading):
    """The bytes of each parameter of a kernel."""
    found = re.findall(r"\.param (?:\.align \d+ )?\.[a-z](\d+) [^,\[)]*(?:\[(\d+)\])?", heading)
    return [int(bits) // 8 * int(count or 1) for bits, count in found]


def _for_the_host(text):
    text = re.sub(r"#include <cuda_\w+\.h>", "", text)
    text = re.sub(r'#include +"torchbridge/(\w+)"', r"#include <\1>", text)
    return re.sub(
        r"extern __shared__ (\w+) (\w+)\[\];",
        r"\1* \2 = reinterpret_cast<\1*>(host_cuda::dynamic_shared.data());",
        text,
    )


@functools.cache
def _built(request):
    """The bytes of one library for all kernels of the module, so that they share its variables."""
    (_, source), *headers = request.files.texts
    if ONLY_FOR_A_GPU.search(source):
        return None
    text = '#include "host_cuda.hpp"\n'
    if substitutes.SCALAR in request.headers:
        text += _for_the_host(substitutes.HEADERS[substitutes.SCALAR]).replace("#pragma once", "")
    text += _for_the_host(source)
    for place, one in enumerate(request.kernels):
        text += ENTRY.format(
            place=place, kernel=one.instantiation, has_barriers=int("sync" in source)
        )
    flags = [one for one in request.files.options if one.startswith("-D")]
    with tempfile.TemporaryDirectory() as folder:
        for name, contents in ("kernel.cpp", text), *headers:
            Path(folder, name).parent.mkdir(exist_ok=True, parents=True)
            Path(folder, name).write_text(_for_the_host(contents))
        flags += "-O1", "-D__CUDACC_RTC__", "-I", folder, "-I", str(ROOT / "tests/native")
        return compile_shared(Path(folder, "kernel.cpp"), folder, *flags).read_bytes()


def _add_kernels(request, compiled):
    library = None
    if built := _built(request):
        # Each load has variables of its own, as on a device, so each needs a file of its own.
        with tempfile.NamedTemporaryFile(suffix=".so") as file:
            file.write(built), file.flush()
            library = ctypes.CDLL(file.name)
    headings = ptx.Module(compiled.ptx).headings
    for place, kernel in enumerate(compiled.kernels):
        heading = headings[kernel.symbol]
        limit = re.search(r"\.maxntid (\d+)", heading)
        run = library and getattr(library, f"run{place}")
        most_threads = int(limit[1]) if limit else 1024
        stand_in.add_kernel(
            kernel.symbol, run, sizes_in_ptx(heading), most_threads, kernel.needs.fixed_cluster
        )


def install(patch=setattr):
    requests, compiled_for, load = {}, cache.compiled_for, loader.load

    def noting(request):
        compiled = compiled_for(request)
        requests[id(compiled)] = request
        return compiled

    def loading(compiled, *rest):
        _add_kernels(requests[id(compiled)], compiled)
        return load(compiled, *rest)

    if stand_in.ACTIVE:
        patch(cache, "compiled_for", noting)
        patch(loader, "load", loading)


def copy_on_the_host():
    """Makes any copy_ or fill_ on the device work, for the rest of the process."""

    def on_host(tensor):
        return from_blob(
            tensor.data_ptr(), tensor.shape, strides=tensor.stride(), dtype=tensor.dtype
        )

    def copy_(target, source, non_blocking=False):
        torch.cuda.synchronize()
        on_host(target).copy_(on_host(source))
        return target

    def fill_(target, number):
        torch.cuda.synchronize()
        on_host(target).fill_(number)
        return target

    if stand_in.ACTIVE:
        copy_on_the_host.library = torch.library.Library("aten", "IMPL")
        copy_on_the_host.library.impl("copy_", copy_, "CUDA", allow_override=True)
        copy_on_the_host.library.impl("fill_.Scalar", fill_, "CUDA", allow_override=True)
