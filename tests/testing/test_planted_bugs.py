"""Each planted bug is found by the check that should find it, and each right twin passes."""

import ctypes
import json
import re
from types import SimpleNamespace

import pytest
from casters import NATIVE
from planted import PLANTED
from support import ROOT, STRICT, run_python
from toolchain import build_extension, compile_shared

from torchbridge.testing import check
from torchbridge.testing.report import CHECKS

each_kernel = pytest.mark.parametrize("planted", PLANTED.values(), ids=PLANTED)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    return SimpleNamespace(
        library=ctypes.CDLL(str(compile_shared(NATIVE / "planted.c", folder, *STRICT))),
        operators=build_extension(NATIVE / "planted_operators.cpp", folder, *STRICT),
    )


@each_kernel
def test_the_bug_is_found(planted, built):
    function, example = planted.make(True, built)
    reference = planted.reference if planted.needs_reference else None
    for skip in (), set(CHECKS) - {planted.check}:
        with pytest.raises(AssertionError) as caught:
            check(function, example, reference=reference, skip=skip)
        assert re.match(f"{planted.check}: .*{planted.message}", str(caught.value), re.DOTALL)


@each_kernel
def test_its_twin_passes(planted, built):
    function, example = planted.make(False, built)
    for seed in range(2):
        skip = ["compile"] if seed else []
        report = check(function, example, reference=planted.reference, seed=seed, skip=skip)
        ran_in_part = "rest of that check passed" in report.not_run.get(planted.check, "")
        assert planted.check in {*report.ran, *skip} or ran_in_part


NEEDS_A_DECLARATION = {
    *("C: clears_the_gaps", "C: packed_output", "C: output_offsets_in_int"),  # Outputs are passed.
    "backward: branch",  # Only an operator is compiled.
    "backward: expanded gradient",  # It raises, which counts as a refusal.
}


def undeclared(function):
    return lambda *args: function(*args)


@pytest.mark.parametrize("name", PLANTED)
def test_with_the_declaration_hidden(name, built):
    planted = PLANTED[name]
    function, example = planted.make(True, built)
    reference = planted.reference if planted.needs_reference else None
    if name in NEEDS_A_DECLARATION:
        assert "bounds" in check(undeclared(function), example, reference=reference).ran
        return
    with pytest.raises(AssertionError, match=f"^{planted.check}: "):
        check(undeclared(function), example, reference=reference)
    if name != "Python: random":
        function, example = planted.make(False, built)
        assert "bounds" in check(undeclared(function), example, reference=planted.reference).ran


IN_TRITON = {
    "store_mask": "bounds: .* past the end of (out|the tensor from empty)",
    "load_mask": "bounds: .* reads outside the elements of x",
    "floor_grid": r"unwritten: .* does not write (out|the result\[0\])\[0, 8\]",
    "row_stride": "layout: .* x as a slice",
    "column_stride": "layout: .* x as every second element",
    "offsets_in_int32": "overflow: ",
    "atomic": "unwritten: .* reads (total|the tensor from empty.*) before it has written it",
    "in_place": r"inputs: .* writes x\[0, ",
    "none": r"\S+ passed on 1 example: layout, bounds, unwritten, inputs, overflow\n",
}


def test_in_tritons_interpreter(monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    verdicts = json.loads(run_python(ROOT / "tests/support/planted_in_triton.py").stdout)
    for bug, both in verdicts.items():
        assert [one for one in both if not re.match(IN_TRITON[bug], one)] == []
    assert verdicts.keys() == IN_TRITON.keys()
