"""Proves that audit.py can fail, on small wheels that break each rule. Needs Linux.

It also checks the shims that are looked up at run time, which leave no symbol in a wheel.
"""

import argparse
import platform
import re
import sys
import sysconfig
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path

from audit import SHIMS, AuditError, audit_library, audit_wheel, late_shims, require, run
from environments import OLDEST_TORCH, ROOT, Environment, add_cache_option


def must_reject(reason: str, audit: Callable[..., None], *arguments: object) -> None:
    try:
        audit(*arguments)
    except AuditError as error:
        require(reason in str(error), f"expected a failure over {reason!r}, got: {error}")
    else:
        raise AuditError(f"the audit passed what it must fail: {reason}")


def compile_library(output: Path, source: str, *flags: str) -> Path:
    common = "-shared", "-fPIC", "-nostdlib", "-I", sysconfig.get_path("include")
    run("c++", *common, "-o", output, "-xc++", "-", *flags, text=source).check_returncode()
    return output


def small_module(folder: Path, declaration: str = "", call: str = "0", *flags: str) -> Path:
    source = f"""
        #define Py_LIMITED_API 0x030B0000
        #include <Python.h>
        extern "C" int torch_from_blob();
        {declaration}
        PyMODINIT_FUNC PyInit_small() {{ return PyLong_FromLong(torch_from_blob() + {call}); }}
    """
    return compile_library(folder / "small.abi3.so", source, *flags)


def small_wheel(tag: str, *libraries: Path) -> Path:
    tag = f"cp311-abi3-{tag}_{platform.machine()}"
    wheel = libraries[0].with_name(f"small-1-{tag}.whl")
    files = {f"small/{library.name}": library.read_bytes() for library in libraries} | {
        "small-1.dist-info/WHEEL": f"Wheel-Version: 1.0\nTag: {tag}\n",
        "small-1.dist-info/METADATA": "Requires-Dist: torch>={}.{}\n".format(*OLDEST_TORCH),
    }
    files["small-1.dist-info/RECORD"] = "".join(f"{name},,\n" for name in files)
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return wheel


def prove_symbol_rules(folder: Path) -> None:
    audit_library(small_module(folder), OLDEST_TORCH, True)
    compile_library(folder / "libc10.so", "")
    for reason, *module in [
        ("get_num_threads", "namespace at { int get_num_threads(); }", "at::get_num_threads()"),
        ("above its target", 'extern "C" int torch_is_neg();', "torch_is_neg()"),
        ("unknown shims", 'extern "C" int aoti_torch_made_up();', "aoti_torch_made_up()"),
        ("PyUnicode_AsUTF8", 'extern "C" int PyUnicode_AsUTF8();', "PyUnicode_AsUTF8()"),
        ("abi3audit failed", 'extern "C" int Py_IsFinalizing();', "Py_IsFinalizing()"),
        ("rpath", "", "0", "-Wl,-rpath,/usr/local/lib"),
        ("libc10", "", "0", f"-L{folder}", "-Wl,--no-as-needed", "-lc10"),
    ]:
        must_reject(reason, audit_library, small_module(folder, *module), OLDEST_TORCH, True)


def prove_wheel_rules(folder: Path) -> None:
    module, second = small_module(folder), compile_library(folder / "second.so", "")
    must_reject("is missing", audit_wheel, small_wheel("manylinux_2_28", module))
    must_reject("exactly one", audit_wheel, small_wheel("manylinux_2_28", module, second))
    for tag in ("linux", "manylinux_2_31"):
        must_reject("its tag is above", audit_wheel, small_wheel(tag, module))
    # A made-up libm gives the module a newer glibc's symbol, whichever glibc is installed.
    (folder / "versions").write_text("GLIBC_2.29 { newer; };")
    flags = f"-Wl,--version-script={folder}/versions", "-Wl,-soname,libm.so.6"
    compile_library(folder / "libnewer.so", 'extern "C" int newer() { return 0; }', *flags)
    module = small_module(folder, 'extern "C" int newer();', "newer()", f"-L{folder}", "-lnewer")
    must_reject("too-recent", audit_wheel, small_wheel("manylinux_2_28", module))


def audit_late_shims(header: str, torch_headers: str) -> None:
    require(late_shims(), "no late shim was found")
    groups = {"TORCHBRIDGE_SHIMS_{}_{}".format(*release): release for release in late_shims()}
    groups["TORCHBRIDGE_CUDA_SHIMS"] = OLDEST_TORCH
    unchecked = set(re.findall(r"#define (\w+)", header)) - set(groups)
    require(not unchecked, f"nothing checks {unchecked}")
    for group, (major, minor) in groups.items():
        source = f"""{header}
            #include <type_traits>
            #define SAME(name, result, parameters) \\
              static_assert(std::is_same_v<decltype(&::name), result(*) parameters>);
            {group}(SAME)
        """
        macros = [f"-DTORCH_TARGET_VERSION=0x{major:02x}{minor:02x}000000000000"]
        macros += ["-DUSE_CUDA"] if "CUDA" in group else []
        includes = (f"-I{f}" for f in (torch_headers, ROOT / "csrc", sysconfig.get_path("include")))
        flags = "-std=c++17", "-fsyntax-only", *macros, *includes
        done = run("c++", *flags, "-xc++", "-", text=source)
        require(done.returncode == 0, f"{group} differs from the stable headers: {done.stderr}")


def check_late_shims(torch_headers: str) -> None:
    audit_late_shims(SHIMS.read_text(), torch_headers)
    for reason, right, wrong in [
        ("2_16 differs", "bool*", "int*"),
        ("2_16 differs", "torch_is_neg", "torch_is_negative"),
        ("CUDA_SHIMS differs", "stream, AOTITorchError, (int32_t", "stream, int32_t, (int64_t"),
        ("nothing checks", "#pragma once", "#define TORCHBRIDGE_XPU_SHIMS(X)"),
    ]:
        header = SHIMS.read_text().replace(right, wrong)
        must_reject(reason, audit_late_shims, header, torch_headers)


def audit_lookups(sources: str) -> None:
    """`sources` is all of csrc but the file that defines look_up."""
    sources = re.sub(r"//.*", "", sources)
    require(not re.search(r"\b(dlv?sym|GetProcAddress)\b", sources), "it bypasses look_up")
    # This is public in CPython 3.11, and in the stable ABI from 3.12.
    rest = sources.replace('look_up(Library::kPython, "PyObject_Vectorcall",', "")
    definition = r"#define (\w+)\(name, \.\.\.\) look_up\(Library::kTorch\w*, #name,"
    macros = re.findall(definition, rest)
    require(macros, "no lookup of a shim was found")
    rest = re.sub(definition, "", rest)
    for group in re.findall(r"#define (\w+)", SHIMS.read_text()):
        rest = re.sub(rf"\b{group}\(\w+\)", "", rest)
    others = re.findall(rf"\b(?:look_up|{'|'.join(macros)})\b.*", rest)
    require(not others, f"it looks up what {SHIMS.name} does not list: {others}")


def check_lookups() -> None:
    files = [path for path in ROOT.glob("csrc/**/*.?pp") if path.name != "platform.hpp"]
    sources = "".join(path.read_text() for path in files)
    audit_lookups(sources)
    for reason, line in [
        ("bypasses", 'dlsym(RTLD_DEFAULT, "torch_is_neg");'),
        ("does not list", 'look_up(Library::kPython, "_PyObject_GetState", function);'),
        ("does not list", 'look_up(Library::kTorch, "torch_made_up", function);'),
        ("does not list", "LOOK_UP(torch_made_up)"),
    ]:
        must_reject(reason, audit_lookups, sources + line)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_cache_option(parser)
    cache = parser.parse_args().cache
    with tempfile.TemporaryDirectory() as folder:
        prove_symbol_rules(Path(folder))
        prove_wheel_rules(Path(folder))
    check_lookups()
    newest = Environment(cache, "3.11", "newest")
    check_late_shims(str(next(newest.folder.glob("lib/*/site-packages/torch/include"))))
    print("the audit fails where it must, and the late shims match torch's headers")


if __name__ == "__main__":
    try:
        main()
    except AuditError as error:
        sys.exit(str(error))
