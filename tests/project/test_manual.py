import re

import pytest
from support import GPU_PAGE, MANUAL, ROOT, STRICT, code_in, run_page
from toolchain import compile_shared

import torchbridge


@pytest.mark.parametrize(
    "page", [page for page in MANUAL if code_in(page, "python") and page != GPU_PAGE], ids=str
)
def test_the_python_examples_run(page):
    run_page(page)


@pytest.mark.parametrize("language", ["c", "cpp"])
def test_the_native_examples_compile(language, tmp_path):
    source = tmp_path / f"example.{language}"
    source.write_text("".join(block for page in MANUAL for block in code_in(page, language)))
    assert "torchbridge" in source.read_text()
    assert compile_shared(source, tmp_path, *STRICT).exists()


def test_links_lead_somewhere():
    for page in MANUAL:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)


def test_every_public_name_is_documented():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    classes = torchbridge.StridedView, torchbridge.BoundArguments, torchbridge.Signature
    for owner in (torchbridge, *classes, torchbridge.Spec()):
        for name in dir(owner):
            assert name.startswith("_") or f"`{name}" in manual, name
