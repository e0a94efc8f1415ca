"""What many test files share."""

import ctypes
import itertools
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import torch

import torchbridge

ROOT = Path(__file__).resolve().parents[2]
STRICT = ("-Wall", "-Wextra", "-Wpedantic", "-Werror")

TORCH_DTYPES = sorted(
    {
        dtype
        for dtype in vars(torch).values()
        if isinstance(dtype, torch.dtype) and not str(dtype).startswith("torch.q")
    },
    key=str,
)


def tensor_of(dtype, *shape):
    """Seeded random bytes, since some dtypes have no operators at all."""
    generator = torch.Generator().manual_seed(0)
    sizes = (*shape[:-1], shape[-1] * dtype.itemsize)
    top = 2 if dtype == torch.bool else 256
    return torch.randint(top, sizes, dtype=torch.uint8, generator=generator).view(dtype)


def bytes_through(view):
    """The elements in C order, read with nothing but ptr, shape, strides and itemsize."""
    return b"".join(
        ctypes.string_at(
            view.ptr + view.itemsize * sum(i * s for i, s in zip(index, view.strides, strict=True)),
            view.itemsize,
        )
        for index in itertools.product(*map(range, view.shape))
    )


def run_python(*arguments, check=True):
    """A fresh interpreter that finds this torchbridge and the test helpers."""
    paths = [Path(torchbridge.__file__).parent.parent, ROOT / "tests/support", ROOT / "examples"]
    inherited = os.environ.get("PYTHONPATH", "")
    env = os.environ | {"PYTHONPATH": os.pathsep.join([*map(str, paths), inherited])}
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, env=env, timeout=600
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def run_quietly(program):
    done = run_python("-c", textwrap.dedent(program))
    assert done.stderr == ""
    return done.stdout


def run_example(name):
    return run_python(ROOT / "examples" / name).stdout


MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
GPU_PAGE = ROOT / "docs/streams.md"


def code_in(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def run_page(page):
    """A page's Python blocks make one program."""
    program = "\n".join(code_in(page, "python"))
    assert "assert" in program
    exec(compile(program, str(page), "exec"), {})


def _count_of_a_lone_local():
    lone = object()
    return sys.getrefcount(lone)


# From Python 3.14, passing a local variable adds no reference.
ONLY_A_LOCAL = _count_of_a_lone_local()
