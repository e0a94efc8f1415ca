"""All that CUDA source does before a launch, with the real NVRTC. None of it needs a GPU."""

import inspect
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from host_cuda import needs_nvrtc, sizes_in_ptx
from operators import names
from support import run_python, run_quietly
from torch import ones

from torchbridge import Signature, Spec
from torchbridge._cuda import c_types, cache, compiler

pytest.importorskip("cuda.core")
pytestmark = needs_nvrtc

SIGNATURE = Signature(
    x=Spec(shape="N"),
    a=float,
    out=Spec(like="x", allocate=True),
    bias=Spec(like="x", optional=True),
)
SOURCE = "template <class T> __global__ void k(const T* x, T* out, int n, float a) {}\n"
LAUNCH = "k<dtype(x)><<<cdiv(N, 256), 256>>>(x, out, N, a)"


def define(source=SOURCE, *launches, signature=SIGNATURE, **keywords):
    decorator = signature.cuda(next(names), source, *launches or [LAUNCH], **keywords)
    return decorator(lambda x, a=2.0, bias=None: None)


@SIGNATURE.cuda("source::scale", SOURCE, LAUNCH)
def scale(x, a=2.0, bias=None):
    """Scales x."""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Of an empty cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entries(folder):
    return [one for one in folder.rglob("*") if one.is_file()]


@pytest.fixture
def compiled(monkeypatch):
    """Gains each request that reaches NVRTC, with its result."""
    found, real = [], compiler.compile_kernel

    def noting(request):
        found.append((request, real(request)))
        return found[-1][1]

    monkeypatch.setattr(compiler, "compile_kernel", noting)
    return found


def test_it_is_an_operator_that_traces_before_anything_is_compiled(compiled):
    assert (str(inspect.signature(scale)), scale.__doc__) == (
        "(x, a=2.0, bias=None, *, out=None)",
        "Scales x.",
    )
    assert pickle.dumps(scale)

    class Model(torch.nn.Module):
        def forward(self, x):
            return scale(x)

    assert (
        "source.scale" in torch.export.export(Model(), (ones(3, device="meta"),)).graph_module.code
    )
    assert compiled == []


SCALARS = [one.name for one in c_types.ELEMENTS if one.kind] + [
    "long",
    "size_t",
    "uint16_t",
    "Mode",
]
POINTERS = ["void*", "const float* __restrict__", "volatile float*", "float2*", "const float4*"]


@pytest.mark.parametrize("arch", ["sm_80", "sm_90", "sm_120"])
def test_what_is_passed_agrees_with_the_ptx_in_size_and_order(arch, compiled):
    parameters = [one for pair in zip(SCALARS, POINTERS * 4, strict=False) for one in pair]
    source = "#include <cuda_fp16.h>\n#include <cuda_bf16.h>\nenum class Mode : char {};\n"
    source += f"__global__ void k({', '.join(parameters)}) {{}}"
    signature = Signature(x=Spec(align=16, writes=True), a=float, bias=Spec(optional=True))
    launch = f"k<<<1, 1>>>({', '.join(['1, x'] * len(SCALARS))})"
    define(source, launch, signature=signature).compile(ones(4), arch=arch)
    ((_, result),) = compiled
    types = list(map(c_types.ParameterType.from_code, result.codes))
    assert [one.size for one in types] == sizes_in_ptx(result.entry)
    assert len(types) == len(parameters) and [one.is_pointer for one in types[:2]] == [False, True]
    assert result.image.startswith(b"\x7fELF") and int(arch[3:]) in result.image[48:50]


@pytest.mark.parametrize("dtype", sorted(c_types.BY_DTYPE))
def test_dtype_gives_a_type_that_fits_with_no_include(dtype, compiled):
    define().compile(torch.empty(3, dtype=getattr(torch, dtype), device="meta"))
    assert len(compiled) == 1


@pytest.mark.parametrize(
    ("launch", "instantiation"),
    [
        ("k <dtype(x), N % 4, true> <<< 1, 1 >>> (out);", "k<float, 3, 1>"),
        ("k<half, -1, N > 2><<<(1, 2), [3]>>>(\n  out,\n)", "k<__half, -1, 1>"),
        ("k<dtype(bias), 2, bias is not None><<<1, 1, 0>>>(out)", "k<float, 2, 0>"),
        ("::k<int64_t, 0, false><<<N, N>>>(out)", "::k<long long, 0, 0>"),
    ],
)
def test_a_launch_as_people_write_it(launch, instantiation, compiled):
    define("template <class T, int, bool> __global__ void k(void*) {}", launch).compile(ones(3))
    assert compiled[0][0].instantiation == instantiation


def test_a_dtype_parameter_and_an_annotated_number(compiled):
    source = "template <class T> __global__ void k(T*, const float*, const int*, int, double) {}"

    @Signature(x=Spec(), dtype=torch.dtype, out=Spec(like="dtype", shape=3, allocate=True)).cuda(
        next(names), source, "k<dtype(dtype)><<<1, 1>>>(out, x, nullptr, count, eps)"
    )
    def convert(x, dtype, count: int, eps: "float" = 0.1) -> torch.Tensor: ...

    convert.compile(ones(1), "int16", 4, arch=8.6)
    assert (compiled[0][0].instantiation, compiled[0][0].arch) == ("k<short>", "sm_86")


@pytest.mark.parametrize("standard", ["c++14", "c++17", "c++20"])
def test_source_that_was_written_for_nvcc(standard, compiled):
    source = """
        #include <cmath>
        #include <cstdint>
        #include <cuda.h>
        #include <cuda_runtime.h>
        #include <float.h>
        #include <stdio.h>
        #define T type
        #define type float
        constexpr float lowest() { return -INFINITY; }
        inline int twice(int n) { return 2 * n; }
        static __global__ void k(const T* x, T* out, std::int64_t n, float a) {
          *out = std::sqrt(fmaxf(lowest(), FLT_MAX * a)) + twice(n);
          *out += std::max(std::expf(a), std::atan2(a, HUGE_VALF)) * M_SQRT1_2 * M_2_SQRTPI;
          printf("%u", std::min<uint>(threadIdx.x, INT32_MAX));
        }
    """
    options = f"-O3 --expt-relaxed-constexpr --use_fast_math -std={standard}"
    define(source, LAUNCH.replace("<dtype(x)>", ""), options=options).compile(ones(1))
    assert compiled[0][1].image.startswith(b"\x7fELF")


def test_the_headers_of_torchs_own_wheels_are_enough(monkeypatch, compiled):
    tools = compiler.toolkit()
    monkeypatch.setattr(compiler, "toolkit", lambda: tools._replace(folders=tools.folders[:1]))
    for dtype in torch.float16, torch.bfloat16, torch.float8_e4m3fn:
        define().compile(ones(1).to(dtype))
    assert len(compiled) == 3


def test_a_device_gets_its_own_instructions(compiled):
    source = SOURCE.replace("{}", '{ asm volatile("wgmma.fence.sync.aligned;"); }')
    operator = define(source)
    for arch in "sm_90", "sm_90a":
        operator.compile(ones(1), arch=arch)
    assert len(compiled) == 1


WRONG_LAUNCHES = {
    "k<<1, 1>>(x, out)": "must have the form",
    "k<<<1>>>(out)": "must give a grid, a block",
    "k<<<1, 1, 0, stream>>>(out)": "the stream is torch's",
    "k<<<[1, 1, 1, 1], 1>>>(out)": "one, two or three sizes",
    "k<<<1, 1>>>(x, out, n)": "uses n, but the signature has no such name; it has N, a, bias, out",
    "k<<<(N + 1) / 2, 1>>>(out)": "has /; write // to round down, or cdiv",
    "k<<<1, 1, 4 * sizeof(float)>>>(out)": "has sizeof; write the number",
    "k<<<1 << N, 1>>>(out)": "but it has '1 << N'",
    "k<<<N && 1, 1>>>(out)": "not a list of names and expressions",
    "k<<<1, 1>>>(out, 0.5)": "but it has '0.5'",
    "k<<<a, 1>>>(out)": "a float can only be",
    "k<<<1, 1>>>(out + 1)": "uses out",
    "k<dtype(N)><<<1, 1>>>(out)": r"dtype\(\) only of an array",
    "k<<<1, 1>>>(x)": "no launch is passed out",
    "k<<<1, 1>>>(out], [x)": "not a list of names",
    "k>(); #include <x><<<1, 1>>>(out)": "must have the form",
    f"k<<<1, 1>>>(out{', N' * 400})": "past the limit of 1000 characters",
    f"k<<<{'-' * 40}N, 1>>>(out)": "nested more than 32",
    " ": "needs a launch",
}


@pytest.mark.parametrize(("launch", "message"), WRONG_LAUNCHES.items(), ids=WRONG_LAUNCHES.values())
def test_a_wrong_launch_is_refused_at_the_definition(launch, message):
    with pytest.raises(ValueError, match=f"^small::op.*{message}"):
        define(SOURCE, launch)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ([Spec()], "cannot take the list out yet"),
        (Spec("int8", "kept<=3", allocate=True), "cannot report a size that depends on data"),
        (Spec(device="cpu", writes=True), "passes out, which is on the CPU"),
    ],
)
def test_what_is_left_for_later_is_refused(spec, message):
    with pytest.raises(ValueError, match=message):
        Signature(out=spec).cuda(next(names), SOURCE, "k<<<1, 1>>>(out)")(lambda out: None)


@pytest.mark.parametrize("strides", [("ld", 1), (None, 1), (..., 1), "*S"], ids=str)
def test_a_stride_that_the_kernel_could_not_know_is_refused(strides):
    signature = Signature(x=Spec(shape=("T", "D"), strides=strides, writes=True))
    with pytest.raises(ValueError, match="x may have any stride .* no launch is passed that"):
        signature.cuda(next(names), SOURCE, "k<<<T, D>>>(x)")(lambda x: None)


WRONG_TYPES = {
    "float*, const float*, int, float": "k must write out, but takes it by a pointer to const",
    "float*, float*, int": r"k takes 3 arguments \(float\*, float\*, int\), but .* passes 4",
    "float*, int, float*, float": "parameter 2 of k is int, but out is an array",
    "float*, float*, int*, float": r"parameter 3 of k is int\*, but N is a number",
    "double*, float*, int, float": r"parameter 1 of k is double\*, but x is float32",
    "float**, float*, int, float": "parameter 1 of k is a pointer to a struct, or another type",
    "float*, float4*, int, float": "so declare out with align=16",
    "float*, int4*, int, float": "a pointer to a vector of 4 int, but out is float32",
    "float*, float*, int, int": "parameter 4 of k is int, but a is a float",
    "float*, float*, int, bool": "parameter 4 of k is bool, but a is a float",
    "float*, float*, dim3, float": "cannot be passed yet; pass a struct's members",
    "float*, float*, int, const __grid_constant__ CUtensorMap": "no TMA descriptor",
}


@pytest.mark.parametrize(("parameters", "message"), WRONG_TYPES.items(), ids=WRONG_TYPES)
def test_the_compilers_types_decide(parameters, message):
    operator = define(
        f"#include <cuda.h>\n__global__ void k({parameters}) {{}}", "k<<<1, 1>>>(x, out, N, a)"
    )
    with pytest.raises(ValueError, match=f"^small::op.*{message}"):
        operator.compile(ones(3))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (SOURCE.replace("void k", "void __cluster_dims__(2, 1, 1) k"), "needs a cluster launch"),
        (SOURCE.replace("{}", "{ extern __shared__ int s[]; *out = s[n]; }"), "uses extern __sh"),
        # This is how cooperative_groups finds the barrier of a grid.
        (
            SOURCE.replace("{}", '{ asm("mov.u32 %0, %%envreg1;" : "=r"(n)); *out = n; }'),
            "needs a coop",
        ),
    ],
)
def test_a_kernel_that_needs_another_kind_of_launch_is_refused(source, message):
    with pytest.raises(ValueError, match=f"k<float> {message}"):
        define(source).compile(ones(3), arch="sm_90")


def test_what_another_kernel_in_the_source_needs_does_not_count(compiled):
    other = "__global__ void other(int* n) { extern __shared__ int s[]; *n = s[*n]; }\n"
    define(other + SOURCE + other.replace("other", "last")).compile(ones(3))
    assert not compiled[0][1].uses_dynamic_shared


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("#include <limits>\n" + SOURCE, "NVRTC has no standard library"),
        ("#include <cub/nothing.cuh>\n" + SOURCE, r"pip install 'cuda-toolkit\[cccl"),
        ("#include <torch/extension.h>\n" + SOURCE, "Remove the host code"),
        (SOURCE + "void host() { k<int><<<1, 1>>>(0, 0, 0, 0); }", "Remove the host code"),
        (SOURCE.replace(" {}", ";"), "gives no code for k<float>"),
        ("__global__ void other() { float error = 0; }", "has no __global__ function k<float>"),
    ],
)
def test_a_usual_mistake_in_the_source_gets_its_remedy(source, message):
    with pytest.raises(RuntimeError, match=message):
        define(source).compile(ones(3))


def test_a_compile_error_has_the_users_own_lines_and_leaves_nothing(tmp_path, folder):
    (path := tmp_path / "mine.cu").write_text("\n\n" + SOURCE.replace("{}", "{\n  missing();\n}"))
    with pytest.raises(
        RuntimeError, match=r"k<float> does not compile.*\n.*mine.cu\(4\): error.*missing"
    ) as caught:
        define(path).compile(ones(3))
    assert "torchbridge_" not in str(caught.value) and entries(folder) == []
    for launch in LAUNCH.replace("k<", "kk<"), LAUNCH.replace("<dtype(x)>", ""):
        with pytest.raises(RuntimeError, match="has no __global__ function k.* template arguments"):
            define(SOURCE, launch).compile(ones(3))


def test_wrong_uses():
    for use, error, message in [
        (lambda: define(options=["-arch=sm_90"]), ValueError, "leave out the option -arch"),
        (lambda: define(options={"fast": True}), ValueError, "a list of NVRTC's options"),
        (lambda: define(options="--fast").compile(ones(1)), RuntimeError, "--fast"),
        (lambda: define(None), ValueError, "must be CUDA C\\+\\+ or the Path"),
        (lambda: define("missing.cu"), FileNotFoundError, "missing.cu"),
        (lambda: define(SOURCE.encode("utf-16-le").decode()), ValueError, "save it as UTF-8"),
        (lambda: scale.compile(ones(1), arch="hopper"), ValueError, "as 'sm_90' does"),
        (lambda: scale.compile(ones(2, 2)), ValueError, "x: expected rank 1"),
        (lambda: scale.compile([1.0]), TypeError, "x: expected a tensor"),
        (lambda: scale.compile(), TypeError, "missing the argument 'x'"),
        (lambda: scale.compile(ones(1).to(torch.float8_e4m3fnuz)), ValueError, "CUDA has no type"),
    ]:
        with pytest.raises(error, match=message):
            use()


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
    older = compiler.toolkit()._replace(size=1)
    monkeypatch.setattr(compiler, "toolkit", lambda: older)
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


def test_a_device_that_is_newer_than_the_compiler_gets_ptx(compiled):
    define().compile(ones(1), arch="sm_990")
    assert b".entry" in compiled[0][1].image and compiled[0][1].image.endswith(b"\0")


PROGRAM = f"""
import torch
from torchbridge import Signature, Spec
signature = Signature(x=Spec(shape="N"), a=float, out=Spec(like="x", allocate=True))
scale = signature.cuda("source::scale", {SOURCE!r}, {LAUNCH!r})(lambda x, a=2.0: None)
"""


def test_processes_that_start_together_share_the_cache(folder):
    compile_it = PROGRAM + "scale.compile(torch.ones(1), arch='sm_90')"
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: run_python("-c", compile_it), range(3)))
    assert len(entries(folder)) == 1
    run_quietly("from torchbridge._cuda import compiler; del compiler.compile_kernel" + compile_it)


def test_without_cuda_python_it_traces_and_says_what_to_install():
    program = (
        "import sys, torch\n"
        "for name in 'core.utils', 'bindings.nvrtc': sys.modules['cuda.' + name] = None" + PROGRAM
    )
    program += """
print(scale(torch.ones(3, device="meta")).shape)
try:
    scale(torch.ones(3).cuda()) if torch.cuda.is_available() else scale.compile(torch.ones(3))
except ImportError as error:
    print(error)
"""
    shape, message = run_quietly(program).splitlines()
    assert shape == "torch.Size([3])" and "install torchbridge's `cuda` extra" in message
