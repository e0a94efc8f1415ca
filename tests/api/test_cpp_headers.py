"""torchbridge.hpp on table 1.0, and the headers under nvcc."""

import sysconfig

import numpy as np
import pytest
import torch
from casters import NATIVE, nanobind_flags, needs_nvcc, nvcc
from support import STRICT
from toolchain import build_extension

import torchbridge

WRITES = 2
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build_extension(NATIVE / "arrays.cpp", tmp_path_factory.mktemp("arrays"), "-O0", *STRICT)


@pytest.fixture
def arrays(built, monkeypatch):
    """The module has its table, and cannot import a later one."""
    monkeypatch.delattr(torchbridge, "_C_API")
    return built


def test_an_undeclared_write_is_refused(arrays):
    t = torch.zeros(2)
    with pytest.raises(ValueError, match="^x: .*TORCHBRIDGE_WRITES.*const"):
        arrays.write(t)
    assert t.tolist() == [0, 0]


def test_a_declared_write_and_a_read_are_quiet(arrays):
    t = torch.zeros(2)
    assert arrays.write(t, WRITES) == arrays.read(t) == arrays.read_half(t.half()) == 2
    assert t._version == 1


@pytest.mark.parametrize(
    ("function", "array", "message"),
    [
        (
            "read_float8",
            torch.empty(2, dtype=torch.float8_e4m3fn),
            "expected dtype float8_e5m2, got float8_e4m3fn",
        ),
        ("read", torch.ones(2).bool(), "expected dtype float32, got bool"),
        ("read_cuda", torch.ones(2), "expected device cuda, got cpu"),
        ("read", torch.ones(2, 2), "expected rank 1, got 2"),
        ("read", np.ones(9, "u1")[1:].view("f4"), "expected a pointer aligned to 4 bytes, got .*"),
        ("write", np.frombuffer(bytes(4), "f4"), "expected writable memory, got a read-only array"),
    ],
)
def test_a_spans_errors_give_real_names(arrays, function, array, message):
    with pytest.raises(ValueError, match=f"^x: {message}$"):
        getattr(arrays, function)(array)


def test_what_is_the_python_message(arrays):
    refused = torch._neg_view(torch.ones(2))
    with pytest.raises(BufferError) as raised:
        torchbridge.view(refused)
    assert arrays.what(refused) == (str(raised.value), True)


@needs_nvcc
def test_span_compiles_in_a_kernel(tmp_path):
    code = nvcc("span_kernel.cu", tmp_path / "kernel.ptx", "--ptx").read_text()
    assert "st.global" in code
    assert nvcc("span_kernel.cu", tmp_path / "kernel.o", "-c").exists()


@needs_nvcc
def test_a_kernel_and_its_binding_compile_together(tmp_path):
    includes = "-isystem", sysconfig.get_path("include"), *nanobind_flags()
    assert nvcc("cuda_binding.cu", tmp_path / "binding.o", "-c", *includes).exists()
