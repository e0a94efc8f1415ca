"""Compiles the examples' C and C++ files. No torch include or library path appears here."""

import importlib.util
import os
import re
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path
from types import ModuleType

import torchbridge

EXAMPLES = Path(__file__).resolve().parent
FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
MSVC_SPELLINGS = {
    "-Wall": "/W3",
    "-Wextra": "/W3",
    "-Wpedantic": "/permissive-",
    "-Werror": "/WX",
    "-isystem": "/external:I",
}


def compile_shared(source: Path, directory: Path | str, *flags: str) -> Path:
    """Builds `source` into `directory`, as a library that Python can also import.

    The flags are spelled as for GCC. On Windows, run this from an MSVC developer prompt.
    """
    flags = ("-isystem", sysconfig.get_path("include"), "-I", torchbridge.get_include(), *flags)
    build = build_with_msvc if sys.platform == "win32" else build_with_gcc_or_clang
    return build(source, Path(directory), flags)


def build_with_gcc_or_clang(source: Path, directory: Path, flags: tuple[str, ...]) -> Path:
    variable, default, standard = (
        ("CC", "cc", "-std=c99") if source.suffix == ".c" else ("CXX", "c++", "-std=c++17")
    )
    output = directory / (source.stem + (".so" if FREE_THREADED else ".abi3.so"))
    command = [
        *shlex.split(os.environ.get(variable, default)),
        *shlex.split(os.environ.get("CFLAGS" if source.suffix == ".c" else "CXXFLAGS", "")),
        *(standard, "-O2", "-shared", "-fPIC", "-pthread"),
        *(["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []),
        *(str(source), *flags, "-o", str(output)),
    ]
    subprocess.run(command, check=True)
    return output


def run_msvc_tool(*command: str) -> str:
    """These tools print even when they succeed, so their output is shown only on failure."""
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        print(done.stdout, done.stderr, file=sys.stderr)
    done.check_returncode()
    return done.stdout


def build_with_msvc(source: Path, directory: Path, flags: tuple[str, ...]) -> Path:
    compiled, output = (directory / (source.stem + suffix) for suffix in (".obj", ".pyd"))
    command = [
        *("cl", "/nologo", "/c", "/O2", "/MD", "/utf-8", "/external:W0"),
        *(["/std:c11"] if source.suffix == ".c" else ["/std:c++17", "/EHsc"]),
        *(["/DPy_GIL_DISABLED=1"] if FREE_THREADED else []),
        *(MSVC_SPELLINGS.get(flag, flag) for flag in flags),
        *(str(source), f"/Fo{compiled}"),
    ]
    run_msvc_tool(*command)
    # A DLL exports only what is named, and ctypes should find every C function, as elsewhere.
    symbols = run_msvc_tool("dumpbin", "/symbols", str(compiled))
    functions = re.findall(r"SECT.*\(\) +External +\| (?!PyInit_)([A-Za-z]\w*)$", symbols, re.M)
    command = [
        *("link", "/nologo", "/DLL", str(compiled), f"/OUT:{output}"),
        f"/LIBPATH:{Path(sys.base_prefix, 'libs')}",
        *(f"/EXPORT:{name}" for name in functions),
    ]
    run_msvc_tool(*command)
    return output


def import_library(library: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(library.name.partition(".")[0], library)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def build_extension(source: Path, directory: Path | str, *flags: str) -> ModuleType:
    return import_library(compile_shared(source, directory, *flags))
