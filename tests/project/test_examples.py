import os
import re
import sysconfig
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from casters import needs_nvcc, nvcc
from example_package import SOURCES, package_in, run_its_tests
from support import ROOT, STRICT, run_example
from toolchain import build_extension, compile_shared, import_library

import torchbridge


@pytest.mark.parametrize(
    ("name", "output"),
    [
        ("first_view.py", "shape=(2, 3), strides=(6, 2)"),
        ("extensions.py", "tensor([12., 15., 18., 21.])"),
    ],
)
def test_an_example_runs(name, output):
    assert output in run_example(name)


def test_the_c_extension_needs_nothing_of_torch(tmp_path):
    # scripts/wheels/matrix.py builds it once, and names that one binary for every torch release.
    if prebuilt := os.environ.get("PREBUILT_ROW_SUMS"):
        module = import_library(Path(prebuilt))
    else:
        module = build_extension(ROOT / "examples/row_sums.c", tmp_path, *STRICT)
    # An import, of a library or of a symbol, would leave its name in the binary.
    needs = rb"libtorch|torch_cpu|torch_python|libc10|c10\.dll|aoti_torch|torch_tensor"
    assert re.search(needs, Path(torchbridge._native.__file__).read_bytes())
    assert not re.search(needs, Path(module.__file__).read_bytes())
    matrix = torch.arange(35.0).view(5, 7)[1::2, ::3]
    assert torch.equal(module.row_sums(matrix), matrix.sum(1))
    with pytest.raises(BufferError, match="resolve_neg"):
        module.row_sums(torch._neg_view(matrix))
    with pytest.raises(ValueError, match="matrix: .* aligned to 4"):
        module.row_sums(np.ones(17, "u1")[1:].view("f4").reshape(2, 2))


@pytest.fixture(scope="module")
def matmul(tmp_path_factory):
    directory = tmp_path_factory.mktemp("matmul")
    return build_extension(ROOT / "examples/matmul.cpp", directory, *STRICT).matmul


@pytest.mark.parametrize(
    ("a", "out", "message"),
    [
        (np.ones((2, 2), "f4"), np.ones((2, 2)), "a: expected dtype float64, got float32"),
        (np.ones(2), np.ones((2, 2)), "a: expected rank 2.* got rank 1"),
        (np.ones(33, "u1")[1:].view("f8").reshape(2, 2), np.ones((2, 2)), "a: .* aligned to 8"),
        (np.ones((2, 2)), np.broadcast_to(1.0, (2, 2)), "read-only"),
        (np.ones((2, 3)), np.ones((2, 2)), "K"),
    ],
)
def test_typed_indexing_checks_its_array(matmul, a, out, message):
    with pytest.raises(ValueError, match=message):
        matmul(a, np.ones((2, 2)), out)


def test_matmul_marks_nothing_on_failure_and_refuses_overlap(matmul):
    a, out = torch.ones(2, 2, dtype=torch.float64), torch.zeros(2, 2, dtype=torch.float64)
    with pytest.raises(ValueError, match="K"):
        matmul(a, np.ones((3, 2)), out)
    with pytest.raises(ValueError, match="out.*(share|overlap)"):
        matmul(out, a, out)
    assert out._version == 0
    assert matmul(a, a, out) is None
    assert out._version == 1
    assert (out == 2).all()


def test_python_runs_while_the_cpp_kernel_computes(matmul):
    a, out = np.ones((500, 500)), np.zeros((500, 500))
    seen_midway = False
    worker = threading.Thread(target=matmul, args=(a, a, out))
    worker.start()
    while worker.is_alive() and not seen_midway:
        # One call reads both ends, so a kernel that held the GIL could not run in between.
        seen_midway = out[0::499, 0].tolist() == [500, 0]
    worker.join()
    assert seen_midway
    assert (out == 500).all()


def test_the_example_project_without_cuda(tmp_path):
    source = tmp_path / "_kernels.cpp"
    files = [(SOURCES / name).as_posix() for name in ("operators.cpp", "cpu.cpp")]
    source.write_text("".join(f'#include "{name}"\n' for name in files))
    compile_shared(source, package_in(tmp_path), *STRICT)
    run_its_tests(tmp_path)


@needs_nvcc
def test_the_example_projects_cuda_kernels_compile(tmp_path):
    include = "-isystem", sysconfig.get_path("include")
    assert nvcc(SOURCES / "cuda.cu", tmp_path / "cuda.o", "-c", *include).exists()
