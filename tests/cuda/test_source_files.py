"""How CUDA source is read and cached, and how the compiler's own headers are found."""

import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from cuda_sources import LAUNCH, SOURCE, define, entries, with_body
from host_cuda import needs_nvrtc
from support import run_python, run_quietly
from torch import ones

from torchbridge._cuda import cache, compiler, diagnostics, packages, toolkit

pytestmark = [needs_nvrtc, pytest.mark.usefixtures("folder")]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.encode("latin-1"),
        lambda text: text.rstrip().encode(),
    ],
    ids=["a byte order mark", "CRLF", "CR", "Latin-1", "no last newline"],
)
def test_a_file_as_any_editor_saves_it(saved, tmp_path, compiled):
    (folder := tmp_path / "my kernels é").mkdir()
    text = f'#include "types.cuh"\n// café\n#define ONE \\\n  1\n{SOURCE}// the end\n'
    for save in str.encode, saved:
        (folder / "k.cu").write_bytes(save(text))
        (folder / "types.cuh").write_bytes(save("#pragma once\n// é\nusing Count = int;\n"))
        define(folder / "k.cu").compile(ones(1))
    assert compiled[0][1] == compiled[-1][1]


@pytest.mark.parametrize("name", ["plain", 'with a " in it'])
def test_each_include_finds_the_header_that_a_compiler_would(name, tmp_path):
    files = {
        "k.cu": '#include "a/a.h"\n#include <same.h>\n#include "a/../a/a.h"\n' + SOURCE,
        "same.h": "#error brackets do not look beside the source",
        "a/a.h": '#pragma once\n#include "same.h"\nstatic_assert(A == 1 && FIRST);\nstruct One {};',
        "a/same.h": '#define A 1\n#if __has_include("none.h")\n#error\n#endif',
        "b/same.h": "static_assert(A == 1);\n#warning the right one\n\nwrong",
        "first.h": "#define FIRST 1",
    }
    for path, text in files.items():
        (tmp_path / name / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name / path).write_text(text)
    options = ["-I", tmp_path / name / "b", "--pre-include=first.h"]
    with pytest.raises(RuntimeError, match=r"b/same.h\(4\): error"):
        define(tmp_path / name / "k.cu", options=options).compile(ones(1))
    (tmp_path / name / "b/same.h").write_text("static_assert(A == 1 && __LINE__ == 1);")
    define(tmp_path / name / "k.cu", options=options).compile(ones(1))


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("#include <c.h>", ["--include-path", "{}"]),
        ("", ["-include", "{}/c.h"]),
        ('/* first */ #include "{}/c.h"', []),
        ('# /* note */ include /* note */ "c.h"', []),
        ('#inc\\\nlude "c.h"', []),
    ],
)
def test_an_edit_to_a_header_counts_however_it_is_included(line, options, tmp_path, compiled):
    (path := tmp_path / "k.cu").write_text(
        line.format(tmp_path) + "\n" + SOURCE.replace("{}", "{ *out = C; }")
    )
    for value in 1, 1, 7:
        (tmp_path / "c.h").write_text(f"#define C {value}")
        define(path, options=[one.format(tmp_path) for one in options]).compile(ones(1))
    first, second = (result.image for _, result in compiled)
    assert first != second


def test_all_that_affects_the_code_is_in_the_key(tmp_path, compiled, monkeypatch):
    (tmp_path / "more").mkdir()
    files = {"k.cu": '#include "a.h"\n' + SOURCE, "a.h": "#include <b.h>\n", "more/b.h": "\n"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)

    def compiles(x=None, arch="sm_90", options=()):
        before = len(compiled)
        operator = define(tmp_path / "k.cu", options=["-I", tmp_path / "more", *options])
        operator.compile(ones(3) if x is None else x, arch=arch)
        return len(compiled) > before

    assert compiles() and not compiles() and not compiles(ones(500))
    assert compiles(ones(3).half()) and compiles(arch="sm_80") and compiles(options=["-DX"])
    for name, text in files.items():
        (tmp_path / name).write_text(text + "// edited\n")
        assert compiles() and not compiles()
    use_toolkit(monkeypatch, size=1)
    assert compiles() and not compiles()
    (tmp_path / "a.h").write_text("#define NAME <b.h>\n#include NAME\n")
    assert compiles() and compiles()


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-1], lambda b: b"", lambda b: b[:-9] + b"\1" + b[-8:]]
)
def test_a_damaged_entry_is_compiled_again(damage, tmp_path, folder, compiled):
    (path := tmp_path / "k.cu").write_text(SOURCE)
    define(path).compile(ones(1))
    (entry,) = entries(folder)
    entry.write_bytes(damage(entry.read_bytes()))
    for _ in range(2):
        define(path).compile(ones(1))
    assert len(compiled) == 2 and cache.compiled_for(compiled[0][0]) == compiled[0][1]


def test_a_cache_that_cannot_be_written_only_costs_time(folder, compiled):
    shutil.rmtree(folder, ignore_errors=True)
    folder.write_text("not a folder")
    define().compile(ones(1))
    assert len(compiled) == 1


def test_with_no_home_nothing_is_stored(tmp_path, monkeypatch, compiled):
    pwd = pytest.importorskip("pwd")
    monkeypatch.delenv("XDG_CACHE_HOME"), monkeypatch.delenv("HOME", raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__), monkeypatch.chdir(tmp_path)
    define().compile(ones(1))
    assert len(compiled) == 1 and entries(tmp_path) == []


def test_a_cache_serves_after_everything_has_moved(tmp_path, folder, monkeypatch, compiled):
    for place in "first", "a/second":
        for name, text in {
            "k.cu": with_body("assert(C);", "#include <c.h>"),
            "i/c.h": "#define C n",
        }.items():
            (tmp_path / place / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / place / name).write_text(text)
        define(tmp_path / place / "k.cu", options=["-I", tmp_path / place / "i"]).compile(ones(1))
        folder = shutil.move(folder, tmp_path / place / "cache")
        monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
        links = [tmp_path / place / str(k) for k in range(len(toolkit.toolkit().folders))]
        for link, target in zip(links, toolkit.toolkit().folders, strict=True):
            link.symlink_to(target)
        use_toolkit(monkeypatch, folders=tuple(map(str, links)))
    assert len(compiled) == 1 and str(tmp_path).encode() not in compiled[0][1].image


def test_an_operator_keeps_the_headers_of_its_definition(tmp_path):
    (tmp_path / "k.cu").write_text(with_body("*out = C;", '#include "c.h"'))
    (tmp_path / "c.h").write_text("#define C 1.0f")
    operator = define(tmp_path / "k.cu")
    (tmp_path / "c.h").write_text("#error edited")
    assert "1065353216" in operator.compile(ones(1))[0].ptx
    (tmp_path / "c.h").unlink()
    assert operator.compile(ones(1).double())


def test_a_header_that_a_macro_names_is_of_the_definition_too(tmp_path):
    (tmp_path / "k.cu").write_text(with_body("*out = C;", "#include NAME"))
    (header := tmp_path / "c.h").write_text("#define C 1")
    early, late = (define(tmp_path / "k.cu", options=['-DNAME="c.h"']) for _ in range(2))
    assert early.compile(ones(1))
    header.write_text("#error edited"), os.utime(header, (time.time(), time.time()))
    assert early.compile(ones(1).double())
    with pytest.raises(RuntimeError, match="c.h was edited after the definition; run that again"):
        late.compile(ones(1))


def test_an_include_in_a_string_or_a_comment_is_only_text(tmp_path, compiled):
    (tmp_path / "c.h").write_text("")
    text = """// #include MACRO
    /* #include MACRO */ constexpr char quote = '"';
    static_assert(sizeof("#include <c.h>") == 15 && sizeof(R"x(
#include "c.h")x") == 16);"""
    for _ in range(2):
        define(with_body("", text), options=["-I", tmp_path]).compile(ones(1))
    assert len(compiled) == 1


@pytest.mark.parametrize("unit", ["#include <", '#include "', "#/*", "# include /*", 'R"(', '"'])
def test_text_that_never_closes_is_read_at_once(unit):
    """Each would take minutes if the time were quadratic."""
    assert define(unit * 300_000)


def use_toolkit(monkeypatch, **changes):
    changed = toolkit.toolkit()._replace(**changes)
    for module in cache, compiler, diagnostics:
        monkeypatch.setattr(module, "toolkit", lambda: changed)


def test_headers_are_of_the_compilers_own_release(tmp_path, monkeypatch):
    for name, release in ("wheels/cuda_runtime", 12060), ("wheels/cu13", 13000), ("system", 13020):
        (tmp_path / name / "include/cccl").mkdir(parents=True)
        (tmp_path / name / "include/cuda_runtime_api.h").write_text(
            f"#define CUDART_VERSION  {release}"
        )
    (tmp_path / "wheels/cuda_cccl/include").mkdir(parents=True)
    finder = packages.load("pathfinder")
    monkeypatch.setattr(
        finder, "find_nvidia_header_directory", lambda _: tmp_path / "system/include"
    )

    def found(library, *version):
        folders = toolkit.folders_for(str(tmp_path / "wheels" / library / "lib/nvrtc.so"), version)
        return [os.path.relpath(one, tmp_path.resolve()) for one in folders]

    assert found("cuda_nvrtc", 12, 6) == ["wheels/cuda_runtime/include", "wheels/cuda_cccl/include"]
    assert found("cu13", 13, 0) == ["wheels/cu13/include", "wheels/cu13/include/cccl"]
    assert found("cu13", 13, 2) == ["system/include", "system/include/cccl"]
    assert found("cuda_nvrtc", 12, 8) == []


def test_the_tests_use_the_headers_of_wheels_alone():
    assert all("site-packages" in one for one in toolkit.toolkit().folders)
    assert toolkit.toolkit().has_library


@pytest.mark.parametrize(
    ("source", "part"),
    [(SOURCE, "cudart"), (with_body("*out = std::numeric_limits<int>::max();"), "cudart,cccl")],
)
def test_missing_headers_get_the_package_of_that_release(source, part, monkeypatch):
    use_toolkit(monkeypatch, folders=())
    assert define().compile(ones(1))
    release = "{}.{}".format(*toolkit.toolkit().version)
    with pytest.raises(RuntimeError, match=rf"pip install 'cuda-toolkit\[{part}\]=={release}\.\*'"):
        define(source).compile(ones(1).half() if part == "cudart" else ones(1))


PROGRAM = f"""
import torch
from torchbridge import Signature, Spec
signature = Signature(x=Spec(shape="N"), a=float, out=Spec(like="x", allocate=True))
scale = signature.cuda("source::scale", {SOURCE!r}, {LAUNCH!r})(lambda x, a=2.0: None)
"""


def test_processes_that_start_together_share_the_cache(folder):
    compile_it = (
        "\nimport sys; sys.modules['cuda.core'] = None"
        + PROGRAM
        + "scale.compile(torch.ones(1), arch='sm_90')"
    )
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: run_python("-c", compile_it), range(3)))
    assert len(entries(folder)) == 1
    run_quietly("from torchbridge._cuda import compiler; del compiler.compile_module" + compile_it)


def test_without_cuda_python_it_traces_and_says_what_to_install():
    program = "import sys, torch\nsys.modules['cuda.bindings.nvrtc'] = None" + PROGRAM
    program += """
print(scale(torch.ones(3, device="meta")).shape)
try:
    scale(torch.ones(3).cuda()) if torch.cuda.is_available() else scale.compile(torch.ones(3))
except ImportError as error:
    print(error)
"""
    shape, message = run_quietly(program).splitlines()
    assert shape == "torch.Size([3])" and "install torchbridge's `cuda` extra" in message
