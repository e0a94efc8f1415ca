"""scripts/gpu.sh reports every test, whatever goes wrong. .ci/run runs it whole on the stand-in."""

import os
import runpy
import shutil
import subprocess
import sys

import pytest
from casters import needs_nvcc
from libraries import jax_on_gpu
from support import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the script is for Linux")

TROUBLE = """
import os, sys, time, types, pytest

def test_first(): pass
def test_fails(): assert "this" == "that"
def test_crashes(): os.abort()
def test_hangs(): time.sleep(600)
def test_skips(): pytest.importorskip("no_such_library")

def test_spoils_the_device():
    cuda = types.SimpleNamespace(is_initialized=lambda: True, synchronize=lambda: 1 / 0)
    sys.modules["torch"] = types.SimpleNamespace(cuda=cuda)
    raise RuntimeError("an illegal address")

@pytest.mark.parametrize("case", range(3))
def test_last(case): assert "torch" not in sys.modules
"""


@pytest.fixture
def script():
    return runpy.run_path(str(ROOT / "scripts/gpu/report.py"))


@pytest.fixture
def tests(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    (tmp_path / "pytest.ini").touch()
    (tmp_path / "test_trouble.py").write_text(TROUBLE)
    (tmp_path / "test_unreadable.py").write_text("import no_such_library")
    return tmp_path


def test_it_goes_on_past_each_kind_of_failure(script, tests):
    results = script["Steps"](tests, 300).test(tests, seconds_each=3)
    report = "\n".join(script["describe"](results))
    for line in (
        "- the whole file: 1 failed",
        "- first: 1 passed",
        "- fails: 1 failed",
        "- crashes: 1 crashed",
        "- hangs: 1 crashed",
        "- skips: 1 skipped (could not import 'no_such_library'",
        "- spoils_the_device: 1 failed",
        "- last: 3 passed",
        "assert 'this' == 'that'",
        "Fatal Python error: Aborted",
        "in test_hangs",
    ):
        assert line in report
    assert report.splitlines()[-1].startswith("In all: ")


def test_it_stops_at_its_time_limit(script, tests):
    results = script["Steps"](tests, 10).test(tests / "test_trouble.py", "-k", "hangs or last")
    assert [outcome for outcome, _ in results.values()] == ["crashed", *["not run"] * 3]


def test_a_library_with_no_cuda_build_skips_its_tests(monkeypatch):
    monkeypatch.setattr(pytest.importorskip("jax"), "default_backend", lambda: "cpu")
    with pytest.raises(pytest.skip.Exception, match="JAX has no CUDA build"):
        jax_on_gpu()


@needs_nvcc
def test_the_timed_kernel_assembles(tmp_path):
    source = (ROOT / "scripts/benchmark/launch_races.py").read_text()
    (tmp_path / "add.ptx").write_text(source.partition('PTX = b"""')[2].partition('"""')[0])
    command = [shutil.which("nvcc"), "-cubin", "-arch=sm_90", "add.ptx"]
    subprocess.run(command, cwd=tmp_path, check=True, env=os.environ | {"LD_PRELOAD": ""})
    assert b"add" in (tmp_path / "add.cubin").read_bytes()
