"""Installs from a folder of release files as users do, beside the oldest torch and NumPy.

A plain install must take the default wheel and leave torch alone, with pip and with uv.
"""

import argparse
import os
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

from environments import OLDEST_TORCH, RELEASE, ROOT, Environment, add_cache_option, target_of

OLDEST_NUMPY = "1.26"
VERSIONS = "from importlib.metadata import version; print(*map(version, {}))"
USE = """
import torch, torchbridge
t = torch.ones(4, 6)[1:, ::2]
v = torchbridge.view(t)
assert (v.ptr, v.shape, v.strides) == (t.data_ptr(), (3, 3), (6, 2))
assert v.numpy().tolist() == t.tolist()
"""


def write_newer_torch(folder: Path) -> None:
    """Without a torch to upgrade to, an installer would fall back to the default wheel anyway."""
    with zipfile.ZipFile(folder / "torch-99-py3-none-any.whl", "w") as wheel:
        for name, text in {
            "METADATA": "Metadata-Version: 2.1\nName: torch\nVersion: 99\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "RECORD": "",
        }.items():
            wheel.writestr(f"torch-99.dist-info/{name}", text)


def write_index(files: Path, index: Path) -> None:
    for project in ("torch", "torchbridge"):
        links = (f'<a href="{f.as_uri()}">{f.name}</a>\n' for f in files.glob(f"{project}-*"))
        (index / project).mkdir(parents=True)
        (index / project / "index.html").write_text("<!DOCTYPE html>\n" + "".join(links))


def plain_installs(dist: Path, work: Path) -> list[list[str]]:
    files = shutil.copytree(dist, work / "files")
    write_newer_torch(files)
    write_index(files, work / "index")
    places = [["--no-index", f"--find-links={files}"], [f"--index-url={(work / 'index').as_uri()}"]]
    pip = ["pip", "--isolated", "--disable-pip-version-check", "install"]
    return [
        [*installer, *place, *request]
        for installer in (pip, ["uv", "--no-config", "pip", "install"])
        for place in places
        for request in (["torchbridge"], ["--pre", f"torchbridge=={RELEASE['VERSION']}"])
    ]


def source_installs(dist: Path) -> list[list[str]]:
    # An isolated build takes the newest torch, so this also runs such a build on the oldest.
    return [
        ["uv", "pip", "install", "--refresh-package=torchbridge", source, *isolation]
        for source in (str(next(dist.glob("*.tar.gz"))), f"git+{ROOT.as_uri()}")
        for isolation in ([], ["--no-build-isolation"])
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dist", type=lambda name: Path(name).resolve())
    parser.add_argument("--sources", action="store_true", help="also build the sdist and HEAD")
    add_cache_option(parser)
    options = parser.parse_args()
    if len({target_of(wheel) for wheel in options.dist.glob("*-abi3-*.whl")}) < 2:
        sys.exit(f"{options.dist} must hold the default wheel and one for a newer torch")
    tools = "pip", "uv", "setuptools>=77", "ninja"
    packages = f"numpy=={OLDEST_NUMPY}.*", "ml_dtypes", *tools
    user = Environment(options.cache, "3.11", "{}.{}".format(*OLDEST_TORCH), *packages)
    # The installers are to see only the files under test.
    user.variables["PIP_CONFIG_FILE"] = os.devnull
    others = user.output(VERSIONS.format(["torch", "numpy"]))
    with tempfile.TemporaryDirectory() as work:
        commands = plain_installs(options.dist, Path(work))
        for command in commands + (source_installs(options.dist) if options.sources else []):
            if user.run("-m", *command, "--quiet"):
                sys.exit(f"failed: {' '.join(command)}")
            found = user.output(VERSIONS.format(["torchbridge", "torch", "numpy"]))
            if found != f"{RELEASE['VERSION']} {others}":
                sys.exit(f"{' '.join(command)} left torchbridge, torch and NumPy at {found}")
            user.output(USE)
            print("ok", *command)
            user.run("-m", "uv", "pip", "uninstall", "--quiet", "torchbridge")


if __name__ == "__main__":
    main()
