"""The rules that keep csrc readable and portable."""

import ast
import graphlib
import importlib
import re
from pathlib import Path

import pytest
from support import ROOT

import torchbridge

LAYERS = [
    "contract",
    "base",
    "core",
    "torch",
    "before_2_14",
    "cuda",
    "protocols",
    "api",
    "operator",
    "module.cpp",
]
PLATFORM = ["contract/compiler.hpp", "base/platform.hpp"]
SOURCES = {
    path.relative_to(ROOT / "csrc").as_posix(): path.read_text("utf-8")
    for path in ROOT.glob("csrc/**/*.?pp")
}
# Standard C++ headers have no suffix. These others come with CPython, NumPy, torch or the package.
PORTABLE_HEADER = r"\w+>|Python\.h|structmember\.h|numpy/|torch/csrc/stable/c/|torchbridge\.h"
PARTICULAR = {
    "a system's header": rf"#\s*include <(?!{PORTABLE_HEADER}).*",
    "a condition or pragma": r"#\s*(?:if|elif|pragma)(?! once|.*TORCH_TARGET_VERSION).*",
    "a compiler's attribute": r"\b(?:gnu|clang|msvc)::\w+",
    "a compiler's own name": r"\b(?!__VA_ARGS__)(?:__\w+|_[A-Z]\w+|asm\b)",
    "a system call": r"\b(?:dl(?:open|sym)|pthread_\w+|GetProcAddress|u?sleep|alloca)\(",
}


def includes_of(name):
    found = re.findall(r'^#include "(.*)"', SOURCES[name], re.MULTILINE)
    return [header for header in found if not header.startswith("torchbridge")]


def layer_of(name):
    return LAYERS.index(name.partition("/")[0])


def code_of(name):
    return re.sub(r'"(?:\\.|[^"\\\n])*"|//.*', "", SOURCES[name])


def test_a_folder_includes_only_from_itself_and_those_before_it():
    assert {layer_of(name) for name in SOURCES} == set(range(len(LAYERS)))
    edges = [(name, header) for name in SOURCES for header in includes_of(name)]
    assert {header for _, header in edges} == {name for name in SOURCES if name.endswith(".hpp")}
    assert [(name, header) for name, header in edges if layer_of(header) > layer_of(name)] == []


def test_the_contract_includes_nothing_of_python_or_torch():
    contract = "".join(text for name, text in SOURCES.items() if name.startswith("contract/"))
    headers = set(re.findall(r"^#include (.*)", contract, re.MULTILINE))
    assert {h for h in headers if not re.fullmatch(r'<\w+>|"contract/.*"', h)} == {"<intrin.h>"}


def cycle_in(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def test_no_two_parts_include_each_other():
    """A header and its source file are one part."""
    graph = {}
    for name in SOURCES:
        graph.setdefault(name[:-4], set()).update(
            {one[:-4] for one in includes_of(name)} - {name[:-4]}
        )
    assert cycle_in(graph) is None
    assert cycle_in(graph | {"api/kernels": {"api/c_api"}})


@pytest.mark.parametrize("package", ["_operator", "_cuda", "testing"])
def test_a_packages_modules_read_from_the_top_down(package):
    folder = Path(torchbridge.__file__).with_name(package)
    order = re.findall(r"^(\w+)  ", (folder / "__init__.py").read_text("utf-8"), re.MULTILINE)
    assert sorted(order) == sorted(path.stem for path in folder.glob("[a-z]*.py"))
    for place, name in enumerate(order):
        for node in ast.walk(ast.parse((folder / f"{name}.py").read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level == 1:
                imported = [node.module] if node.module else [one.name for one in node.names]
                assert set(imported) <= set(order[:place]), name


def test_signatures_know_of_operators_only_at_their_entry_points():
    folder = Path(torchbridge.__file__).with_name("_signature")
    users = [one.name for one in folder.glob("*.py") if ".._operator" in one.read_text("utf-8")]
    assert users == ["signature.py"]


@pytest.mark.parametrize("pattern", PARTICULAR.values(), ids=PARTICULAR)
def test_two_files_have_all_that_is_particular_to_a_system_or_compiler(pattern):
    assert re.search(pattern, "".join(map(code_of, PLATFORM)))
    found = {name: re.findall(pattern, code_of(name)) for name in SOURCES if name not in PLATFORM}
    assert {name: uses for name, uses in found.items() if uses} == {}


def test_each_upcall_exists_and_is_used():
    listed = set()
    for group in SOURCES["base/upcalls.hpp"].split("#define NAME")[1].split("  Module ")[1:]:
        module, names = re.search('"(.*)"', group)[1], re.findall(r"NAME\((\w+)\)", group)
        assert set(names) <= vars(importlib.import_module(module)).keys()
        listed.update(names)
    assert listed == set(re.findall(r"\bupcalls\.(\w+)", "".join(map(code_of, SOURCES))))


def test_nothing_is_borrowed_from_a_container_that_another_thread_could_change():
    borrows = r"\bPy(?:Dict_(?:GetItem(?!Ref)|SetDefault|Next)|List_GetItem|Weakref_GetObject)\w*"
    found = {name: re.findall(borrows, code_of(name)) for name in SOURCES}
    # That one is in dict_item(), which holds the dict's lock until it has a reference.
    assert {k: v for k, v in found.items() if v} == {"base/python.hpp": ["PyDict_GetItemWithError"]}
