"""Throwaway Python environments with a chosen torch, for the release and matrix scripts."""

import contextlib
import os
import re
import runpy
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
OLDEST_TORCH: tuple[int, int] = runpy.run_path(str(ROOT / "torchbridge/_release.py"))[
    "OLDEST_TORCH"
]
BUILD_TOOLS = ("setuptools>=77", "ninja", "numpy>=2", "build")


def release_of(version: str) -> tuple[int, int]:
    major, minor = re.findall(r"\d+", version)[:2]
    return int(major), int(minor)


def target_of(wheel: Path) -> tuple[int, int]:
    label = re.search(r"\+torch([\d.]+)-", wheel.name)
    return release_of(label[1]) if label else OLDEST_TORCH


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
    return [*names.get(release, [f"torch=={release}.*"]), *backends]


class Environment:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.python = folder / "venv/bin/python"
        self.variables = os.environ | {"PATH": f"{self.python.parent}:{os.environ['PATH']}"}
        # A path to the checkout would hide the installed package, and torch is slow to compile.
        for name in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE"):
            self.variables.pop(name, None)

    def install(self, *arguments: str | Path) -> None:
        command = ["uv", "pip", "install", "--quiet", "--python", self.python, *arguments]
        subprocess.run(command, check=True, env=self.variables)

    def run(self, *arguments: str | Path, check: bool = True) -> int:
        command = [self.python, *arguments]
        return subprocess.run(command, check=check, env=self.variables, cwd=self.folder).returncode

    def output(self, program: str) -> str:
        command = [self.python, "-c", program]
        return subprocess.check_output(
            command, env=self.variables, cwd=self.folder, text=True
        ).strip()

    def torch_headers(self) -> Path:
        return next(self.folder.glob("venv/lib/*/site-packages/torch/include"))


@contextlib.contextmanager
def environment(torch: str, *packages: str, python: str = "3.11") -> Iterator[Environment]:
    """Lies outside the checkout. uv's cache makes all but the first of a kind quick."""
    with tempfile.TemporaryDirectory(prefix="torchbridge-") as folder:
        subprocess.run(["uv", "venv", "--quiet", "--python", python, f"{folder}/venv"], check=True)
        made = Environment(Path(folder))
        made.install(*torch_requirement(torch), *packages)
        yield made
