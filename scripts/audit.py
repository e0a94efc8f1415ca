"""Fails unless each wheel uses only the stable ABIs of torch and CPython, and is fit to ship.

It first proves that its checks can fail, on small modules that break each rule.
"""

import argparse
import json
import re
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path

from environments import OLDEST_TORCH, ROOT, environment, release_of, target_of

SHIMS = ROOT / "csrc/torch_shims.hpp"
SHIPPED = ("include/torchbridge.h", "include/torchbridge.hpp", "py.typed", "_native.pyi")


class AuditError(Exception):
    pass


def require(condition: object, problem: str) -> None:
    if not condition:
        raise AuditError(problem)


def run(*command: str | Path, text: str | None = None) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, input=text, capture_output=True, text=True)


def late_shims() -> dict[tuple[int, int], list[str]]:
    """The shims that are newer than the oldest target, by the release that they are used from."""
    groups = SHIMS.read_text().split("#define TORCHBRIDGE_SHIMS_")[1:]
    return {release_of(group): re.findall(r"X\((\w+),", group) for group in groups}


def audit_binaries(folder: Path, target: tuple[int, int]) -> None:
    done = run("torch-abi-audit", "--check", "both", "--json", folder.resolve())
    require(done.returncode == 0, f"torch-abi-audit failed: {done.stdout}{done.stderr}")
    # That tool also passes a folder with no extension, and knows nothing of our target.
    report = json.loads(done.stdout)
    require(len(report["extensions"]) == 1, "there is not exactly one extension")
    require(len([*folder.rglob("*.so*")]) == 1, "another library is bundled")
    library, torch = Path(report["extensions"][0]["path"]), report["extensions"][0]["torch"]
    require(torch["uses_torch"], "it uses nothing of torch")
    # The tool's list of shims lags behind torch. Ours is checked against the stable headers.
    listed = {name: release for release, names in late_shims().items() for name in names}
    newer = torch["unknown_shim_symbols"]
    require(set(newer) <= set(listed), f"unknown shims: {newer}")
    needed = max([release_of(torch["min_torch_version"]), *(listed[name] for name in newer)])
    require(needed <= target, f"it needs torch {needed}, which is above its target")
    require(needed == target, f"it links only the shims of {needed}, not those of its target")
    done = run("abi3audit", "--strict", "--assume-minimum-abi3", "3.11", library)
    require(done.returncode == 0, f"abi3audit failed: {done.stderr}")
    paths = re.findall(r"R(?:UN)?PATH\s+(.*)", run("objdump", "-p", library).stdout)
    require(not paths, f"it has an rpath: {paths}")


def audit_wheel(wheel: Path) -> None:
    target = target_of(wheel)
    require("-cp311-abi3-manylinux" in wheel.name, "its tag is not cp311-abi3-manylinux")
    with tempfile.TemporaryDirectory() as name, zipfile.ZipFile(wheel) as archive:
        folder = Path(name)
        archive.extractall(folder)
        audit_binaries(folder, target)
        metadata = next(folder.glob("*.dist-info/METADATA")).read_text()
        torches = re.findall(r"^Requires-Dist: torch\b(.*)", metadata, re.MULTILINE)
        require(torches == [">={}.{}".format(*target)], f"it requires torch{torches}")
        for file in SHIPPED:
            require((folder / "torchbridge" / file).is_file(), f"{file} is missing")


def audit_late_shims(header: str, torch_headers: Path) -> None:
    """Shims that are looked up at run time leave no symbol, so the compiler checks them."""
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
        flags = "-std=c++17", "-fsyntax-only", target, f"-I{torch_headers}"
        done = run("c++", *flags, "-xc++", "-", text=source)
        require(done.returncode == 0, f"{group} differs from the stable headers: {done.stderr}")


def must_reject(reason: str, audit: Callable[..., None], *arguments: object) -> None:
    try:
        audit(*arguments)
    except AuditError as error:
        require(reason in str(error), f"expected a failure over {reason!r}, got: {error}")
    else:
        raise AuditError(f"the audit passed what it must fail: {reason}")


def audit_module(declaration: str, call: str, *flags: str) -> None:
    source = f"""
        #define Py_LIMITED_API 0x030B0000
        #include <Python.h>
        extern "C" int torch_from_blob();
        {declaration}
        PyMODINIT_FUNC PyInit_small() {{ return PyLong_FromLong(torch_from_blob() + {call}); }}
    """
    with tempfile.TemporaryDirectory() as folder:
        flags += "-shared", "-fPIC", "-I", sysconfig.get_path("include")
        done = run("c++", *flags, "-o", f"{folder}/small.abi3.so", "-xc++", "-", text=source)
        done.check_returncode()
        audit_binaries(Path(folder), OLDEST_TORCH)


def prove_the_gate_can_fail(torch_headers: Path) -> None:
    audit_module("", "0")
    for reason, *module in [
        ("get_num_threads", "namespace at { int get_num_threads(); }", "at::get_num_threads()"),
        ("above its target", 'extern "C" int torch_is_neg();', "torch_is_neg()"),
        ("unknown shims", 'extern "C" int aoti_torch_made_up();', "aoti_torch_made_up()"),
        ("PyUnicode_AsUTF8", 'extern "C" int PyUnicode_AsUTF8();', "PyUnicode_AsUTF8()"),
        ("abi3audit failed", 'extern "C" int Py_IsFinalizing();', "Py_IsFinalizing()"),
        ("rpath", "", "0", "-Wl,-rpath,/usr/local/lib"),
    ]:
        must_reject(reason, audit_module, *module)
    with tempfile.TemporaryDirectory() as empty:
        must_reject("exactly one extension", audit_binaries, Path(empty), OLDEST_TORCH)
    for right, wrong in (("bool*", "int*"), ("torch_is_neg", "torch_is_negative")):
        header = SHIMS.read_text().replace(right, wrong)
        must_reject("differs from the stable headers", audit_late_shims, header, torch_headers)


def audit(wheels: list[Path]) -> None:
    with environment("newest") as newest:
        prove_the_gate_can_fail(newest.torch_headers())
        audit_late_shims(SHIMS.read_text(), newest.torch_headers())
    lookups = sum(path.read_text().count("dlsym(") for path in (ROOT / "csrc").iterdir())
    require(lookups == 1, f"a symbol may be looked up that {SHIMS.name} does not list")
    for wheel in wheels:
        audit_wheel(wheel)
        print(f"audited {wheel.name}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheels", nargs="+", type=Path)
    try:
        audit(parser.parse_args().wheels)
    except AuditError as error:
        sys.exit(f"audit failed: {error}")
