import doctest
import os
import re
import sys
import sysconfig
from pathlib import Path

import pytest
from casters import nanobind_flags, needs_nvcc, nvcc
from support import GPU_PAGE, MANUAL, ROOT, STRICT, code_in, run_page, run_python
from toolchain import compile_shared

import torchbridge

RECIPES, TRITON = ROOT / "docs/recipes.md", ROOT / "docs/triton.md"
TESTING = ROOT / "docs/testing.md"
WITH_CUDA_SOURCE = ROOT / "README.md", ROOT / "docs/cuda.md"


@pytest.mark.parametrize(
    "page",
    [
        page
        for page in MANUAL
        if code_in(page, "python")
        and page not in (GPU_PAGE, RECIPES, TRITON, TESTING, *WITH_CUDA_SOURCE)
    ],
    ids=str,
)
def test_the_python_examples_run(page):
    run_page(page)


@pytest.mark.parametrize("page", WITH_CUDA_SOURCE, ids=str)
def test_the_examples_with_cuda_source_run(page, tmp_path, monkeypatch):
    """In a process of their own, since the stand-in needs help to run their kernels."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    program = (
        "import host_cuda, pathlib, support\nhost_cuda.install(), host_cuda.copy_on_the_host()\n"
    )
    program += f"support.run_page(pathlib.Path({str(page)!r})); print('ran')"
    assert run_python("-c", program).stdout.endswith("ran\n")


def test_the_triton_example_runs(tmp_path, monkeypatch):
    """From a file, since Triton reads a kernel's source."""
    pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    on_the_cpu = "import torch; torch.cuda.is_available = lambda: False"
    blocks = on_the_cpu, *code_in(TRITON, "python"), "print(report.ran)"
    (path := tmp_path / "page.py").write_text("\n".join(blocks))
    assert "'gradient', 'compile'" in run_python(path).stdout


def test_the_tests_of_a_launcher_run_and_show_its_bug(tmp_path, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    on_the_cpu = "import torch; torch.cuda.is_available = lambda: False"
    (path := tmp_path / "test_page.py").write_text(
        "\n".join([on_the_cpu, *code_in(TESTING, "python")])
    )
    shown = run_python(
        "-m", "pytest", "--runxfail", "-p", "no:cacheprovider", path, check=False
    ).stdout
    assert "1 failed, 2 passed" in shown
    for line in code_in(TESTING, "text")[0].splitlines():
        assert line.partition(": the result")[0] in shown


def test_the_recipes_run(tmp_path, monkeypatch):
    """In a process of their own, since they start a process group and build a module."""
    pytest.importorskip("onnxscript")
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path))
    monkeypatch.setenv("PATH", f"{sysconfig.get_path('scripts')}{os.pathsep}{os.environ['PATH']}")
    (tmp_path / "noise.cu").write_text(*code_in(RECIPES, "cuda"))
    program = f"import os, pathlib, support; os.chdir({str(tmp_path)!r})\n"
    program += f"support.run_page(pathlib.Path({str(RECIPES)!r})); print('ran')"
    assert run_python("-c", program).stdout.endswith("ran\n")


def test_the_readmes_session_prints_what_it_shows():
    session = "".join(code_in(ROOT / "README.md", "pycon"))
    test = doctest.DocTestParser().get_doctest(session, {}, "README", None, 0)
    assert tuple(doctest.DocTestRunner().run(test))[:2] == (0, 8)


def blocks_in(*languages):
    return [
        pytest.param(language, block, id=f"{page.name}-{language}-{index}")
        for page in MANUAL
        for language in languages
        for index, block in enumerate(code_in(page, language))
    ]


def library_flags(block):
    if "pybind11" in block:
        return ["-isystem", pytest.importorskip("pybind11").get_include()]
    return nanobind_flags() if "nanobind" in block else []


@pytest.mark.parametrize(("language", "block"), blocks_in("c", "cpp"))
def test_a_native_example_compiles(language, block, tmp_path):
    """Each block is a whole source file."""
    source = tmp_path / f"example.{language}"
    source.write_text(block)
    flags = [*library_flags(block), "-O0", "-fvisibility=hidden", *STRICT]
    if "nanobind" in block:
        if sys.platform == "win32":
            pytest.skip("a DLL cannot leave nanobind's library and the block's launch() undefined")
        flags += ["-c", "-Wno-unused-command-line-argument"]
    assert compile_shared(source, tmp_path, *flags).exists()


@needs_nvcc
@pytest.mark.parametrize(("language", "block"), blocks_in("cuda"))
def test_a_cuda_example_compiles(language, block, tmp_path):
    source = tmp_path / "example.cu"
    source.write_text(block)
    flags = "--ptx", "-isystem", sysconfig.get_path("include"), *library_flags(block)
    assert ".entry" in nvcc(source, tmp_path / "example.ptx", *flags).read_text()


def anchors_in(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]


def test_links_lead_somewhere():
    for page in MANUAL:
        prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
        for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", prose):
            # The package may be installed away from these pages.
            in_package = target.partition("../torchbridge/")[2]
            path = (
                Path(torchbridge.__file__).parent / in_package
                if in_package
                else page.parent / (target or page.name)
            )
            assert path.exists(), (page, target)
            assert not anchor or anchor in anchors_in(path), (page, target, anchor)


def test_every_public_name_is_documented():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    classes = torchbridge.StridedView, torchbridge.BoundArguments, torchbridge.Signature
    for owner in (torchbridge, *classes, torchbridge.Spec()):
        for name in dir(owner):
            assert name.startswith("_") or re.search(rf"`{name}\b", manual), name
