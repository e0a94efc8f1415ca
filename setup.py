"""Builds the extension against torch's stable ABI and CPython's limited API."""

import runpy
from glob import glob
from pathlib import Path

import numpy
from setuptools import setup
from torch.utils import cpp_extension

release = runpy.run_path("torchbridge/_release.py")
major, minor = target = release["TORCH_TARGET"]
label = "" if target == release["OLDEST_TORCH"] else f"+torch{major}.{minor}"

# BuildExtension appends its own Py_LIMITED_API after ours, and its default lacks Py_buffer.
cpp_extension.min_supported_cpython = "0x030B0000"

# The fast path crosses several files, and its loops are too short to gain from vectors.
optimisation = ["-O3", "-flto=auto", "-fno-plt", "-fno-tree-vectorize"]

extension = cpp_extension.CppExtension(
    "torchbridge._native",
    sorted(glob("csrc/*.cpp")),
    depends=sorted(glob("csrc/*.hpp") + glob("torchbridge/include/*")),
    include_dirs=[str(Path("torchbridge/include").resolve()), numpy.get_include()],
    define_macros=[("TORCH_TARGET_VERSION", f"0x{major:02x}{minor:02x}000000000000")],
    extra_compile_args=["-std=c++17", "-fvisibility=hidden", *optimisation],
    extra_link_args=optimisation,
    py_limited_api=True,
)

setup(
    version=release["VERSION"] + label,
    install_requires=[f"torch>={major}.{minor}", "numpy>=1.26", "ml_dtypes>=0.5"],
    ext_modules=[extension],
    cmdclass={"build_ext": cpp_extension.BuildExtension},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
