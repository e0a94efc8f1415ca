"""Compiles the examples' C and C++ files. No torch include or library path appears here."""

import importlib.util
import os
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path
from types import ModuleType

import torchbridge

EXAMPLES = Path(__file__).resolve().parent


def compile_shared(source: Path, directory: Path | str, *flags: str) -> Path:
    """Builds `source` into `directory`, as a library that Python can also import."""
    variable, default, standard = (
        ("CC", "cc", "-std=c99") if source.suffix == ".c" else ("CXX", "c++", "-std=c++17")
    )
    output = Path(directory) / f"{source.stem}.abi3.so"
    command = [
        *shlex.split(os.environ.get(variable, default)),
        *(standard, "-O2", "-shared", "-fPIC", "-pthread"),
        *("-isystem", sysconfig.get_path("include"), "-I", torchbridge.get_include()),
        *(["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []),
        *(str(source), *flags, "-o", str(output)),
    ]
    subprocess.run(command, check=True)
    return output


def import_library(library: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(library.name.partition(".")[0], library)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def build_extension(source: Path, directory: Path | str, *flags: str) -> ModuleType:
    return import_library(compile_shared(source, directory, *flags))
