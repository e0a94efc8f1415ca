"""The import and views outlive each of torch's Python names, which one table lists."""

import ast
import itertools
import json
import os
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from support import ROOT, TORCH_DTYPES, run_python, run_quietly

import torchbridge
from torchbridge._names import USES, complaint, find

RELEASE = tuple(map(int, torch.__version__.split(".")[:2]))
LISTED = {name for use in USES.values() for name in use.split()}


def with_parents(names):
    return {
        path for name in names for path in itertools.accumulate(name.split("."), "{}.{}".format)
    }


ESSENTIAL = with_parents(USES["the import"].split())
# The last dtype is the one that the manual makes an exception of.
DTYPES = {name for name, value in vars(torch).items() if any(value is d for d in TORCH_DTYPES)}
NEWEST_DTYPE = [
    name for name in vars(torch) if name in DTYPES and str(getattr(torch, name)) == f"torch.{name}"
][-1]
# Gradients use that module directly, though its private value may go.
REMOVABLE = sorted(
    name
    for name in (with_parents(LISTED) | DTYPES) - ESSENTIAL - {NEWEST_DTYPE, "autograd.forward_ad"}
    if find(name, ...) is not ...
)


@pytest.mark.skipif(RELEASE < (2, 16), reason="an earlier release will never lose a name")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("part", range(2))
def test_each_name_can_go(part):
    names = REMOVABLE[part::2]
    done = run_python(ROOT / "tests/support/without_names.py", *names)
    outcomes = dict(map(json.loads, done.stdout.splitlines()))
    assert (list(outcomes), done.stderr) == (names, "")
    failures = [f"without {name}: {o}" for name, o in outcomes.items() if isinstance(o, str)]
    assert not failures, "\n".join(failures)
    # A few of each kind, to show that the names really went.
    expected = {
        "autograd.graph.increment_version": ["writes"],
        "Tensor.flip": ["copy", "copied input", "copy on a stream"][
            : 2 + torch.cuda.is_available()
        ],
        "jit": [],
        "bits8": [],
        "overrides.has_torch_function": [],
        "library._impls": [],
    }
    assert {name: outcomes.get(name, refused) for name, refused in expected.items()} == expected


def test_an_essential_name_is_named_by_the_import():
    error = run_python(
        "-c", "import torch; del torch.nn.Parameter; import torchbridge", check=False
    )
    assert f"ImportError: torch {torch.__version__} has no torch.nn.Parameter" in error.stderr


def test_this_torch_has_what_the_table_lists():
    may_lack = {
        "telling ROCm from CUDA",
        "knowing subclasses",
        "knowing that no tracer runs",
        "named tensors",
    }
    if not torch.backends.cuda.is_built():
        may_lack |= {"CUDA's stream objects", "work on another stream"}
    assert [complaint(use) for use in USES.keys() - may_lack if complaint(use)] == []


NOT_TENSORS = {
    *("re", "_INCLUDE", "Path(m[1])", "Path(source)"),
    *("self._names", "one.spec", "self._rules.arguments[index]"),
    "math",
    "operator",
    "argument",
    "spec",
    "argument.spec",
    "self",
    "self.names",
    "names",
    "re",
    "sys",
    "os",
    "_dtypes",
    "dispatch",
    "one",
}


def torch_names_in(source):
    """Imports, paths from `torch`, arguments of find(), and what only a tensor or stream has."""
    others = {
        name
        for kind in (
            torchbridge.StridedView,
            np.ndarray,
            np.dtype,
            type,
            str,
            dict,
            set,
            list,
            torch.device,
            torch.dtype,
        )
        for name in dir(kind)
    }
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.ImportFrom(str(module), aliases) if module.partition(".")[0] == "torch":
                yield from (f"{module}.{alias.name}".removeprefix("torch.") for alias in aliases)
            case ast.Import(aliases):
                yield from (a.name[6:] for a in aliases if a.name.startswith("torch."))
            case ast.Call(ast.Name("find"), [ast.Constant(name), *_]):
                yield name
            case ast.Call(ast.Name("getattr"), [ast.Name("torch"), ast.Constant(name), *_]):
                yield name
            case ast.Attribute() if path := re.fullmatch(r"torch\.([\w.]+)", ast.unparse(node)):
                yield path[1]
            case ast.Attribute(owner, name) if (
                name not in others and ast.unparse(owner) not in NOT_TENSORS
            ):
                for kind in ("Tensor", "UntypedStorage", "cuda.Stream"):
                    if hasattr(find(kind), name):
                        yield (
                            name
                            if any(one.endswith(f".{name}") for one in LISTED)
                            else f"{kind}.{name}"
                        )


def unlisted(names):
    known = with_parents(LISTED) | {
        name.rpartition(".")[2] for name in LISTED if "." in name and name[0] in "TUSc"
    }
    not_torchs = r"\.?(__file__|__subclasses__|__get__|fget)$|\.torchbridge\b.*"
    return {re.sub(not_torchs, "", name) for name in names} - known - {""}


# Only operators and `check` import these, and they use torch's public names directly.
LOADED_LATER = {"_operator", "_cuda", "testing", "fake", "symbolic", "traced_plans", "values"}


def test_the_python_half_uses_no_other_name():
    sample = "import torch.fft; from torch.nn import Linear\n"
    sample += "torch.jit.script(x.sigmoid()); find('zeros')"
    assert unlisted(torch_names_in(sample)) == {
        "fft",
        "nn.Linear",
        "jit.script",
        "Tensor.sigmoid",
        "zeros",
    }
    files = [
        one
        for one in Path(torchbridge.__file__).parent.rglob("*.py")
        if not LOADED_LATER.intersection([one.parent.name, one.stem])
    ]
    used = [name for file in files for name in torch_names_in(file.read_text("utf-8"))]
    assert unlisted(used) == {"Tag"}  # Only a type checker reads that one.


def test_the_extension_uses_no_other_name():
    source = "".join(path.read_text("utf-8") for path in ROOT.glob("csrc/**/*.?pp"))
    assert not re.search(r'PyImport_\w+\("torch\b', source)
    calls = re.findall(
        r'(?<!name\.)\b(?:find|find_method|find_getter|watch)\(\s*(?:("[^"]*"|k\w+),\s*)?"([\w.]+)"',
        source,
    )
    assert len(calls) > 20
    assert unlisted(name for _, name in calls) == set()
    for use, name in calls:
        assert not use.startswith('"') or name in USES[use.strip('"')].split()


def test_the_manual_has_the_table():
    script = runpy.run_path(str(ROOT / "scripts/docs/torch_names.py"))
    assert script["PAGE"].read_text("utf-8") == script["current_page"](), "run that script"


def test_nothing_is_loaded_for_operators_tracing_or_cuda():
    program = """
        import sys, torch
        t, before = torch.ones(2), set(sys.modules)
        from torchbridge import Signature, Spec, view
        view(t), Signature(x=Spec(writes=True))(lambda x: None)(t)
        print(*set(sys.modules) - before)
    """
    late = "|".join([r"torch\.|cuda|tracing|streams|driver", *LOADED_LATER])
    assert [name for name in run_quietly(program).split() if re.search(late, name)] == []
