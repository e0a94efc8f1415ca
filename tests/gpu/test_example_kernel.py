"""The CUDA kernels of examples/rmsnorm, against torch's own."""

import subprocess
import sysconfig

import stand_in
from casters import needs_nvcc
from example_package import SOURCES, package_in, run_its_tests

from torchbridge import get_include

pytestmark = [stand_in.needs_kernels, needs_nvcc]


def test_the_example_project_on_the_device(tmp_path, monkeypatch):
    flags = "-std=c++17", "-arch=native", "-shared", "-Xcompiler=-fPIC", "-DRMSNORM_CUDA"
    includes = "-I", get_include(), "-I", sysconfig.get_path("include")
    sources = [SOURCES / name for name in ("operators.cpp", "cpu.cpp", "cuda.cu")]
    library = package_in(tmp_path) / "_kernels.so"
    subprocess.run(["nvcc", *flags, *includes, *sources, "-o", library], check=True)
    monkeypatch.setenv("DEVICE", "cuda")
    run_its_tests(tmp_path)
