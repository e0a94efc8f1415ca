"""Installs one built wheel beside each torch release, and tests it away from the checkout.

A cell is PYTHON:TORCH. PYTHON is a version such as 3.12, or 3.14t for a free-threaded build. TORCH
is a release such as 2.12, 2.13+cpu for a CPU-only build, newest, pre for a pre-release, or the path
of a torch wheel.
"""

import argparse
import shutil
import sys
import tempfile
import tomllib
from pathlib import Path

from environments import (
    OLDEST_TORCH,
    ROOT,
    Environment,
    add_cache_option,
    newest_torch,
    release_of,
    target_of,
)

CONFIGURATION = tomllib.loads((ROOT / "pyproject.toml").read_text())
TEST_PACKAGES = CONFIGURATION["project"]["optional-dependencies"]["test"]
TEST_FILES = CONFIGURATION["tool"]["cibuildwheel"]["test-sources"]


def every_cell(wheel: Path) -> list[str]:
    major, newest_minor = newest_torch()
    first_minor = OLDEST_TORCH[1] if major == OLDEST_TORCH[0] else 0
    oldest = "{}.{}".format(*OLDEST_TORCH)
    releases = dict.fromkeys(
        [oldest, *(f"{major}.{n}" for n in range(first_minor, newest_minor + 1))]
    )
    if "-abi3-" not in wheel.name:
        return [f"3.14t:{oldest}", "3.14t:newest"]
    later_pythons = [f"3.12:{oldest}", "3.13:newest", "3.14:newest"]
    return [f"3.11:{torch}" for torch in (*releases, "newest+cpu")] + later_pythons


def refuses_clearly(cell: Environment) -> bool:
    message = cell.output("try: import torchbridge\nexcept ImportError as error: print(error)")
    print(message)
    return "needs torch" in message and "install the default wheel" in message


def copy_tests(folder: Path) -> None:
    for name in TEST_FILES:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, folder / name)


def passes_tests(cell: Environment, folder: Path, pytest_arguments: list[str]) -> bool:
    # The C example is built in the first cell, and that one binary is tested in all.
    if not any(folder.glob("row_sums*.so")):
        program = "from toolchain import *; compile_shared(EXAMPLES / 'row_sums.c', '..')"
        cell.output(program, cwd=folder / "examples")
    cell.variables["PREBUILT_ROW_SUMS"] = str(next(folder.glob("row_sums*.so")))
    cell.run("-m", "torchbridge")
    pytest = cell.python, "-m", "pytest", "-q", "--numprocesses=auto", "--maxprocesses=4"
    return cell.run("scripts/stand_in.py", *pytest, *pytest_arguments, cwd=folder) == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to pytest.")
    parser.add_argument("wheel", type=Path)
    parser.add_argument("--cells", nargs="+", help="default: every torch release and Python")
    add_cache_option(parser)
    options, pytest_arguments = parser.parse_known_args()
    results = []
    with tempfile.TemporaryDirectory() as folder:
        copy_tests(Path(folder))
        for name in options.cells or every_cell(options.wheel):
            python, _, torch = name.partition(":")
            cell = Environment(options.cache, python, torch, "ml_dtypes", *TEST_PACKAGES)
            cell.install("--no-deps", "--no-cache", options.wheel.resolve())
            version = cell.output("import torch; print(torch.__version__)")
            if release_of(version) < target_of(options.wheel):
                passed, check = refuses_clearly(cell), "refusal below the floor"
            else:
                passed, check = passes_tests(cell, Path(folder), pytest_arguments), "tests"
            results.append((passed, f"Python {python}, torch {version}: {check}"))
    for passed, line in results:
        print("ok    " if passed else "FAILED", line)
    return 0 if all(passed for passed, _ in results) else 1


if __name__ == "__main__":
    sys.exit(main())
