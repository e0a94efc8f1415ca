"""Edits a copy of the sources, so that any build of it makes the wheel for one torch ABI."""

import argparse
import re
from pathlib import Path

from environments import release_of


def substitute(file: Path, pattern: str, replacement: str) -> None:
    text, count = re.subn(pattern, replacement, file.read_text(), flags=re.MULTILINE)
    if count != 1:
        raise SystemExit(f"{file} matches {pattern!r} {count} times, where once was expected")
    file.write_text(text)


def retarget(source: Path, target: str, headers: str | None = None) -> None:
    """`headers` is the torch release that an isolated build compiles against, or 'newest'."""
    line = f"TORCH_TARGET = {release_of(target)}"
    substitute(source / "torchbridge/_release.py", r"^TORCH_TARGET = .*", line)
    torch = "torch" if headers == "newest" else f"torch=={headers or target}.*"
    substitute(source / "pyproject.toml", r'^(requires = .*)"torch[^"]*"', rf'\1"{torch}"')


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("target", help="a torch release, such as 2.14")
    options = parser.parse_args()
    retarget(options.source, options.target)
