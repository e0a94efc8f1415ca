"""Builds examples/rmsnorm once, in isolation and without torch, and tests it on each cell.

DIST holds the default torchbridge wheel and the headers wheel. A cell is as in matrix.py.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from environments import OLDEST_TORCH, RELEASE, ROOT, Environment, add_cache_option, interpreter
from matrix import TEST_PACKAGES

PROJECT = ROOT / "examples/rmsnorm"
# CMake runs this inside the build, with the Python that the build uses.
LIST_MODULES = """
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import pkgutil; print(*(m.name for m in pkgutil.iter_modules()))"
  OUTPUT_FILE ${CMAKE_CURRENT_LIST_DIR}/modules.txt COMMAND_ERROR_IS_FATAL ANY)
"""
BUILD_WITH_CYTHON = """
import importlib.util, sys, torchbridge_headers
from Cython.Build import cythonize
from setuptools import Extension, setup
assert not importlib.util.find_spec("torch")
extension = Extension("cimports", sys.argv[1:], include_dirs=[torchbridge_headers.get_include()])
setup(ext_modules=cythonize(extension, quiet=True), script_args=["--quiet", "build_ext"])
"""


def build_without_torch(dist: Path, python: Path, work: Path) -> Path:
    """`python` has torch, as a user's does, so only isolation keeps it out."""
    hook = work / "list_modules.cmake"
    hook.write_text(LIST_MODULES)
    command = [python, "-m", "pip", "wheel", "--quiet", "--no-deps", "--find-links", dist]
    settings = f"--config-settings=cmake.define.CMAKE_PROJECT_INCLUDE={hook}"
    variables = os.environ | {"CXXFLAGS": "-Wall -Wextra -Werror"}
    subprocess.run([*command, settings, "--wheel-dir", work, PROJECT], check=True, env=variables)
    modules = set((work / "modules.txt").read_text().split())
    if modules & {"torch", "torchbridge", "torchbridge_headers"} != {"torchbridge_headers"}:
        sys.exit(f"the build should see the headers and no torch, but it saw {sorted(modules)}")
    (wheel,) = work.glob("rmsnorm-*-cp311-abi3-*.whl")
    subprocess.run(["abi3audit", "--strict", wheel], check=True)
    return wheel


def check_cython_without_torch(dist: Path, python: Path, work: Path) -> None:
    """The example is not in Cython, but the headers wheel must serve that too."""
    (headers,) = dist.glob("torchbridge_headers-*.whl")
    run = ["uv", "run", "--quiet", "--isolated", "--no-project", "--python", python]
    run += ["--with", "cython", "--with", "setuptools", "--with", headers, "python"]
    source = shutil.copy(ROOT / "tests/native/cimports.pyx", work)
    subprocess.run([*run, "-c", BUILD_WITH_CYTHON, source], check=True, cwd=work)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dist", type=lambda name: Path(name).resolve())
    oldest = "3.11:{}.{}".format(*OLDEST_TORCH)
    parser.add_argument("--cells", nargs="+", default=[oldest, "3.14:newest"])
    add_cache_option(parser)
    options = parser.parse_args()
    from_dist = "--no-cache", "--no-deps", "--no-index", f"--find-links={options.dist}"
    wheel, failed = None, False
    with tempfile.TemporaryDirectory() as work:
        tests = shutil.copy(PROJECT / "test_rmsnorm.py", work)
        check_cython_without_torch(options.dist, interpreter(options.cache, "3.11"), Path(work))
        for name in options.cells:
            python, _, torch = name.partition(":")
            # The packages of matrix.py, so that the two share their environments.
            cell = Environment(options.cache, python, torch, "ml_dtypes", "pip", *TEST_PACKAGES)
            cell.install(*from_dist, f"torchbridge=={RELEASE['VERSION']}")
            wheel = wheel or build_without_torch(options.dist, cell.python, Path(work))
            cell.install(wheel)
            version = cell.output("import torch; print(torch.__version__)")
            binary = cell.output("import rmsnorm._kernels as k; print(k.__file__)")
            if shutil.which("nvcc") and b"cudaLaunchKernel" not in Path(binary).read_bytes():
                sys.exit("nvcc is on PATH, but the CUDA kernel was left out")
            passed = cell.run("-m", "pytest", "-q", tests, cwd=Path(work)) == 0
            print(
                "ok    " if passed else "FAILED", f"{wheel.name}: Python {python}, torch {version}"
            )
            failed |= not passed
    return failed


if __name__ == "__main__":
    sys.exit(main())
