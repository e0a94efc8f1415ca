"""The CUDA kernel of examples/rmsnorm, against torch's own."""

import ctypes
import shutil
import subprocess
import sys

import pytest
import stand_in
import torch
from support import ROOT

from torchbridge import Signature, Spec, get_include

pytestmark = [
    stand_in.needs_kernels,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
    pytest.mark.skipif(sys.platform != "linux" or not shutil.which("nvcc"), reason="needs nvcc"),
]
EPS = 1e-6
SIGNATURE = Signature(
    x=Spec(shape=("T", "D"), strides=("ld", 1)),
    weight=Spec(like="x", shape=("D",)),
    out=Spec(like="x", allocate=True),
)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("rmsnorm") / "rmsnorm.so"
    flags = "-std=c++17", "-arch=native", "-shared", "-Xcompiler=-fPIC", "-I", get_include()
    source = ROOT / "tests/native/rmsnorm_launch.cu"
    subprocess.run(["nvcc", *flags, source, "-o", path], check=True)
    return ctypes.CDLL(str(path))


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(("rows", "width"), [(0, 8), (3, 8), (5, 4104), (70_000, 40)])
def test_the_kernel_agrees_with_torch(rows, width, dtype, library):
    torch.manual_seed(0)
    x = torch.randn(rows, 2 * width, dtype=getattr(torch, dtype), device="cuda")[:, :width]
    weight = torch.randn(width, dtype=x.dtype, device="cuda")
    with SIGNATURE.bind(x, weight, stream=torch.cuda.Stream()) as args:
        (out,) = args.outputs
        status = library[dtype](
            *map(ctypes.c_void_p, args.ptrs),
            *(ctypes.c_int64(args.dims[name]) for name in ("T", "D", "ld")),
            ctypes.c_float(EPS),
            ctypes.c_void_p(args.stream),
        )
    assert status == 0
    expected = torch.nn.functional.rms_norm(x.float(), (width,), weight.float(), EPS)
    torch.testing.assert_close(out, expected.to(x.dtype))
