"""All that CUDA source does before a launch, with the real NVRTC. None of it needs a GPU."""

import inspect
import pickle

import pytest
import torch
from cuda_sources import LAUNCH, SIGNATURE, SOURCE, define, entries, with_body
from host_cuda import needs_nvrtc, sizes_in_ptx
from operators import names
from torch import ones

from torchbridge import Signature, Spec
from torchbridge._cuda import c_types, ptx, toolkit

pytestmark = [needs_nvrtc, pytest.mark.usefixtures("folder")]


@SIGNATURE.cuda("source::scale", SOURCE, LAUNCH)
def scale(x, a=2.0, bias=None):
    """Scales x."""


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
    if int(arch[3:]) not in toolkit.toolkit().architectures:
        pytest.skip("this NVRTC is older than that device")
    parameters = [one for pair in zip(SCALARS, POINTERS * 4, strict=False) for one in pair]
    source = "#include <cuda_fp16.h>\n#include <cuda_bf16.h>\nenum class Mode : char {};\n"
    source += f"__global__ void k({', '.join(parameters)}) {{}}"
    signature = Signature(x=Spec(align=16, writes=True), a=float, bias=Spec(optional=True))
    launch = f"k<<<1, 1>>>({', '.join(['1, x'] * len(SCALARS))})"
    define(source, launch, signature=signature).compile(ones(4), arch=arch)
    ((_, result),) = compiled
    ((symbol, types, _, _),) = result.kernels
    assert [one.size for one in types] == sizes_in_ptx(ptx.Module(result.ptx).headings[symbol])
    assert len(types) == len(parameters) and [one.is_pointer for one in types[:2]] == [False, True]
    assert result.image.startswith(b"\x7fELF") and int(arch[3:]) in result.image[48:50]


@pytest.mark.parametrize("dtype", sorted(c_types.BY_DTYPE))
def test_dtype_gives_a_type_that_fits_with_no_include(dtype, compiled):
    define().compile(torch.empty(3, dtype=getattr(torch, dtype), device="meta"))
    assert len(compiled) == 1


TEMPLATES = """
template <class T, int, bool> __global__ void k(void*) {}
template <class T, int Width> struct Traits { using type = T; enum { kWidth = Width }; };
enum class Mode { kOne, kTwo };
using Alias = float;
constexpr int kTile = 8, N = 5;
template <class T> __device__ T silu(const T& x) { return x; }
template <class T, T (*Function)(const T&), Mode> __global__ void apply(T*) {}
"""


@pytest.mark.parametrize(
    ("launch", "instantiation"),
    [
        ("k <dtype(x), N % 4, true> <<< 1, 1 >>> (out);", "k<float, 3, 1>"),
        ("k<half, -1, N > 2><<<(1, 2), [3]>>>(\n  out,\n)", "k<half, -1, 1>"),
        ("k<dtype(bias), 2, bias is not None><<<1, 1, 0>>>(out)", "k<float, 2, 0>"),
        ("::k<int64_t, 0, false><<<N, N>>>(out)", "::k<int64_t, 0, 0>"),
        ("k<unsigned char, 1 << 4, N < 4><<<1, 1>>>(out)", "k<unsigned char, 1 << 4, 1>"),
        ("k<Alias, kTile * (N // 2), N in (1, 3)><<<1, 1>>>(out)", "k<Alias, kTile *(1), 1>"),
        ("k<const dtype(x)*, ::N, 0><<<1, 1>>>(out)", "k<const float *, ::N, 0>"),
        (
            "k<Traits<Traits<scalar_t(x), next_power_of_2(N)>::type, 16 // itemsize(x)>,"
            " Traits<int, N>::kWidth, aligned(x, 16)><<<1, 1>>>(out)",
            "k<Traits<Traits<float, 4>::type, 4>, Traits<int, 3>::kWidth, 1>",
        ),
        (
            "k<int, (kTile >> 1), !aligned(x, 4)><<<1, 1>>>(/*p=*/out)  # One.",
            "k<int, (kTile >> 1), ! 1>",
        ),
        ("k<int, 16 / sizeof(dtype(x)), 0><<<1, 1>>>(out)", "k<int, 16 / sizeof(float), 0>"),
        (
            "apply<dtype(x), &silu<dtype(x)>, Mode::kTwo><<<1, 1>>>(out)",
            "apply<float, & silu<float>, Mode::kTwo>",
        ),
        ("apply<float, silu, Mode(N % 2)><<<1, 1>>>(out)", "apply<float, silu, Mode(1)>"),
    ],
)
def test_a_launch_as_people_write_it(launch, instantiation):
    assert [one.name for one in define(TEMPLATES, launch).compile(ones(3))] == [instantiation]


def test_compile_gives_the_log_and_the_ptx_of_each_launch(tmp_path):
    (path := tmp_path / "mine.cu").write_text(with_body("int unused; *out = sqrtf(a);"))
    for _ in range(2):  # The second is from the cache.
        operator = define(path, LAUNCH, "k<int><<<1, 1>>>(nullptr, nullptr, 0, 0)")
        first, second = operator.compile(ones(3))
        assert (first.name, second.name) == ("k<float>", "k<int>")
        assert first.log.startswith(f"{path}(2): warning") and "sqrt.rn.f32" in first.ptx
    assert define().compile(ones(0)) == []


def test_compile_takes_the_branch_that_the_call_would():
    source = "template <int> __global__ void k(float*) {}"
    launches = "if aligned(x, 16): k<4><<<1, 1>>>(out)", "else: k<1><<<1, 1>>>(out)"
    x = torch.empty(9, device="meta")
    for start, name in (0, "k<4>"), (1, "k<1>"), (4, "k<4>"):
        assert [one.name for one in define(source, *launches).compile(x[start:])] == [name]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("if N == 1: k<1>@\nelif N == 2: k<2>@\nelse: k<3>@\nk<4>@", ["14", "24", "34"]),
        ("if N == 1: k<1>@; else if (N == 2): k<2>@; else: k<3>@;", ["1", "2", "3"]),
        ("if N < 3: k<1>@\nif N > 1: k<2>@", ["1", "12", "2"]),
        (
            "\n  if N == 1:\n    k<1>@\n    k<2>@; k<3>@\n  else:\n    k<4>@\n  k<5>@",
            ["1235", "45", "45"],
        ),
        ("if N == 2:\r\n\tk<1>\r\n@\r\nk<2>@", ["2", "12", "2"]),
    ],
)
def test_a_condition_governs_what_it_would_in_python(text, expected):
    source = "template <int> __global__ void k(float*) {}"
    operator = define(source, text.replace("@", "<<<1, 1>>>(out)"))
    chosen = [operator.compile(ones(count)) for count in (1, 2, 3)]
    assert ["".join(one.name[2] for one in launches) for launches in chosen] == expected


def test_a_dtype_parameter_and_an_annotated_number(compiled):
    source = "template <class T> __global__ void k(T*, const float*, const int*, int, double) {}"

    @Signature(x=Spec(), dtype=torch.dtype, out=Spec(like="dtype", shape=3, allocate=True)).cuda(
        next(names), source, "k<dtype(dtype)><<<1, 1>>>(out, x, nullptr, count, eps)"
    )
    def convert(x, dtype, count: int, eps: "float" = 0.1) -> torch.Tensor: ...

    (launch,) = convert.compile(ones(1), "int16", 4, arch=8.6)
    assert (launch.name, compiled[0][0].arch) == ("k<short>", "sm_86")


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
    "k<<<(N + 1) / 2, 1>>>(out)": "has / in an integer; write // to round down, or cdiv",
    "k<<<1, 1, (N + 1) * sizeof(Mine)>>>(out)": r"has sizeof\(Mine\) beside a dimension",
    "if N: k<<<1, 1>>>(out)\n  k<<<1, 1>>>(out)": "or indented below it",
    "if dtype(x) == 1: k<<<1, 1>>>(out)": "may use a dtype only as a template argument",
    "k<<<1 << N, 1>>>(out)": "but it has '1 << N'",
    "k<<<N && 1, 1>>>(out)": "not a list of names and expressions",
    "k<<<1, 1>>>(out, x.stride(0))": "give a size or a stride a name in its Spec",
    "k<<<1, 1>>>(out, struct(c={1, 2}))": "write an array in square brackets",
    "k<<<0.5, 1>>>(out)": "but it has '0.5'",
    "k<<<1, 1>>>(out, a // 2)": "a real number may use only",
    "k<<<1, 1>>>(out, sqrt(1, 2))": "a real number may use only",
    "k<<<1, 1>>>(out, n=1)": "must pass its arguments by position",
    "k<<<1, 1>>>(out, cast(N))": "cast.. of N, which is not one of its arrays",
    "k<<<1, 1>>>(out, struct(1))": r"as cast\(x\) and struct\(member=value",
    "k<<<1, 1>>>(out, struct(n=1, n=2))": "must name each member of a struct once",
    "k<<<1, 1>>>(out, struct(é=1))": "must be ASCII",
    "k<<<1, 1>>>(out, tensor_map(x))": "must write a descriptor as",
    "k<<<1, 1>>>(out, tensor_map(x, box=[1] * 2))": "must write a descriptor as",
    "k<<<1, 1>>>(out, tensor_map(x, box=[1, 1, 1, 1, 1, 1]))": "of which it may have 5",
    "k<<<1, 1, stream=0>>>(out)": "has stream=, but the attributes are",
    "k<<<1, 1, cooperative=N>>>(out)": "must give cooperative as True or False",
    "k<<<aligned(x), 1>>>(out)": r"as aligned\(x, bytes\)",
    "k<A<int><<<1, 1>>>(out)": "has a < in its template arguments that is not closed",
    "k<int>, other<int><<<1, 1>>>(out)": "has a < in its template arguments",
    "k<int> > 1><<<1, 1>>>(out)": "has > in the template argument",
    "k<kTile // 2><<<1, 1>>>(out)": "has // in the template argument",
    'k<Name("z")><<<1, 1>>>(out)': 'has " in the template argument',
    "k<A{}><<<1, 1>>>(out)": "has { in a template argument",
    "k<x><<<1, 1>>>(out)": "uses x",
    f"k<{'A<' * 40}{'>' * 40}><<<1, 1>>>(out)": "is nested more than 32",
    f"k<<<1, 1>>>(out, {'-' * 900}a)": "nested more than 32 deep",
    "else: k<<<1, 1>>>(out)": "must come straight after a launch that has 'if",
    "if N:": "needs a launch after the colon",
    "if N: k<<<1, 1>>>(out); k<<<1, 1>>>(out)": "has another launch on its line",
    "if N:\n if N: k<<<1, 1>>>(out)": "is inside another condition",
    "if a > 0: k<<<1, 1>>>(out)": "but a float can only be",
    "if N: k<<<1, 1>>>(out)" + "; elif N: k<<<1, 1>>>(out)" * 40: "past the limit of 32 branches",
    "k<<<a, 1>>>(out)": "a float can only be",
    "k<<<1, 1>>>(out + 1)": "uses out in an expression, but a pointer can only be passed as it is",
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
        ([Spec()], "cannot take the list out"),
        (Spec("int8", "kept<=3", allocate=True), "cannot report a size that depends on data"),
        (Spec(device="cpu", writes=True), "passes out, which is on the CPU"),
    ],
)
def test_what_is_left_for_later_is_refused(spec, message):
    with pytest.raises(ValueError, match=message):
        Signature(out=spec).cuda(next(names), SOURCE, "k<<<1, 1>>>(out)")(lambda out: None)


def strided(launch, *conditions, strides=("ld", 1), **scalars):
    x = Spec(shape=("T", "D"), strides=strides, writes=True)
    decorator = Signature(*conditions, x=x, **scalars).cuda(next(names), SOURCE, launch)
    return decorator((lambda x, ld: None) if scalars else (lambda x: None))


@pytest.mark.parametrize(
    "make",
    [
        *(
            lambda strides=strides: strided("k<<<T, D>>>(x)", strides=strides)
            for strides in [("ld", 1), (None, 1), (..., 1), "*S"]
        ),
        lambda: strided("k<<<T, D>>>(x)", "ld % 4 == 0"),
        lambda: strided("k<<<T, D>>>(x)", "ld == D or T == 3"),
        lambda: strided("k<<<T, D>>>(x)", ld=int),
        lambda: strided("k<<<T, D>>>(x)", strides=("ld + 4", 1), ld=int),
        lambda: strided("k<<<T, D>>>(struct(ld=D, x=cast(x)))"),
        lambda: strided("k<<<T, D>>>(x, ld); k<<<T, D>>>(x)"),
        lambda: strided("if ld % 4 == 0: k<<<T, D>>>(x)"),
    ],
)
def test_a_stride_that_the_kernel_could_not_know_is_refused(make):
    with pytest.raises(ValueError, match="x may have any stride .* k is not passed that"):
        make()


def test_a_stride_that_the_kernel_can_know_is_accepted():
    for arguments in [
        ("k<<<T, D>>>(x, ld // 4)", "ld % 4 == 0"),
        ("k<ld><<<T, D>>>(x)",),
        ("k<<<T, D>>>(struct(x=x, ld=ld))",),
        ("k<<<T, D>>>(tensor_map(x, box=[8, 8]))",),
        ("k<<<T, D>>>(x)", "T > 0 and D + 4 == ld"),
        ("if ld == D: k<<<T, D>>>(x); else: k<<<T, D>>>(x, ld)",),
        ("if ld != D: k<<<T, D>>>(x, ld); else: k<<<T, D>>>(x)",),
    ]:
        assert strided(*arguments)(torch.empty_strided((2, 4), (8, 1), device="meta")) is None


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
    "float*, float*, dim3, float": r"is a struct, but N is a number; pass struct\(member=",
    "float*, dim3, int, float": r"is a struct, but out is an array; pass struct\(member=",
    "float*, float*, int, const __grid_constant__ CUtensorMap": r"pass tensor_map\(x, box",
}


@pytest.mark.parametrize(("parameters", "message"), WRONG_TYPES.items(), ids=WRONG_TYPES)
def test_the_compilers_types_decide(parameters, message):
    operator = define(
        f"#include <cuda.h>\n__global__ void k({parameters}) {{}}", "k<<<1, 1>>>(x, out, N, a)"
    )
    with pytest.raises(ValueError, match=f"^small::op.*{message}"):
        operator.compile(ones(3))


STRUCTS = """
#include <cuda.h>
struct Inner { int sizes[2]; float2 pair; };
class P {
 public:
  const float* x; float* out; int n; Inner inner; int bits : 3; static int shared;
  union { int one; float other; };
 private:
  int hidden;
};
__global__ void k(P, int) {}
"""
WRONG_STRUCTS = {
    "struct(out=out, m=1), 0": "k does not have the member m of parameter 1; check its name",
    "struct(out=out, bits=1), 0": "does not have the member bits .* no bit-field",
    "struct(out=out, hidden=1), 0": "does not have the member hidden .* must be public",
    "struct(out=out, shared=1), 0": "does not have the member shared",
    "struct(out=out, n=a), 0": "the member n of parameter 1 of k is int, but a is a float",
    "struct(out=out, n=1 / N), 0": "but 1 / N is a float; change that type, or pass an integer",
    "struct(out=out, n=x), 0": "the member n of parameter 1 of k is int, but x is an array",
    "struct(out=out, x=N), 0": r"is float\*, but N is a number",
    "struct(out=out, n=nullptr), 0": "is int, but nullptr is a pointer",
    "struct(x=out), 0": "k must write out, but takes it by a pointer to const",
    "struct(out=out, inner=struct(sizes=[1, 2, 3])), 0": "is an array of 2, but .* has 3 items",
    "struct(out=out, inner=struct(sizes=[1, a])), 0": r"member inner.sizes\[1\] of .* is a float",
    "struct(out=out, inner=struct(sizes=1)), 0": "pass its items in brackets",
    "struct(out=out, inner=struct(pair=[1, 2])), 0": r"is a list; pass struct\(member=",
    "struct(out=out, x=[1]), 0": r"is float\*, but \[1\] is a list",
    "struct(out=out, one=1, other=2), 0": "the member one .* the member other .* in a union",
    "struct(out=out), struct(n=1)": "parameter 2 of k is int, but the launch passes a struct",
    "struct(out=out), 0, struct(n=1)": "k takes 2 arguments",
    "tensor_map(out, box=[4]), 0": "is a descriptor; take `const __grid_constant__ CUtensorMap`",
}


@pytest.mark.parametrize(("arguments", "message"), WRONG_STRUCTS.items(), ids=WRONG_STRUCTS)
def test_each_member_is_checked_as_an_argument_is(arguments, message):
    with pytest.raises(ValueError, match=f"^small::op.*{message}"):
        define(STRUCTS, f"k<<<1, 1>>>({arguments})").compile(ones(3))


GROUPS = "#include <cooperative_groups.h>\nnamespace cg = cooperative_groups;"
CALLED = "__noinline__ __device__ int f(int n) { extern __shared__ int s[]; return s[n]; }"
OTHER = "__global__ void other(float* p, int n) { extern __shared__ float s[]; *p = s[n]; }"
VIRTUAL = """extern __shared__ int s[];
struct A { virtual int f(int) { return 0; } };
struct B : A { int f(int n) override { return s[n]; } };
__noinline__ int call(A* one, int n) { return one->f(n); }"""
BRACES = r'asm volatile("{\n.reg .b32 s;\nmov.b32 s, 0;\n}\n");'
NEEDS = {
    "shared memory": ("extern __shared__ int s[]; *out = s[n];", "", "uses extern __shared__"),
    "in a function": ("*out = f(n);", CALLED, "uses extern __shared__"),
    "after assembly": (f"{BRACES} *out = f(n);", CALLED, "uses extern __shared__"),
    "by a virtual call": ("A p; B q; *out = call(n ? &p : &q, n);", VIRTUAL, "uses extern __sh"),
    "in another kernel": (f"{BRACES} *out = *x * a;", OTHER, None),
    "a grid's barrier": ("cg::this_grid().sync();", GROUPS, "synchronises its grid; .*cooperative"),
    "a grid's rank": ("*out = cg::this_grid().thread_rank();", GROUPS, None),
    "a cluster's rank": ("*out = cg::this_cluster().block_rank();", GROUPS, "works on a cluster"),
    "a cluster's barrier": ("cg::this_cluster().sync();", GROUPS, "works on a cluster"),
    "a constant": ("*out = c[n];", "__constant__ float c[4];", "reads the variable c, .* argument"),
    "a device table": (
        "*out = z::t[n][1];",
        "namespace z { static __device__ float t[4][2]; }",
        "reads the variable z::t,",
    ),
    "a constant with values": ("*out = c[n];", "__constant__ float c[4] = {1};", None),
    "zeros that are meant": ("*out = c[n];", "const __constant__ float c[4] = {};", None),
    "a constant that is unused": ("*out = a;", "__constant__ float c[4];", None),
    "a counter": ("*out = atomicAdd(c + n, 1);", "__device__ int c[4];", None),
}


@pytest.mark.parametrize("options", ["", "-G", "-lineinfo"])
@pytest.mark.parametrize(("body", "before", "message"), NEEDS.values(), ids=NEEDS)
def test_what_a_kernel_needs_of_its_launch(body, before, message, options):
    operator = define(with_body(body, before), options=options)
    if message is None:
        assert len(operator.compile(ones(3), arch="sm_90")) == 1
    else:
        with pytest.raises(ValueError, match=f"k<float> {message}"):
            operator.compile(ones(3), arch="sm_90")


def test_a_programmatic_launch_must_wait_where_it_has_an_effect():
    launch = LAUNCH.replace(">>>", ", programmatic=True>>>")
    with pytest.raises(ValueError, match="may start before its inputs are written; call cudaGrid"):
        define(SOURCE, launch).compile(ones(3), arch="sm_90")
    assert define(SOURCE, launch).compile(ones(3), arch="sm_80")
    (waiting,) = define(with_body("cudaGridDependencySynchronize();"), launch).compile(
        ones(3), arch="sm_90"
    )
    assert "griddepcontrol.wait" in waiting.ptx


def test_a_descriptor_must_stay_where_the_driver_put_it():
    source = """#include <cuda.h>
    __global__ void k(const __grid_constant__ CUtensorMap map,
                      const __grid_constant__ CUtensorMap b) {
      asm volatile("cp.async.bulk.prefetch.tensor.1d.L2.global [%0, {0}];" :: "l"(&b));
      asm volatile("cp.async.bulk.prefetch.tensor.1d.L2.global [%0, {0}];" :: "l"(&map));
    }"""
    launch = "k<<<1, 1>>>(tensor_map(x, box=[4]), tensor_map(out, box=[4]))"
    assert define(source, launch).compile(ones(4), arch="sm_90")
    with pytest.raises(ValueError, match="which the kernel copies; declare it `const __grid_con"):
        define(source.replace("__grid_constant__", "", 1), launch).compile(ones(4), arch="sm_90")


@pytest.mark.parametrize(
    "launch", ["k<<<2, 1, cluster=2>>>(out, struct())", "k<<<1, 1>>>(out, tensor_map(x, box=[4]))"]
)
def test_a_feature_of_hopper_is_refused_for_an_older_device(launch):
    source = "#include <cuda.h>\n__global__ void k(float*, const __grid_constant__ CUtensorMap) {}"
    with pytest.raises(
        ValueError, match="k is launched with .* needs sm_90 or later, and not sm_80"
    ):
        define(source, launch).compile(ones(4), arch="sm_80")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("#include <cub/nothing.cuh>\n" + SOURCE, r"pip install 'cuda-toolkit\[cccl"),
        ("#include <curand_nothing.h>\n" + SOURCE, r"pip install 'cuda-toolkit\[curand"),
        ('#include "mine.h"\n' + SOURCE, r"pass options=\['-I', folder\]"),
        ("#include <torch/extension.h>\n" + SOURCE, "#ifndef __CUDACC_RTC__"),
        ("#include <vector>\nstd::vector<int> f();" + SOURCE, "#ifndef __CUDACC_RTC__"),
        (SOURCE + "void host() { k<int><<<1, 1>>>(0, 0, 0, 0); }", "#ifndef __CUDACC_RTC__"),
        ("c10::complex<float> f();" + SOURCE, "only the names of element types are here"),
        (SOURCE.replace(" {}", ";"), "gives no code for k<float>"),
        ("__global__ void other() { float error = 0; }", "has no __global__ function k<float>"),
    ],
)
def test_a_usual_mistake_in_the_source_gets_its_remedy(source, message):
    with pytest.raises(RuntimeError, match=message):
        define(source).compile(ones(3))


def test_an_error_in_the_shared_memory_or_for_an_older_device_says_so():
    with pytest.raises(RuntimeError, match="the shared memory of k<float> is not a constant.*Mine"):
        define(SOURCE, LAUNCH.replace(">>>", ", sizeof(Mine)>>>")).compile(ones(3))
    with pytest.raises(RuntimeError, match="#if __CUDA_ARCH__ >= 900"):
        define(with_body("cudaGridDependencySynchronize();")).compile(ones(3), arch="sm_80")


def test_one_branch_may_only_read_what_another_writes():
    source = "__global__ void train(float*) {}\n__global__ void use(const float*) {}"
    launches = "if a is None: use<<<1, 1>>>(x)", "else: train<<<1, 1>>>(x)"
    signature = Signature(x=Spec(writes=True), a=float | None, bias=Spec(optional=True))
    assert define(source, *launches, signature=signature).compile(ones(1), None)[0].name == "use"


def test_an_error_comes_before_any_warning():
    source = with_body("typo();", GROUPS + "\nvoid f() { int unused; }")
    with pytest.raises(RuntimeError) as caught:
        define(source).compile(ones(3))
    assert 'error: identifier "typo" is undefined' in str(caught.value).splitlines()[1]
    assert "unused" in str(caught.value) and "redefinition" not in str(caught.value)


def test_a_device_that_is_too_old_for_the_compiler_gets_the_remedy():
    oldest = min(toolkit.toolkit().architectures)
    with pytest.raises(RuntimeError, match=f"oldest target is sm_{oldest}; .* for an older CUDA"):
        define().compile(ones(1), arch="sm_35")


def test_a_device_that_is_newer_than_the_compiler_gets_ptx(compiled):
    define().compile(ones(1), arch="sm_990")
    assert b".entry" in compiled[0][1].image and compiled[0][1].image.endswith(b"\0")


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
