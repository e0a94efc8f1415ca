"""Runs release 0.1.0's own examples and manual against the torchbridge that Python imports.

The C and C++ in them is compiled twice: with that release's headers, which stands for a binary
that was built then, and with today's, which stands for source that is built again.
"""

import importlib
import io
import re
import runpy
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import torch

import torchbridge

ROOT = Path(__file__).resolve().parents[1]
RELEASE = "e3f13b44cfd645dcb778285abc7c2357bd67cc81"
HEADERS = "torchbridge/include"
STRICT = ("-Wall", "-Wextra", "-Wpedantic", "-Werror")

PAGES = ["README.md", "docs/api.md", "docs/exchange.md", "docs/kernels.md"]
EXAMPLES = ["first_view.py", "extensions.py", "custom_op.py"]
if torch.cuda.is_available():
    PAGES.append("docs/streams.md")
    EXAMPLES.append("cuda_kernel.py")


def extract_release(into: Path) -> None:
    command = ["git", "archive", RELEASE, "README.md", "docs", "examples", HEADERS]
    archive = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE)
    if archive.returncode:
        sys.exit("this needs the repository's history; in a shallow clone, `git fetch --unshallow`")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(into, filter="data")


def code_in(page: Path, language: str) -> str:
    """A page's blocks in one language make one program."""
    pattern = rf"^```{language}\n(.*?)^```"
    blocks = re.findall(pattern, page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    assert blocks, f"{page} has no {language} blocks"
    return "\n".join(blocks)


def run_native_code(release: Path) -> None:
    toolchain = importlib.import_module("toolchain")
    for language in ("c", "cpp"):
        print(f"--- the {language} in docs/c-api.md", flush=True)
        source = release / f"manual.{language}"
        source.write_text(code_in(release / "docs/c-api.md", language))
        toolchain.compile_shared(source, release, *STRICT)
    for example in EXAMPLES:
        print(f"--- examples/{example}", flush=True)
        runpy.run_path(str(release / "examples" / example), run_name="__main__")


with tempfile.TemporaryDirectory() as directory:
    release = Path(directory)
    extract_release(release)
    sys.path.insert(0, str(release / "examples"))
    for page in PAGES:
        print(f"--- {page}", flush=True)
        exec(compile(code_in(release / page, "python"), page, "exec"), {})
    for headers in (str(release / HEADERS), torchbridge.get_include()):
        print(f"=== with the headers in {headers}", flush=True)
        with mock.patch.object(torchbridge, "get_include", return_value=headers):
            run_native_code(release)
print(f"release 0.1.0's programs work with {Path(torchbridge.__file__).parent}")
