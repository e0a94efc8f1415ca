"""Builds the sdist and, from it, the headers wheel and audited manylinux wheels for x86-64.

This needs no container. The release workflow builds every platform's wheels with cibuildwheel.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from environments import ROOT, add_cache_option, conda_prefix, interpreter
from retarget import retarget

TARGETS = ["2.11", "2.14", "2.16"]
PYTHONS = ["3.11", "3.14t"]


def manylinux_compiler(cache: Path) -> dict[str, str]:
    # Code from GCC 11 or later calls into a newer libstdc++ than manylinux_2_28 allows.
    prefix = conda_prefix(cache / "manylinux", "gxx_linux-64=10", "sysroot_linux-64=2.28")
    compiler = str(prefix / "bin/x86_64-conda-linux-gnu-g++")
    # Both conda-forge's GCC and its Python would add an rpath to their own folders.
    linker = f"{compiler} -shared -specs=builtin.specs"
    return {"CC": compiler, "CXX": compiler, "LDSHARED": linker, "LDCXXSHARED": linker}


def build(kind: str, source: Path, python: str, cache: Path, out: Path) -> Path:
    command = ["uv", "build", kind, "--python", interpreter(cache, python), "-o", out, source]
    variables = os.environ | manylinux_compiler(cache)
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return next(out.glob("torchbridge*"))


def unpacked(sdist: Path, folder: Path) -> Path:
    shutil.unpack_archive(sdist, folder)
    return next(folder.iterdir())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=TARGETS)
    parser.add_argument("--pythons", nargs="+", choices=PYTHONS, default=PYTHONS)
    parser.add_argument("--headers", help="the torch to compile against (default: the target)")
    parser.add_argument("--out", type=Path, default=ROOT / "dist")
    add_cache_option(parser)
    options = parser.parse_args()
    # Nothing reaches the output folder until all of it has passed.
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        sdist = build("--sdist", ROOT, PYTHONS[0], options.cache, work / "sdist")
        source = unpacked(sdist, work / "source") / "scripts/headers"
        headers = build("--wheel", source, PYTHONS[0], options.cache, work / "headers")
        for target in options.targets:
            for python in options.pythons:
                folder = work / f"{target}-{python}"
                source = unpacked(sdist, folder)
                retarget(source, target, options.headers)
                plain = build("--wheel", source, python, options.cache, folder / "plain")
                repair = ["auditwheel", "repair", "--strip", "--exclude", "libtorch_cpu.so"]
                subprocess.run([*repair, "--wheel-dir", work / "wheels", plain], check=True)
        wheels = sorted(work.glob("wheels/*.whl"))
        subprocess.run([sys.executable, ROOT / "scripts/wheels/audit.py", *wheels], check=True)
        options.out.mkdir(parents=True, exist_ok=True)
        for built in (sdist, headers, *wheels):
            print(shutil.copy(built, options.out))


if __name__ == "__main__":
    main()
