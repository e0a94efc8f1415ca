"""No ordinary mistake of a C++ author ends in a crash or a hang."""

import subprocess
import textwrap

import pytest
import torch
from casters import m as m
from casters import nanobind_flags
from support import STRICT, run_python
from toolchain import compile_shared
from torch import ones

pytestmark = pytest.mark.usefixtures("quiet")


@pytest.mark.parametrize("how", [0, 1, 2, 3, 8])
def test_what_needs_the_gil_takes_it(how, m):
    out = m.released(ones(3, 4), how)
    assert out.shape == (3, 4)
    assert how != 8 or out[0, 0] == 7


@pytest.mark.parametrize(("how", "call"), enumerate(["empty", "from", "bind", "finish"]))
def test_on_a_worker_it_raises_instead(how, call, m):
    with pytest.raises(ValueError, match=rf"extension's code calls \S*{call}\(\) on a thread"):
        m.on_a_worker(ones(3, 4), how)


@pytest.mark.parametrize("function", ["released", "on_a_worker"])
@pytest.mark.parametrize(
    ("how", "message"),
    [
        (4, "'Q', which the extension's code|the extension's code .* 'Q'"),
        (5, "extension's code has a mistake: 'x' is misread: expected dtype float64, got float32"),
        (6, "expected dtype float64, got float32"),
        (7, "the extension.* set"),
    ],
)
def test_a_mistake_raises_on_any_thread(how, message, function, m):
    with pytest.raises(ValueError, match=message):
        getattr(m, function)(ones(3, 4), how)


def test_a_worker_can_read_while_its_joiner_holds_the_gil(m):
    assert m.on_a_worker(ones(3, 4), 8)[0, 0] == 7


def test_a_type_can_demand_contiguity(m):
    other, matrix = ones(1), torch.zeros(2, 2)
    with pytest.raises(ValueError, match=r"^expected a C-contiguous array; .*contiguous\(\)"):
        m.fill_packed(other, [matrix[0], matrix[:, 1]])
    with pytest.raises(ValueError, match="^x: expected a C-contiguous array"):
        m.read_packed(matrix[:, 1])
    assert (other._version, matrix._version, matrix.sum()) == (0, 0, 0)
    m.fill_packed(other, [matrix[1], matrix[:1, 0]])
    assert matrix.tolist() == [[1, 0], [1, 1]]
    assert (m.is_packed(matrix[0]), m.is_packed(matrix[:, 0])) == (True, False)
    assert "float32, rank 1, cpu, contiguous, writable" in m.fill_packed.__doc__


def test_containers_nest(m):
    a, b = ones(1), ones(2)
    m.fill_pairs([(a, 2.0), (b, 3.0)])
    assert (a.tolist(), b.tolist(), b._version) == ([2], [3, 3], 1)


def test_a_wrong_dtype_shows_what_was_expected_and_with_pybind11_what_came(m):
    with pytest.raises(TypeError, match="float32, rank 1, cpu") as raised:
        m.fill(ones(1).double(), 1.0)
    assert "nanobind" in m.__name__ or "torch.float64" in str(raised.value)


def test_an_operator_in_a_binding_librarys_module(m):
    x = torch.arange(6.0)[::2].requires_grad_()
    m.negated.backward(lambda grad_out: -grad_out)
    out = torch.compile(m.negated, fullgraph=True, backend="aot_eager")(x)
    assert torch.equal(out, -x)
    assert torch.autograd.grad(m.negated(x).sum(), x)[0].tolist() == [-1] * 3


OPERATOR = 'torchbridge::Operator("a::b", torchbridge::Spec("x").writes())'


@pytest.mark.parametrize(
    ("library", "header", "macro"),
    [("nanobind", "nb_combined.cpp", "NB"), ("pybind11", "pybind11/pybind11.h", "PYBIND11")],
)
def test_the_binding_library_may_be_included_later(library, header, macro, tmp_path):
    source = tmp_path / "later.cpp"
    source.write_text(f"""
        #include <torchbridge/operator.hpp>
        #include <{header}>
        {macro}_MODULE(later, m) {{ m.attr("b") = {OPERATOR}.on(1, [](auto&) {{}}).define(); }}
    """)
    flags = [*nanobind_flags(), "-isystem", pytest.importorskip("pybind11").get_include(), "-O0"]
    library = compile_shared(source, tmp_path, *flags, *STRICT)
    program = f"""
        import pathlib, pickle, sys, toolchain, torch
        later = sys.modules["later"] = toolchain.import_library(pathlib.Path({str(library)!r}))
        later.b(x := torch.ones(1))
        print(x._version, pickle.loads(pickle.dumps(later.b)) is later.b)
    """
    assert run_python("-W", "ignore", "-c", textwrap.dedent(program)).stdout.split() == [
        "1",
        "True",
    ]


def test_a_kernel_that_returns_a_status_does_not_compile(tmp_path, capfd):
    source = tmp_path / "status.cpp"
    kernel = "[](torchbridge::Call&) { return 1; }"
    source.write_text(f"#include <torchbridge/operator.hpp>\nauto f = {OPERATOR}.on(1, {kernel});")
    with pytest.raises(subprocess.CalledProcessError):
        compile_shared(source, tmp_path, "-O0")
    assert "a kernel returns nothing" in capfd.readouterr().err
