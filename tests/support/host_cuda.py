"""Has the stand-in run each kernel that Signature.cuda loads, by compiling it for the host too.

On a real GPU this does nothing.
"""

import ctypes
import functools
import re
import tempfile
from pathlib import Path

import pytest
import stand_in
import torch
from support import ROOT
from toolchain import compile_shared

from torchbridge import from_blob
from torchbridge._cuda import cache, loader

ENTRY = """
extern "C" void run(const unsigned* sizes, void** parameters) {{
  host_cuda::launch({kernel}, sizes, parameters, {has_barriers});
}}
"""


needs_nvrtc = pytest.mark.skipif(
    not torch.version.cuda, reason="needs NVRTC, from a CUDA build of torch"
)


def sizes_in_ptx(entry):
    """The bytes of each parameter in a kernel's heading."""
    found = re.findall(r"\.param (?:\.align \d+ )?\.[a-z](\d+) [^,\[)]*(?:\[(\d+)\])?", entry)
    return [int(bits) // 8 * int(count or 1) for bits, count in found]


@functools.cache
def _built(source, kernel):
    text = re.sub(r"#include <cuda_\w+\.h>", "", source.text)
    text = re.sub(
        r"extern __shared__ (\w+) (\w+)\[\];",
        r"\1* \2 = reinterpret_cast<\1*>(host_cuda::dynamic_shared.data());",
        text,
    )
    entry = ENTRY.format(kernel=kernel, has_barriers=int("sync" in text))
    flags = [one for one in source.options if one.startswith(("-I", "-D"))]
    flags += "-O1", "-I", str(Path(source.name).parent), "-I", str(ROOT / "tests/native")
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "kernel.cpp")).write_text(f'#include "host_cuda.hpp"\n{text}{entry}')
        return ctypes.CDLL(str(compile_shared(path, folder, *flags)))


def install(patch=setattr):
    requests, compiled_for, load = {}, cache.compiled_for, loader.load

    def noting(request):
        compiled = compiled_for(request)
        requests[compiled.image] = request
        return compiled

    def loading(compiled, *rest):
        request = requests[compiled.image]
        limit = re.search(r"\.maxntid (\d+)", compiled.entry)
        run = _built(request.source, request.instantiation).run
        stand_in.add_kernel(
            compiled.symbol, run, sizes_in_ptx(compiled.entry), int(limit[1]) if limit else 1024
        )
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
