"""Builds the extension against torch's stable ABI and, where it has one, CPython's limited API."""

import runpy
import sys
import sysconfig
from glob import glob
from pathlib import Path

import numpy
from setuptools import setup
from torch.utils import cpp_extension

release = runpy.run_path("torchbridge/_release.py")
major, minor = target = release["TORCH_TARGET"]
# A bare +torch label would sort above the default wheel, so installers would pick it and upgrade
# the user's torch. As a development release it sorts below.
label = "" if target == release["OLDEST_TORCH"] else f".dev0+torch{major}.{minor}"

free_threaded = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
# BuildExtension appends its own Py_LIMITED_API after ours, and its default lacks Py_buffer.
cpp_extension.min_supported_cpython = "0x030B0000"

macros = [
    ("TORCH_TARGET_VERSION", f"0x{major:02x}{minor:02x}000000000000"),
    ("NPY_TARGET_VERSION", "NPY_1_25_API_VERSION"),  # NumPy 1.26 has the C API of 1.25.
]
if free_threaded:
    macros.append(("Py_GIL_DISABLED", "1"))  # Python's headers on Windows do not define it.

# The fast path crosses several files, so every build optimises at link time.
if sys.platform == "win32":
    compile_flags = ["/std:c++17", "/permissive-", "/Zc:preprocessor", "/utf-8", "/O2", "/GL"]
    link_flags = ["/LTCG"]
else:
    # Its loops are too short to gain from vectors.
    link_flags = ["-O3", "-flto=auto", "-fno-tree-vectorize"]
    if sys.platform == "linux":
        link_flags.append("-fno-plt")
    compile_flags = ["-std=c++17", "-fvisibility=hidden", *link_flags]


def files(*patterns: str) -> list[str]:
    return sorted(name for pattern in patterns for name in glob(pattern, recursive=True))


extension = cpp_extension.CppExtension(
    "torchbridge._native",
    files("csrc/**/*.cpp"),
    depends=files("csrc/**/*.hpp", "torchbridge/include/**/*.h*"),
    include_dirs=[
        *(str(Path(folder).resolve()) for folder in ("csrc", "torchbridge/include")),
        numpy.get_include(),
    ],
    define_macros=macros,
    extra_compile_args=compile_flags,
    extra_link_args=link_flags,
    py_limited_api=not free_threaded,
)
# Every shim is in this library. CppExtension would add others that have no stable ABI.
extension.libraries = ["torch_cpu"]

setup(
    version=release["VERSION"] + label,
    install_requires=[f"torch>={major}.{minor}", "numpy>=1.26", "ml_dtypes>=0.5"],
    ext_modules=[extension],
    cmdclass={"build_ext": cpp_extension.BuildExtension},
    options={} if free_threaded else {"bdist_wheel": {"py_limited_api": "cp311"}},
)
