"""Builds the sdist and, from it, one audited cp311-abi3 wheel for each torch ABI target."""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from audit import AuditError, audit, require
from environments import BUILD_TOOLS, ROOT, environment, release_of

TARGETS = ["2.11", "2.14", "2.16"]


def build_sdist(staging: Path) -> Path:
    with environment(TARGETS[0], *BUILD_TOOLS) as builder:
        builder.run("-m", "build", "--quiet", "--sdist", "--no-isolation", "-o", staging, ROOT)
    return next(staging.glob("*.tar.gz"))


def build_wheel(sdist: Path, target: str, headers: str, staging: Path) -> None:
    with environment(headers, *BUILD_TOOLS) as builder:
        shutil.unpack_archive(sdist, builder.folder)
        source = next(builder.folder.glob("torchbridge-*"))
        release = source / "torchbridge/_release.py"
        line = f"TORCH_TARGET = {release_of(target)}"
        release.write_text(re.sub(r"(?m)^TORCH_TARGET = .*", line, release.read_text()))
        # Python's own link command may carry an absolute rpath.
        builder.variables |= {"LDSHARED": "c++ -shared", "LDCXXSHARED": "c++ -shared"}
        builder.run("-m", "build", "--quiet", "--wheel", "--no-isolation", "-o", "plain", source)
        repair = ["auditwheel", "repair", "--strip", "--wheel-dir", staging]
        torch_libraries = ["--exclude", "libtorch*", "--exclude", "libc10*"]
        subprocess.run([*repair, *torch_libraries, *builder.folder.glob("plain/*.whl")], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=TARGETS)
    parser.add_argument("--headers", help="the torch to compile against (default: the target)")
    parser.add_argument("--out", type=Path, default=ROOT / "dist")
    options = parser.parse_args()
    # Nothing reaches the output folder until all of it has passed.
    with tempfile.TemporaryDirectory() as name:
        staging = Path(name)
        sdist = build_sdist(staging)
        for target in options.targets:
            build_wheel(sdist, target, options.headers or target, staging)
        wheels = sorted(staging.glob("*.whl"))
        require(len(wheels) == len(set(options.targets)), "a wheel is missing")
        audit(wheels)
        options.out.mkdir(parents=True, exist_ok=True)
        for built in (sdist, *wheels):
            print(shutil.copy(built, options.out))


if __name__ == "__main__":
    try:
        main()
    except AuditError as error:
        sys.exit(f"audit failed: {error}")
