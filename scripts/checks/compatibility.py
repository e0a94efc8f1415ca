"""Runs each release's own examples and manual against the torchbridge that Python imports.

The C and C++ in them is compiled twice: with that release's headers, which stands for a binary
that was built then, and with today's, which stands for source that is built again.
"""

import importlib
import io
import os
import re
import runpy
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest
import torch

import torchbridge

ROOT = Path(__file__).resolve().parents[2]
HEADERS = "torchbridge/include"
STRICT = ("-Wall", "-Wextra", "-Wpedantic", "-Werror")


class Release(NamedTuple):
    commit: str
    examples: str
    # Its own tests that compile its manual and call its C table, where the examples do not.
    tests: tuple[str, ...] = ()
    upgrades: tuple[tuple[str, str], ...] = ()  # The changelog's steps, as edits to its manual.


RELEASES = {
    "0.1.0": Release("e3f13b44cfd645dcb778285abc7c2357bd67cc81", "first_view extensions custom_op"),
    "0.2.0": Release(
        "fa37e745b2fc6173b985b3fd64e4ea655da52f24",
        "first_view extensions rmsnorm gated_activation rotary attention",
        (
            "tests/project/test_manual.py::test_a_native_example_compiles",
            *("tests/api/test_c_api.py", "tests/api/test_casters.py"),
            # The last two demand that the table is still that release's version.
            *("-k", "not (pybind11 or dlpack_is_declared or layouts_are_frozen or too_old)"),
        ),
    ),
    "0.3.0": Release(
        "c3b52dbf87eb4d5f840f703e6d8de4fa01ecbcbe",
        "first_view extensions rmsnorm gated_activation rotary attention",
        (
            "tests/project/test_manual.py::test_a_native_example_compiles",
            "tests/operator/test_entry_points.py::test_in_eager_code",
            "tests/operator/test_cpp_operator.py",
            # The changelog has the upgrade step for what these pin.
            *("-k", "not (reaches_python or callers_mistakes or replace_each_others)"),
        ),
    ),
    "0.4.0": Release(
        "90892647a64fb71d05f98586922dcdf79c78dd7b",
        "first_view extensions rmsnorm gated_activation rotary attention",
        (
            "tests/project/test_manual.py::test_a_native_example_compiles",
            "tests/operator/test_entry_points.py::test_in_eager_code",
            "tests/operator/test_gradient_parameters.py",
        ),
        upgrades=(('"overflow", "reference")', '"overflow", "reference", "values")'),),
    ),
}


def extract(commit: str, into: Path) -> None:
    paths = "README.md", "docs", "examples", "tests", "pyproject.toml", HEADERS
    archive = subprocess.run(["git", "archive", commit, *paths], cwd=ROOT, stdout=subprocess.PIPE)
    if archive.returncode:
        sys.exit("this needs the repository's history; in a shallow clone, `git fetch --unshallow`")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(into, filter="data")


def code_in(page: Path, language: str) -> str:
    """A page's blocks in one language make one program."""
    pattern = rf"^```{language}\n(.*?)^```"
    return "\n".join(re.findall(pattern, page.read_text("utf-8"), re.DOTALL | re.MULTILINE))


def run_programs(release: Release, folder: Path, headers: str) -> None:
    torchbridge.get_include = lambda: headers
    sys.path.insert(0, str(folder / "examples"))
    has_gpu = torch.cuda.is_available()
    if not has_gpu:
        os.environ["TRITON_INTERPRET"] = "1"
    for page in (folder / "README.md", *sorted(folder.glob("docs/*.md"))):
        if (program := code_in(page, "python")) and (has_gpu or page.name != "streams.md"):
            print(f"--- {page.name}", flush=True)
            for old, new in release.upgrades:
                program = program.replace(old, new)
            # From a file, since Triton reads a kernel's source.
            (script := page.with_suffix(".py")).write_text(program, "utf-8")
            runpy.run_path(str(script))
    examples = release.examples.split()
    if has_gpu:
        examples.append("cuda_kernel")
    for example in examples:
        print(f"--- examples/{example}.py", flush=True)
        runpy.run_path(str(folder / f"examples/{example}.py"), run_name="__main__")
    if release.tests:
        # With no GPU this logs a line as it loads, which must not fall in a test of stderr.
        importlib.import_module("torch.utils.cpp_extension")
        paths = [str(folder / a) if a.startswith("tests/") else a for a in release.tests]
        sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", *paths]))
    for language in ("c", "cpp"):
        source = folder / f"manual.{language}"
        source.write_text(code_in(folder / "docs/c-api.md", language))
        importlib.import_module("toolchain").compile_shared(source, folder, *STRICT)


def main() -> None:
    """Each run has its own process, since releases share the names of modules and operators."""
    for version, release in RELEASES.items():
        with tempfile.TemporaryDirectory() as folder:
            extract(release.commit, Path(folder))
            for headers in (f"{folder}/{HEADERS}", torchbridge.get_include()):
                print(f"=== release {version}, with the headers in {headers}", flush=True)
                subprocess.run([sys.executable, __file__, version, folder, headers], check=True)
    print(f"the programs of {', '.join(RELEASES)} work with {Path(torchbridge.__file__).parent}")


if len(sys.argv) > 1:
    run_programs(RELEASES[sys.argv[1]], Path(sys.argv[2]), sys.argv[3])
else:
    main()
