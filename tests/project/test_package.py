import re
from pathlib import Path

import pytest
import torch
from support import run_python, run_quietly
from toolchain import FREE_THREADED

import torchbridge

PACKAGE = Path(torchbridge.__file__).parent
RELEASE = tuple(map(int, torch.__version__.split(".")[:2]))


def test_the_public_names():
    public = {name for name in dir(torchbridge) if name[0] != "_"}
    assert public - {"testing"} == set(torchbridge.__all__)  # That is there once it is imported.
    assert torchbridge.__all__ == [
        *(
            "AxisLike",
            "BoundArguments",
            "DTypeLike",
            "ShapeLike",
            "Signature",
            "Spec",
            "StridedView",
        ),
        *("build_info", "from_blob", "get_include", "to_torch", "view"),
    ]


def test_each_release_takes_its_best_route():
    info = torchbridge.build_info()
    assert info["torch_version"] == torch.__version__
    assert info["route"] == ("handle shim" if RELEASE >= (2, 14) else "exchange table and operator")
    assert info["bit_checks"] == ("shims" if RELEASE >= (2, 16) else "Tensor methods")
    printed = run_python("-m", "torchbridge").stdout
    assert dict(line.split(": ") for line in printed.splitlines()) == info


def test_an_old_torch_is_told_what_is_needed():
    program = "import torch; torch.__version__ = '2.9.1+cpu'; import torchbridge"
    target = torchbridge.build_info()["torch_target"]
    error = run_python("-c", program, check=False).stderr.splitlines()[-1]
    assert error.startswith(f"ImportError: this torchbridge needs torch {target} or later")
    assert "found 2.9.1" in error
    assert ("install the default wheel" in error) == (target != "2.11")


def test_the_import_is_light_and_survives_modes():
    program = """
        import sys, torch
        t, before = torch.ones(2, dtype=torch.bfloat16), set(sys.modules)
        with torch.device("meta"), torch.inference_mode():
            import torchbridge
        assert torchbridge.view(t).torch_dtype == torch.bfloat16
        assert "torch._dynamo" not in sys.modules
        print(*{name.partition(".")[0] for name in set(sys.modules) - before})
    """
    assert set(run_quietly(program).split()) <= {"torchbridge", "_torchbridge", "numpy", "torch"}


@pytest.mark.skipif(not FREE_THREADED, reason="this Python always has a GIL")
def test_the_import_leaves_the_gil_off():
    assert run_quietly("import sys, torchbridge; print(sys._is_gil_enabled())").strip() == "False"


def test_headers_and_types_are_shipped():
    for name in ("include/torchbridge.h", "include/torchbridge.hpp", "py.typed", "_native.pyi"):
        assert (PACKAGE / name).is_file()


def test_no_private_torch_name_and_no_environment_variable_of_ours():
    sources = "".join(path.read_text("utf-8") for path in PACKAGE.rglob("*.py"))
    assert "torch.Tensor" in sources
    found = re.findall(r'\btorch\._[^_]\w*|environ(?:\.get\("\w+)?|getenv', sources)
    assert found == ['environ.get("XDG_CACHE_HOME']  # That one is the system's.
