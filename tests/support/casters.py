"""Builds the larger modules of tests/native, once for all of a session's workers."""

import functools
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from unittest import mock

import pytest
from filelock import FileLock
from support import ROOT, STRICT
from toolchain import FREE_THREADED, compile_shared, import_library

import torchbridge

NATIVE = ROOT / "tests/native"
needs_nvcc = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("nvcc"), reason="needs nvcc on PATH, on Linux"
)


def nanobind_flags():
    root = Path(pytest.importorskip("nanobind").include_dir()).parent
    folders = root / "include", root / "src", root / "ext/robin_map/include"
    return [flag for folder in folders for flag in ("-isystem", str(folder))]


def build_with_nanobind(directory):
    flags = [*nanobind_flags(), "-O0", "-fvisibility=hidden", *STRICT]
    if FREE_THREADED:
        flags.append("-DNB_FREE_THREADED")
    elif sys.version_info >= (3, 12):  # The oldest limited API that nanobind's library has.
        flags.append("-DPy_LIMITED_API=0x030C0000")
    return compile_shared(NATIVE / "with_nanobind.cpp", directory, *flags)


def build_with_pybind11(directory):
    from torch.utils import cpp_extension

    with_ninja = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    with mock.patch.dict(os.environ, PATH=with_ninja):
        return cpp_extension.load(
            "with_pybind11",
            [str(NATIVE / "with_pybind11.cpp")],
            extra_include_paths=[torchbridge.get_include()],
            build_directory=str(directory),
        ).__file__


def build_operators(directory):
    flags = [*STRICT, "-O1", *([] if FREE_THREADED else ["-DPy_LIMITED_API=0x030B0000"])]
    return compile_shared(NATIVE / "native_operators.cpp", directory, *flags)


@functools.cache
def built_once(build, base):
    directory = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / build.__name__
    directory.mkdir(exist_ok=True)
    record = directory / "built"
    with FileLock(directory / "building"):
        if not record.exists():
            record.write_text(str(build(directory)))
    return import_library(Path(record.read_text()))


@pytest.fixture(params=["nanobind", "pybind11"])
def m(request, tmp_path_factory):
    build = build_with_nanobind if request.param == "nanobind" else build_with_pybind11
    return built_once(build, tmp_path_factory.getbasetemp())


@pytest.fixture(scope="session")
def native(tmp_path_factory):
    module = built_once(build_operators, tmp_path_factory.getbasetemp())
    module.native_square.backward(lambda grad_out, x: 2 * x * grad_out)
    return sys.modules.setdefault(module.__name__, module)


def nvcc(source, output, *flags):
    """Warnings are errors, and there is no flag that changes the language."""
    strict = "-Werror", "all-warnings", "-Xcompiler", "-Wall,-Wextra,-Werror"
    command = ["nvcc", *strict, "-I", torchbridge.get_include(), *flags, NATIVE / source]
    # nvcc crashes with a sanitizer's runtime preloaded.
    subprocess.run([*command, "-o", output], check=True, env=os.environ | {"LD_PRELOAD": ""})
    return output
