import shutil
from pathlib import Path

import pytest

import torchbridge

PROGRAM = """
from typing import Any, assert_type

import torch

from torchbridge import AxisLike, DTypeLike, ShapeLike, Signature, Spec, StridedView

def rows(dtype: DTypeLike, last: AxisLike, strides: ShapeLike = (..., 1)) -> Spec:
    return Spec([dtype, "float32"], (..., last), strides=strides, contiguous=torch.channels_last)

signature = Signature("D > 0", x=rows(torch.half, "D"), out=Spec(like="x", allocate=True))

@signature
def size(x: StridedView, out: StridedView, *, D: int) -> int:
    return x.view(offset=1).data_ptr()

@signature
def launch(x: StridedView, out: StridedView) -> None: ...

assert_type(size(torch.ones(2)), int)
assert_type(launch(torch.ones(2)), Any)
assert_type(signature.bind(torch.ones(2)).device, torch.device)
Spec(contiguous="A")  # type: ignore[arg-type]
Spec(shape=[1.5])  # type: ignore[list-item]
"""


def test_a_kernel_authors_program_passes_mypy(tmp_path, monkeypatch):
    mypy = pytest.importorskip("mypy.api")
    # Reading torch's own annotations would take a minute.
    (tmp_path / "torch.pyi").write_text(
        "from typing import Any\n"
        "class Tensor: ...\nclass device: ...\nclass dtype: ...\nclass memory_format: ...\n"
        "half: dtype\nchannels_last: memory_format\n"
        "def __getattr__(name: str) -> Any: ...\n"
    )
    package, binaries = Path(torchbridge.__file__).parent, shutil.ignore_patterns("*.so", "*.pyd")
    shutil.copytree(package, tmp_path / "torchbridge", ignore=binaries)
    (tmp_path / "program.py").write_text(PROGRAM)
    monkeypatch.chdir(tmp_path)
    options = (
        "--strict",
        "--follow-imports=silent",
        "--no-site-packages",
        "--ignore-missing-imports",
    )
    report, errors, status = mypy.run([*options, "program.py"])
    assert status == 0, report + errors
