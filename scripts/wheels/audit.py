"""Fails unless each wheel uses only the stable ABIs of torch and CPython, and is fit to ship.

Run it on the system that the wheel is for. A Windows wheel can be audited anywhere.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pefile
from environments import ROOT, release_of, target_of
from torch_abi_audit import TorchABIVerdict, inspect_package
from torch_abi_audit.torch_abi import classify_symbols

SHIMS = next(ROOT.glob("csrc/**/*shims.hpp"))
NEWEST_GLIBC = (2, 28)  # What torch's own wheels need.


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


def torch_use_on_windows(library: Path) -> TorchABIVerdict:
    """torch-abi-audit cannot read a DLL, so it is given the imports."""
    with pefile.PE(library) as binary:
        names = [
            symbol.name.decode()
            for dll in binary.DIRECTORY_ENTRY_IMPORT
            if dll.dll.startswith((b"torch", b"c10"))
            for symbol in dll.imports
        ]
    mangled = [name for name in names if name.startswith("?")]
    require(not mangled, f"it uses torch's C++ symbols: {mangled}")
    return classify_symbols(names)


def torch_use_elsewhere(library: Path) -> TorchABIVerdict:
    report = inspect_package(library)
    require(report.extensions and not report.has_error, "torch-abi-audit found no extension")
    headers = run("objdump", "-p", library)
    headers.check_returncode()
    require(not re.search(r"R(UN)?PATH\s", headers.stdout), "it has an rpath")
    unstable = re.findall(r"lib(?:c10|torch_python|torch_cuda)\w*", headers.stdout)
    require(not unstable, f"it links {unstable}")
    return report.extensions[0].torch


def audit_library(library: Path, target: tuple[int, int], abi3: bool) -> None:
    torch = (torch_use_on_windows if library.suffix == ".pyd" else torch_use_elsewhere)(library)
    require(torch.stable, f"it is not on torch's stable ABI: {torch.unstable_symbols}")
    # The tool's list of shims lags behind torch. Ours is checked against the stable headers.
    listed = {name: release for release, names in late_shims().items() for name in names}
    newer = torch.unknown_shim_symbols
    require(set(newer) <= set(listed), f"unknown shims: {newer}")
    needed = max([release_of(torch.min_torch_version), *(listed[name] for name in newer)])
    require(needed <= target, f"it needs torch {needed}, which is above its target")
    require(needed == target, f"it links only the shims of {needed}, not those of its target")
    if abi3:
        done = run("abi3audit", "--strict", "--verbose", "--assume-minimum-abi3", "3.11", library)
        require(done.returncode == 0, f"abi3audit failed: {done.stderr}")


def audit_manylinux(wheel: Path) -> None:
    tags = wheel.stem.rpartition("-")[2].split(".")
    oldest = min((tag for tag in tags if tag.startswith("manylinux_")), key=release_of, default="")
    require(oldest and release_of(oldest) <= NEWEST_GLIBC, "its tag is above manylinux_2_28")
    # A tag is only a claim, and auditwheel refuses to write one that the symbols contradict.
    with tempfile.TemporaryDirectory() as folder:
        repair = "auditwheel", "repair", "--exclude", "libtorch_cpu.so", "--wheel-dir", folder
        done = run(*repair, "--plat", oldest, wheel)
    require(done.returncode == 0, f"it does not keep to {oldest}: {done.stderr}")


def audit_wheel(wheel: Path) -> None:
    target, abi3 = target_of(wheel), "-cp311-abi3-" in wheel.name
    require(abi3 or re.search(r"-cp\d+t-", wheel.name), "it is neither abi3 nor free-threaded")
    if "linux" in wheel.name:
        audit_manylinux(wheel)
    with tempfile.TemporaryDirectory() as name, zipfile.ZipFile(wheel) as archive:
        folder = Path(name)
        archive.extractall(folder)
        libraries = [n for n in archive.namelist() if re.search(r"\.(so|pyd|dll|dylib)\b", n)]
        require(len(libraries) == 1, f"it does not hold exactly one library: {libraries}")
        audit_library(folder / libraries[0], target, abi3)
        metadata = next(folder.glob("*.dist-info/METADATA")).read_text(encoding="utf-8")
        torches = re.findall(r"^Requires-Dist: torch\b(.*)", metadata, re.MULTILINE)
        require(torches == [">={}.{}".format(*target)], f"it requires torch{torches}")
        for file in (*(ROOT / "torchbridge").rglob("*"), ROOT / "_torchbridge.py"):
            if file.is_file() and file.suffix not in (".pyc", ".so", ".pyd"):
                shipped = file.relative_to(ROOT)
                require((folder / shipped).is_file(), f"{shipped} is missing")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheels", nargs="+", type=Path)
    for wheel in parser.parse_args().wheels:
        try:
            audit_wheel(wheel)
        except AuditError as error:
            sys.exit(f"{wheel.name} failed the audit: {error}")
        print(f"audited {wheel.name}")


if __name__ == "__main__":
    main()
