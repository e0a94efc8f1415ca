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
    for major, minor in late_shims():
        group = f"TORCHBRIDGE_SHIMS_{major}_{minor}"
        source = f"""{header}
            #include <type_traits>
            #define SAME(name, result, parameters) \\
              static_assert(std::is_same_v<decltype(&::name), result(*) parameters>);
            {group}(SAME)
        """
        target = f"-DTORCH_TARGET_VERSION=0x{major:02x}{minor:02x}000000000000"
        includes = (f"-I{f}" for f in (torch_headers, ROOT / "csrc", sysconfig.get_path("include")))
        flags = "-std=c++17", "-fsyntax-only", target, *includes
        done = run("c++", *flags, "-xc++", "-", text=source)
        require(done.returncode == 0, f"{group} differs from the stable headers: {done.stderr}")


def check_late_shims(torch_headers: str) -> None:
    audit_late_shims(SHIMS.read_text(), torch_headers)
    for right, wrong in (("bool*", "int*"), ("torch_is_neg", "torch_is_negative")):
        header = SHIMS.read_text().replace(right, wrong)
        must_reject("differs from the stable headers", audit_late_shims, header, torch_headers)
    sources = "".join(path.read_text() for path in ROOT.glob("csrc/**/*.?pp"))
    lookups = re.findall(r"\b(dlsym|GetProcAddress)\(", sources)
    require(
        "dlsym" in lookups and len(lookups) == len(set(lookups)),
        f"a symbol may be looked up that {SHIMS.name} does not list",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_cache_option(parser)
    cache = parser.parse_args().cache
    with tempfile.TemporaryDirectory() as folder:
        prove_symbol_rules(Path(folder))
        prove_wheel_rules(Path(folder))
    newest = Environment(cache, "3.11", "newest")
    check_late_shims(str(next(newest.folder.glob("lib/*/site-packages/torch/include"))))
    print("the audit fails where it must, and the late shims match torch's headers")


if __name__ == "__main__":
    try:
        main()
    except AuditError as error:
        sys.exit(str(error))
