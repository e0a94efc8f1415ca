"""Python environments with a chosen torch, kept outside the checkout for the other scripts."""

import argparse
import os
import re
import runpy
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
RELEASE = runpy.run_path(str(ROOT / "torchbridge/_release.py"))
OLDEST_TORCH: tuple[int, int] = RELEASE["OLDEST_TORCH"]


def release_of(version: str) -> tuple[int, int]:
    major, minor = re.findall(r"\d+", version)[:2]
    return int(major), int(minor)


def target_of(wheel: Path) -> tuple[int, int]:
    label = re.search(r"\+torch([\d.]+)-", wheel.name)
    return release_of(label[1]) if label else OLDEST_TORCH


def add_cache_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cache",
        type=lambda name: Path(name).expanduser().resolve(),
        default="~/.cache/torchbridge",
        help="where environments are kept for the next run (default: %(default)s)",
    )


def conda_prefix(prefix: Path, *packages: str) -> Path:
    if not (prefix / "conda-meta").exists():
        command = ["micromamba", "create", "--quiet", "--yes", "--channel", "conda-forge"]
        subprocess.run([*command, "--prefix", prefix, *packages], check=True)
    return prefix


def interpreter(cache: Path, python: str) -> Path:
    """`python` is a version such as 3.12, or 3.14t for a free-threaded build."""
    package = "python-freethreading" if python.endswith("t") else "python-gil"
    prefix = conda_prefix(cache / f"python-{python}", f"{package}={python.removesuffix('t')}")
    return prefix / "bin/python"


def newest_torch() -> tuple[int, int]:
    command = ["uv", "pip", "compile", "--quiet", "--no-deps", "--no-header", "-"]
    return release_of(subprocess.check_output(command, input="torch", text=True))


def torch_requirement(torch: str) -> list[str]:
    """uv's arguments for '2.12', '2.12+cpu', 'newest', 'pre' or the path of a wheel."""
    if torch.endswith(".whl"):
        return [str(Path(torch).resolve())]
    release, _, backend = torch.partition("+")
    names = {"newest": ["torch"], "pre": ["torch", "--prerelease=allow"]}
    backends = [f"--torch-backend={backend}"] if backend else []
    return [*names.get(release, [f"torch=={release}.*"]), *backends, "--upgrade-package=torch"]


class Environment:
    """Holds torch, `packages` and what they need. Whatever an earlier run added is removed."""

    def __init__(self, cache: Path, python: str, torch: str, *packages: str) -> None:
        self.folder = cache / f"venv-{python}-torch-{Path(torch).name}"
        self.python = self.folder / "bin/python"
        self.variables = os.environ | {"PATH": f"{self.python.parent}:{os.environ['PATH']}"}
        # A path to the checkout would hide the installed package, and torch is slow to compile.
        for name in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE"):
            self.variables.pop(name, None)
        create = ["uv", "venv", "--quiet", "--allow-existing", self.folder]
        subprocess.run([*create, "--python", interpreter(cache, python)], check=True)
        self.install("--exact", *torch_requirement(torch), *packages)

    def install(self, *arguments: str | Path) -> None:
        command = ["uv", "pip", "install", "--quiet", "--python", self.python, *arguments]
        subprocess.run(command, check=True, env=self.variables)

    def run(self, *arguments: str | Path, cwd: Path | None = None) -> int:
        command = [self.python, *arguments]
        return subprocess.run(command, env=self.variables, cwd=cwd or self.folder).returncode

    def output(self, program: str, cwd: Path | None = None) -> str:
        command = [self.python, "-c", program]
        return subprocess.check_output(
            command, env=self.variables, cwd=cwd or self.folder, text=True
        ).strip()
