"""Structs, real numbers, conditions, descriptors and attributes, in launches of CUDA source."""

import math
import re
import struct
import sys

import numpy as np
import pytest
import stand_in
import torch
from operators import names
from racing import side_stream
from support import ROOT, code_in, run_python

from torchbridge import Signature, Spec

pytestmark = pytest.mark.usefixtures("kernels_run")

VECTOR = Signature(
    x=Spec(shape="N"), k=int, a=float | None, out=Spec("float64", "N", allocate=True)
)


def define(source, *launches, signature=VECTOR):
    return signature.cuda(next(names), source, *launches)(lambda x, k=1, a=None, out=None: None)


def counting(count, dtype=torch.float32):
    return torch.arange(count).to(dtype).cuda()


def on_host(tensor):
    return tensor.cpu().tolist()


PARAMETERS = """
#include <cuda_fp16.h>
enum class Mode : char { kOne = 1 };
struct Base { char first; };
struct Range { short low; long long ends[2][2]; };
template <class T> struct Parameters : Base {
  const T* __restrict__ in; bool flag; __half half; Range ranges[2]; Mode mode; float2 pair;
  double* out; int left_out = 9; void* absent; double scale;
};
template <class T> __global__ void k(char before, const Parameters<T> p, int after) {
  const double all[] = {double(before), double(p.first), double(float(p.in[1])), double(p.flag),
                        float(p.half), double(p.ranges[1].low), double(p.ranges[1].ends[1][0]),
                        double(p.ranges[0].ends[1][1]), double(char(p.mode)), p.pair.y,
                        double(p.left_out), double(p.absent == nullptr), p.scale, double(after)};
  for (int i = 0; i < 14; ++i) p.out[i] = all[i];
}
"""
FILLING = """k<dtype(x)><<<1, 1>>>(3, struct(
    in=x, out=out, first=-4, flag=N > 2, half=0.5f, mode=1, pair=struct(y=k / 4), scale=1 / sqrt(N),
    ranges=[struct(), struct(low=-k, ends=[[], [k * N]])], absent=nullptr), N)"""


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_each_member_of_a_struct_arrives(dtype):
    expected = [3, -4, 1, 1, 0.5, -7, 98, 0, 1, 1.75, 0, 1, 1 / math.sqrt(14), 14]
    assert on_host(define(PARAMETERS, FILLING)(counting(14, dtype), 7)) == expected


def test_a_member_that_cannot_hold_its_value_is_named():
    message = r"takes short for the member ranges\[1\].low of parameter 2, .* -k = -40000"
    with pytest.raises(ValueError, match=message):
        define(PARAMETERS, FILLING)(counting(14), 40_000)


@stand_in.required
def test_a_structs_bytes_are_where_the_ptx_reads_them():
    source = """struct alignas(16) P { char c; double* out; short s[3]; float f; long long n; };
    __global__ void k(P p) { *p.out = p.c + p.s[2] + p.f + p.n; }"""
    operator, x = (
        define(source, "k<<<1, 1>>>(struct(n=5, f=4, s=[9, 9, 3], out=out, c=1))"),
        counting(1),
    )
    out = operator(x)
    _, sent = stand_in.last_launch()
    loads = re.findall(
        r"ld\.param\.[a-z](\d+)\s.*_param_0(?:\+(\d+))?\]", operator.compile(x)[0].ptx
    )
    read = {sent[int(at or 0) :][: int(bits) // 8] for bits, at in loads}
    values = zip("bPhfq", [1, out.data_ptr(), 3, 4, 5], strict=True)
    assert read == {struct.pack(form, value) for form, value in values} and len(sent) == 48


REALS = {
    "1 / sqrt(N) - 2.5e-1f": 1 / math.sqrt(8) - 0.25,
    "-a ** 2 * log2(N) + exp(-k)": -(0.3**2) * 3 + math.exp(-3),
    "k / 2 + k // 2": 2.5,
    "min(a, k) + max(float(N), 9) + abs(-a) + floor(a) + ceil(a)": 10.6,
    "rsqrtf(4) * pow(2, k) + exp2(k) + log(1) + log10(100)": 14,
    "pi if k > 2 else a": math.pi,
    "a if a is not None else 1": 0.3,
    "1 / (N - 8)": math.inf,
    "-inf": -math.inf,
}
STORE = "__global__ void k(double* out, double value) { *out = value; }"


@pytest.mark.parametrize(("text", "value"), REALS.items(), ids=REALS)
def test_a_real_expression(text, value):
    result = define(STORE, f"k<<<1, 1>>>(out, {text})")(counting(8), 3, 0.3)
    assert on_host(result)[0] == pytest.approx(value, rel=1e-15)


def test_an_absent_float_is_zero_only_by_itself():
    assert on_host(define(STORE, "k<<<1, 1>>>(out, a)")(counting(1))) == [0]
    with pytest.raises(ValueError, match="k needs a, but that is None; choose by 'is None'"):
        define(STORE, "k<<<1, 1>>>(out, 1 / a)")(counting(1))


def test_what_any_launch_knows():
    x, device = counting(9, torch.float16), torch.cuda.current_device()
    count = torch.cuda.get_device_properties(device).multi_processor_count
    for text, values in {
        "multiprocessors": [count] * 3,
        "itemsize(x) + itemsize(out)": [10] * 3,
        "aligned(x, 16) + aligned(x, 4)": [2, 0, 1],
        "N * sizeof(half) + sizeof(dtype(out))": [26, 24, 22],
        "next_power_of_2(N)": [16, 8, 8],
    }.items():
        operator = define(STORE, f"k<<<1, 1>>>(out, {text})")
        assert [on_host(operator(x[start:]))[0] for start in range(3)] == values


SUMS = """
struct alignas(16) Four { float values[4]; };
__global__ void packed(const Four* x, double* out) {
  const int i = threadIdx.x;
  for (int j = 0; j < 4; ++j) out[4 * i + j] = x[i].values[j] + 0.5;
}
__global__ void plain(const float* x, double* out) { out[threadIdx.x] = x[threadIdx.x]; }
"""
PACKED = "packed<<<1, N // 4>>>(cast(x), out)"


def test_a_cast_is_checked_in_each_call_and_a_condition_can_avoid_it():
    x, operator = counting(9), define(SUMS, PACKED)
    assert on_host(operator(x[:4])) == [0.5, 1.5, 2.5, 3.5]
    with pytest.raises(ValueError, match=r"needs cast\(x\) to be aligned to 16 bytes, .* to 8;"):
        operator(x[2:6])
    choosing = define(
        SUMS, f"if aligned(x, 16) and N % 4 == 0: {PACKED}", "else: plain<<<1, N>>>(x, out)"
    )
    firsts = [on_host(choosing(one))[0] for one in (x[4:8], x[2:6], x[4:], x[:4])]
    assert firsts == [4.5, 2, 4, 0.5]


@pytest.mark.parametrize(
    ("launch", "cause"),
    [
        ("plain<<<N // 32, 32>>>(x, out)", "the grid of plain is empty"),
        ("if N > 8: plain<<<1, N>>>(x, out)", "the condition of plain, N > 8, is false"),
        ("plain<<<N // 32, 32>>>(x, out); plain<<<N, 1>>>(x, out)", "the grid of plain is empty"),
    ],
)
def test_an_output_that_no_launch_would_write_is_an_error(launch, cause):
    operator, out = define(SUMS, launch), counting(4, torch.float64)
    for call in operator, operator.compile, lambda x: operator(x, out=out):
        with pytest.raises(
            ValueError, match=f"out would be left unwritten, since {cause}; .*fill=0"
        ):
            call(counting(4))
    assert out._version == 0 and on_host(operator(counting(0))) == []


def test_scratch_memory_that_would_be_read_unwritten_is_an_error_and_a_fill_is_none():
    source = "__global__ void k(const float* x, float* out) { *out = *x; }"
    sums = {"x": Spec(shape="N"), "out": Spec("float32", 1, allocate=True, fill=7)}
    launches = "k<<<N, 1>>>(x, partial)", "k<<<1, 1>>>(partial, out)"
    signature = Signature(**sums, partial=Spec("float32", 1, scratch=True))
    with pytest.raises(ValueError, match="partial would be left unwritten, since the grid of k"):
        signature.cuda(next(names), source, *launches)(lambda x: None)(counting(0))
    filled = Signature(**sums).cuda(next(names), source, "k<<<N, 1>>>(x, out)")(lambda x: None)
    assert on_host(filled(counting(0))) == [7]


def test_the_launches_of_a_call_share_variables():
    source = """__device__ float kept;
    template <class T> __global__ void keep(const T* x) { kept = x[1]; }
    __global__ void show(double* out) { out[threadIdx.x] = kept; }"""
    operator = define(source, "keep<dtype(x)><<<1, 1>>>(x)", "show<<<1, N>>>(out)")
    assert on_host(operator(counting(4)[2:])) == [3, 3]
    assert on_host(operator(counting(2, torch.int32))) == [1, 1]
    launches = "start<<<1, 1>>>()", "show<<<1, N>>>(out)"
    assert on_host(
        define(source + "__global__ void start() { kept = 5; }", *launches)(counting(1))
    ) == [5]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
def test_scalar_t_rounds_as_torch_does(dtype):
    source = """template <class T> __global__ void k(const T* x, double* out, T a) {
      T value = max(__ldg(x + threadIdx.x), a) * x[threadIdx.x];
      value -= 3;
      out[threadIdx.x] = -value / a;
    }"""
    x, a = torch.linspace(-9, 9, 50).to(dtype), torch.tensor(0.3).to(dtype)
    result = define(source, "k<scalar_t(x)><<<1, N>>>(x, out, a)")(x.cuda(), a=0.3)
    torch.testing.assert_close(
        result.cpu().to(dtype), -(x.maximum(a) * x - 3) / a, atol=1e-5, rtol=0
    )


def test_shared_memory_may_be_a_constant_of_the_source():
    source = """template <class T, int Count> struct Tile { T values[Count]; };
    __global__ void k(double* out, int last) {
      extern __shared__ float s[];
      s[last] = 5;
      *out = s[last];
    }"""
    operator = define(source, "k<<<1, 1, 2 * sizeof(Tile<dtype(x), k>)>>>(out, 2 * k - 1)")
    assert on_host(operator(counting(1), 10_000)) == [5]
    if stand_in.ACTIVE:
        assert stand_in.last_launch()[0][6] == 80_000
    with pytest.raises(ValueError, match="has the source's constant = 8000000 for the bytes of"):
        operator(counting(1), 1_000_000)


GROUPS = """
#include <cooperative_groups.h>
namespace cg = cooperative_groups;
extern "C" __global__ void reversed(const float* x, double* out, int n) {
  const cg::grid_group grid = cg::this_grid();
  for (int i = grid.thread_rank(); i < n; i += grid.size()) out[i] = x[i];
  grid.sync();
  for (int i = grid.thread_rank(); i < n / 2; i += grid.size()) {
    const double first = out[i];
    out[i] = out[n - 1 - i], out[n - 1 - i] = first;
  }
}
extern "C" __global__ void second(const float* x, double* out, int n) {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
  for (int i = 0; i < n; ++i) out[i] += 1;
}
#if __CUDA_ARCH__ >= 900
__device__ void swap_with_neighbour(const float* x, double* out) {
  __shared__ float own;
  const cg::cluster_group cluster = cg::this_cluster();
  own = x[blockIdx.x];
  cluster.sync();
  out[blockIdx.x] = *cluster.map_shared_rank(&own, cluster.block_rank() ^ 1);
  cluster.sync();
}
extern "C" __global__ void swapped(const float* x, double* out, int) {
  swap_with_neighbour(x, out);
}
extern "C" __global__ void __cluster_dims__(2, 1, 1) in_pairs(const float* x, double* out, int) {
  swap_with_neighbour(x, out);
}
#endif
"""
REVERSED = "reversed<<<multiprocessors, 64, cooperative=True>>>(x, out, N)"
SECOND = "second<<<1, 1, programmatic=True>>>(x, out, N)"


def assert_computes(result, expected):
    """The stand-in takes these launches, but cannot run their code."""
    if stand_in.ACTIVE:
        pytest.skip("the CUDA stand-in runs none of these kernels")
    assert torch.equal(result.cpu(), expected.to(result.dtype))


def test_a_cooperative_launch_and_a_programmatic_one():
    result = define(GROUPS, REVERSED, SECOND)(counting(50_000))
    assert_computes(result, torch.arange(50_000).flip(0) + 1)


@pytest.mark.parametrize("launch", ["swapped<<<N, 1, cluster=4>>>", "in_pairs<<<N, 1>>>"])
def test_the_blocks_of_a_cluster_share_memory(launch, hopper):
    assert_computes(define(GROUPS, f"{launch}(x, out, N)")(counting(8)), torch.arange(8) ^ 1)


@pytest.mark.parametrize(
    ("launch", "message"),
    [
        (
            "swapped<<<6, 1, cluster=4>>>",
            r"grid \(6, 1, 1\), .* multiple of the cluster \(4, 1, 1\)",
        ),
        ("in_pairs<<<3, 1>>>", r"grid \(3, 1, 1\), .* multiple of the cluster \(2, 1, 1\)"),
        ("in_pairs<<<4, 1, cluster=4>>>", r"its source fixes that as \(2, 1, 1\)"),
        ("swapped<<<4, 1, cluster=k - 1>>>", "k - 1 = 0 for the cluster's x, .* from 1 to 8"),
        ("swapped<<<[4, 4], 1, cluster=[4, 4]>>>", "it may have at most 8 blocks"),
        ("reversed<<<100000, 64, cooperative=True>>>", r"has room for \d+; size the grid by"),
    ],
)
def test_attributes_past_a_limit_are_refused_before_any_launch(launch, message, hopper):
    out = counting(4, torch.float64)
    operator = define(GROUPS, "second<<<1, 1>>>(x, out, N)", f"{launch}(x, out, N)")
    with pytest.raises(ValueError, match=f"{launch.partition('<')[0]} .*{message}"):
        operator(counting(4), out=out)
    assert (on_host(out), out._version) == ([0, 1, 2, 3], 0)


@stand_in.required
def test_an_older_device_gets_an_ordinary_launch_for_a_programmatic_one():
    define(GROUPS, SECOND)(torch.ones(4).to("cuda:1"))
    assert stand_in.last_launch()[0] == [1, 1, 1, 1, 1, 1, 0]


def launch_by_cuda_core(operator, x, name, arguments, **configuration):
    core = pytest.importorskip("cuda.core", exc_type=ImportError)
    core.Device(0).set_current()
    kernel = core.ObjectCode.from_ptx(operator.compile(x)[0].ptx.encode()).get_kernel(name)
    stream = core.Stream.from_handle(side_stream().cuda_stream)
    core.launch(stream, core.LaunchConfig(**configuration), kernel, *arguments)
    return stand_in.last_launch()


@stand_in.required
@pytest.mark.parametrize(
    ("launch", "theirs"),
    [
        (
            "swapped<<<[8, 6], 32, 64, cluster=[4, 2]>>>",
            {"grid": (2, 3), "cluster": (4, 2), "shmem_size": 64},
        ),
        ("reversed<<<5, 32, cooperative=True>>>", {"grid": 5, "is_cooperative": True}),
        (
            "second<<<5, 32, programmatic=True>>>",
            {"grid": 5, "programmatic_stream_serialization": True},
        ),
    ],
)
def test_the_driver_gets_the_attributes_that_cuda_core_sends(launch, theirs):
    operator, x = define(GROUPS, f"{launch}(x, out, N)"), counting(4)
    out = operator(x)
    ours, arguments = stand_in.last_launch(), (x.data_ptr(), out.data_ptr(), np.int32(4))
    assert len(ours[0]) > 7
    name = launch.partition("<")[0]
    assert ours == launch_by_cuda_core(operator, x, name, arguments, block=32, **theirs)


TILES = r"""
#include <cuda.h>
struct Maps { int unused; CUtensorMap map; };
__device__ void copy_tile(const CUtensorMap* map, float* out) {
  __shared__ alignas(1024) float tile[8][16];
  __shared__ alignas(8) unsigned long long barrier;
  const unsigned to = __cvta_generic_to_shared(tile), at = __cvta_generic_to_shared(&barrier);
  asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" :: "r"(at) : "memory");
  asm volatile("fence.proxy.async;" ::: "memory");
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], 512;" :: "r"(at) : "memory");
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
               " [%0], [%1, {16, 4}], [%2];" :: "r"(to), "l"(map), "r"(at) : "memory");
  for (unsigned done = 0; !done;) {
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0;"
                 " selp.u32 %0, 1, 0, p; }" : "=r"(done) : "r"(at) : "memory");
  }
  for (int i = 0; i < 128; ++i) out[i] = tile[i / 16][i % 16];
}
extern "C" __global__ void tile(const __grid_constant__ CUtensorMap map, float* out) {
  copy_tile(&map, out);
}
extern "C" __global__ void in_struct(const __grid_constant__ Maps maps, float* out) {
  copy_tile(&maps.map, out);
}
"""
STRIDED = Signature(
    x=Spec(strides=(..., None)), k=int, a=float | None, out=Spec("float32", (8, 16), allocate=True)
)


@pytest.mark.parametrize(
    "launch", ["tile<<<1, 1>>>({}, out)", "in_struct<<<1, 1>>>(struct(map={}), out)"]
)
def test_a_descriptor_copies_a_tile_of_a_slice(launch, hopper):
    whole = torch.randn(10, 64)
    operator = define(TILES, launch.format("tensor_map(x, box=[8, 16])"), signature=STRIDED)
    expected = torch.cat([whole[4:, 20:36], torch.zeros(2, 16)])
    assert_computes(operator(whole.cuda()[:, 4:40]), expected)


@stand_in.required
@pytest.mark.parametrize(
    "dtype", ["uint8", "float16", "bfloat16", "uint16", "int32", "float32", "int64", "float64"]
)
@pytest.mark.parametrize(("box", "swizzle"), [((16,), 0), ((8, 16), 128), ((2, 4, 16), 0)])
def test_the_driver_gets_the_descriptor_that_cuda_core_sends(dtype, box, swizzle):
    core = pytest.importorskip("cuda.core", exc_type=ImportError)
    from cuda.core._tensor_map import TensorMapSwizzle

    x = torch.empty((3, 10, 96)[-len(box) :], dtype=getattr(torch, dtype), device="cuda")[..., 16:]
    launch = f"tile<<<1, 1>>>(tensor_map(x, box={box}, swizzle={swizzle}), out)"
    operator = define(TILES, launch, signature=STRIDED)
    out, ours = operator(x), stand_in.last_launch()
    core.Device(0).set_current()
    view = core.utils.StridedMemoryView.from_any_interface(x, stream_ptr=-1)
    theirs = view.as_tensor_map(box, swizzle=TensorMapSwizzle(3 if swizzle else 0))
    assert ours == launch_by_cuda_core(
        operator, x, "tile", (theirs, out.data_ptr()), grid=1, block=1
    )


@pytest.mark.parametrize(
    ("options", "part", "message"),
    [
        ("box=[8]", lambda x: x, "the array's rank to be the number of sizes in the box, .* is 2"),
        ("box=[8, 16]", lambda x: x[:0], r"each size of the array to be from 1 to 2\*\*32"),
        ("box=[8, 16]", lambda x: x[:, 2:], "alignment to be 16 bytes, but that is 8; declare"),
        ("box=[8, 16]", lambda x: x[:, ::2], "the last axis to have the stride 1, but that is 2"),
        ("box=[8, 16]", lambda x: x.view(-1)[:600].view(20, 30), "multiple of 16 .* is 120; pad"),
        ("box=[257, 16]", lambda x: x, "each size of the box to be from 1 to 256, but that is 257"),
        ("box=[8, k]", lambda x: x, "last size, in bytes, to be a multiple of 16, but that is 4"),
        ("box=[8, 16], swizzle=32", lambda x: x, "to be at most the swizzle, but that is 64"),
        ("box=[8, 16], swizzle=3", lambda x: x, "swizzle to be 0, 32, 64 or 128, but that is 3"),
    ],
)
def test_each_rule_for_a_descriptor_is_given_in_words(options, part, message, hopper):
    operator = define(TILES, f"tile<<<1, 1>>>(tensor_map(x, {options}), out)", signature=STRIDED)
    with pytest.raises(ValueError, match=rf"tile takes tensor_map\(x\), which needs .*{message}"):
        operator(part(torch.empty(10, 64, device="cuda")))


def test_the_stride_of_one_row_does_not_matter_to_a_descriptor(hopper):
    operator = define(TILES, "tile<<<1, 1>>>(tensor_map(x, box=[8, 16]), out)", signature=STRIDED)
    assert_computes(operator(torch.ones(1, 30).cuda()), torch.zeros(8, 16))


@stand_in.required
def test_a_later_call_runs_no_python_with_any_feature():
    launch = "in_struct<<<2 * multiprocessors, 1, cluster=2, cooperative=True>>>"
    launch = f"if aligned(x, 16): {launch}(struct(map=tensor_map(x, box=[8, 16])), cast(out))"
    operator, x, called = define(TILES, launch, signature=STRIDED), torch.ones(8, 16).cuda(), []
    operator(x), operator(x)
    sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame.f_code.co_name))
    operator(x)
    sys.setprofile(None)
    assert called == ["checked", "is_dynamo_compiling"]


def test_the_example_with_a_struct_agrees_with_torch():
    program = """if True:
        import host_cuda, stand_in
        host_cuda.install(), host_cuda.copy_on_the_host()
        from cuda_struct import run_checks
        print(run_checks(skip=["compile"] if stand_in.ACTIVE else []))
    """
    passed = run_python("-c", program).stdout.splitlines()[0]
    assert all(one in passed for one in ("layout", "bounds", "reference", "stream"))


def test_the_recipe_for_a_seed(tmp_path, monkeypatch):
    page, recipe = ROOT / "docs/recipes.md", {"Signature": Signature, "Spec": Spec, "torch": torch}
    (tmp_path / "noise.cu").write_text(*code_in(page, "cuda"))
    monkeypatch.chdir(tmp_path)
    exec(code_in(page, "python")[-1], recipe)
    first, second, again = (
        recipe["noise"](torch.tensor(n).cuda(), 999).cpu() for n in (1, 2**61, 1)
    )
    assert first.equal(again) and not first.equal(second) and abs(first.mean() - 0.5) < 0.05
    if not stand_in.ACTIVE:  # It cannot run randint.
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            out = recipe["rand"](9)
        assert len({tuple(graph.replay() or on_host(out)) for _ in range(3)}) == 3
