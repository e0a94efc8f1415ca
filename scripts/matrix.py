"""Installs one built wheel beside each torch release, and tests it away from the checkout.

A cell is PYTHON:TORCH, where TORCH is a release such as 2.12, 2.13+cpu for a CPU-only build,
newest, pre for a pre-release, or the path of a torch wheel.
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
    environment,
    newest_torch,
    release_of,
    target_of,
)

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
TEST_FILES = ("tests", "examples", "docs", "csrc", "README.md", "pyproject.toml")


def every_cell() -> list[str]:
    major, newest_minor = newest_torch()
    first_minor = OLDEST_TORCH[1] if major == OLDEST_TORCH[0] else 0
    oldest = "{}.{}".format(*OLDEST_TORCH)
    releases = dict.fromkeys(
        [oldest, *(f"{major}.{n}" for n in range(first_minor, newest_minor + 1))]
    )
    return [f"3.11:{torch}" for torch in (*releases, "newest+cpu")] + [
        f"3.12:{oldest}",
        "3.13:newest",
    ]


def refuses_clearly(cell: Environment) -> bool:
    message = cell.output("try: import torchbridge\nexcept ImportError as error: print(error)")
    print(message)
    return "needs torch" in message and "install the default wheel" in message


def passes_tests(cell: Environment, shared: Path, pytest_arguments: list[str]) -> bool:
    for name in TEST_FILES:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(
            ROOT / name, cell.folder / name
        )
    # The C example is built in the first cell, and that one binary is tested in all.
    consumer = shared / "row_sums.abi3.so"
    if not consumer.exists():
        cell.output(
            "import sys; sys.path.append('examples'); from toolchain import *;"
            f"compile_shared(EXAMPLES / 'row_sums.c', {str(shared)!r})"
        )
    cell.variables["PREBUILT_ROW_SUMS"] = str(consumer)
    cell.run("-m", "torchbridge")
    return cell.run("-m", "pytest", "-q", *pytest_arguments, check=False) == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to pytest.")
    parser.add_argument("wheel", type=Path)
    parser.add_argument("--cells", nargs="+", help="default: every release, and three Pythons")
    options, pytest_arguments = parser.parse_known_args()
    packages = "numpy", "ml_dtypes", *PROJECT["optional-dependencies"]["test"]
    results = []
    with tempfile.TemporaryDirectory() as shared:
        for name in options.cells or every_cell():
            python, _, torch = name.partition(":")
            with environment(torch, *packages, python=python) as cell:
                cell.install("--no-deps", options.wheel.resolve())
                version = cell.output("import torch; print(torch.__version__)")
                if release_of(version) < target_of(options.wheel):
                    passed, check = refuses_clearly(cell), "refusal below the floor"
                else:
                    passed, check = passes_tests(cell, Path(shared), pytest_arguments), "tests"
            results.append((passed, f"Python {python}, torch {version}: {check}"))
    for passed, line in results:
        print("ok    " if passed else "FAILED", line)
    return 0 if all(passed for passed, _ in results) else 1


if __name__ == "__main__":
    sys.exit(main())
