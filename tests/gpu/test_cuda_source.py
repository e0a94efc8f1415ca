"""Operators from CUDA source, launched on a GPU or run by the stand-in."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import stand_in
import torch
from cuda_arrays import checked, driver
from operators import names, no_fast_path
from racing import settled, side_stream, stall, zeros
from support import run_python

from torchbridge import Signature, Spec
from torchbridge._cuda import cache
from torchbridge.testing import check

pytestmark = pytest.mark.usefixtures("kernels_run")

SCALING = Signature(
    x=Spec(("float16", "float32"), "N", contiguous=True, copy=True),
    a=float,
    out=Spec(like="x", contiguous=True, allocate=True),
)
SCALE = """
template <class T> __global__ void scale(const T* x, T* out, int n, float a) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = a * float(x[i]);
}
"""
LAUNCH = "scale<dtype(x)><<<cdiv(N, 256), 256>>>(x, out, N, a)"


def new_scale(source=SCALE, launch=LAUNCH, name=None):
    return SCALING.cuda(name or next(names), source, launch)(lambda x, a=2.0, out=None: None)


def counting(count, dtype=torch.float32, device="cuda"):
    return torch.arange(count).to(dtype).to(device)


def on_host(tensor):
    return tensor.cpu().tolist()


WAYS = {
    "eager": lambda f: f,
    "torch.ops": no_fast_path(),
    "compiled": lambda f: torch.compile(f, fullgraph=True, dynamic=True, backend="aot_eager"),
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_each_dtype_and_size(way):
    scale = new_scale()
    run = way(lambda x: scale(x, 3.0))
    for dtype, count in (torch.float32, 600), (torch.float16, 257), (torch.float32, 1):
        assert torch.equal(run(counting(count, dtype)).cpu(), 3 * torch.arange(count).to(dtype))


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_running_out_of_memory_raises_torchs_error(way):
    signature = Signature(x=Spec("float32"), n=int, out=Spec(like="x", shape="n", allocate=True))
    operator = signature.cuda(next(names), SCALE, "scale<float><<<1, 1>>>(x, out, 0, 1)")(
        lambda x, n: None
    )
    with pytest.raises(torch.OutOfMemoryError):
        way(lambda x: operator(x, 2**42))(counting(2))


def test_a_passed_output_export_and_a_gradient():
    scale, out = new_scale(), counting(3)
    scale.backward(lambda grad_out, a: scale(grad_out, a))
    assert scale(counting(3), out=out) is out and (on_host(out), out._version) == ([0, 2, 4], 1)

    class Model(torch.nn.Module):
        def forward(self, x):
            return scale(x, 5.0)

    x = counting(3).requires_grad_()
    result = torch.export.export(Model(), (x,)).module()(x)
    assert on_host(torch.autograd.grad(result, x, counting(3))[0]) == on_host(result) == [0, 5, 10]


def test_a_kernel_for_the_cpu_may_be_added():
    scale = new_scale(name=(name := next(names)))
    with pytest.raises(NotImplementedError, match="no kernel for tensors on cpu.*`cuda` extra"):
        scale(torch.ones(2))
    on_cpu = Signature(
        x=Spec(device="cpu"), a=float, out=Spec(like="x", device="cpu", allocate=True)
    )
    on_cpu.op(name, tensors=True)(lambda x, a=2.0, out=None: out.fill_(7))
    for run in scale, no_fast_path()(scale):
        assert (on_host(run(counting(2))), on_host(run(torch.ones(2)))) == ([0, 2], [7, 7])


EVERY_TYPE = """
#include <cuda_fp16.h>
#include <cuda_bf16.h>
enum class Mode : short { kOne = 1 };
extern "C" __global__ void report(
    bool flag, double* out, signed char a, unsigned long long b, short c, float d, unsigned char e,
    double f, int g, __half h, unsigned i, __nv_bfloat16 j, long k, Mode mode, const void* absent,
    float whole, int rows, const float4* vector) {
  const double all[] = {double(flag), double(a), double(b), double(c), d, double(e), f, double(g),
                        float(h), double(i), float(j), double(k), double(short(mode)),
                        double(absent == nullptr), whole, double(rows), vector[1].y};
  for (int n = 0; n < 17; ++n) out[n] = all[n];
}
"""


def new_report():
    signature = Signature(
        x=Spec("float32", 8, align=16),
        bias=Spec(shape="E", optional=True),
        **dict.fromkeys("abcegik", int),
        **dict.fromkeys("dfhj", float),
        flag=bool,
        out=Spec("float64", 17, allocate=True),
    )
    launch = "report<<<1, 1>>>(flag, out, a, b, c, d, e, f, g, h, i, j, k, 1, bias, g // 2, E, x)"

    @signature.cuda(next(names), EVERY_TYPE, launch)
    def report(x, bias=None, flag=True, a=0, b=0, c=0, d=0, e=0, f=0, g=0, h=0, i=0, j=0, k=0): ...

    return report


def test_each_scalar_is_converted_to_its_parameters_type():
    values = {"a": -128, "b": 2**53, "c": -32768, "d": 0.1, "e": 255, "f": 0.1, "g": -(2**31)}
    values |= {"h": 0.1, "i": 2**32 - 1, "j": 0.1, "k": -(2**40)}
    rounded = {"d": np.float32(0.1), "h": np.float16(0.1), "j": torch.tensor(0.1).bfloat16().item()}
    expected = [1, *(values | rounded).values(), 1, 1, -(2**30), 0, 5]
    report = new_report()
    assert on_host(report(counting(8), **values)) == expected
    assert on_host(report(counting(8), counting(3), False, d=np.inf))[::4] == [0, np.inf, 0, 1, 5]
    assert on_host(report(counting(8), counting(3)))[13:16] == [0, 0, 3]


@pytest.mark.parametrize(
    ("name", "value", "taken"),
    [
        ("a", 128, "signed char"),
        ("b", -1, "unsigned long long"),
        ("c", -32769, "short"),
        ("d", 1e39, "float"),
        ("e", 256, "unsigned char"),
        ("g", 2**31, "int"),
        ("h", 65520.0, "__half"),
        ("i", 2**32, "unsigned"),
        ("j", 3.4e38, "__nv_bfloat16"),
    ],
)
def test_a_value_that_does_not_fit_is_refused(name, value, taken):
    out = counting(17, torch.float64)
    with pytest.raises(ValueError, match=rf"report takes {taken} for .* cannot hold {name} = "):
        new_report()(counting(8), **{name: value}, out=out)
    assert (on_host(out), out._version) == (list(range(17)), 0)


SUMS = """
namespace sums {
template <int Block>
__global__ void __launch_bounds__(Block) partial(const float* x, float* sums, int64_t n) {
  extern __shared__ float values[];
  const int64_t i = int64_t{blockIdx.x} * Block + threadIdx.x;
  values[threadIdx.x] = i < n ? x[i] : 0;
  for (int step = Block / 2; step; step /= 2) {
    __syncthreads();
    if (threadIdx.x < step) values[threadIdx.x] += values[threadIdx.x + step];
  }
  if (threadIdx.x == 0) sums[blockIdx.x] = values[0];
}
}
__global__ void total(const float* sums, float* out, int count) {
  *out = 0;
  for (int i = 0; i < count; ++i) *out += sums[i];
}
"""


def new_sum():
    @Signature(
        x=Spec("float32", "N"),
        block=int,
        threads=int | None,
        shared=int,
        sums=Spec("float32", "cdiv(N, block)", scratch=True),
        out=Spec("float32", (), allocate=True),
    ).cuda(
        next(names),
        SUMS,
        "sums::partial<block><<<cdiv(N, block), threads or block, shared>>>(x, sums, N)",
        "total<<<1, 1>>>(sums, out, cdiv(N, block))",
    )
    def summed(x, block=64, threads=None, shared=1024): ...

    return summed


def test_launches_run_in_order_and_an_empty_grid_launches_nothing():
    summed = new_sum()
    for count, block in (1000, 64), (1000, 128), (0, 64):
        assert summed(counting(count), block).item() == sum(range(count))


def test_shared_memory_above_48_kb_is_opted_in():
    assert new_sum()(counting(100), shared=60_000).item() == 4950


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            {"shared": 2**20},
            "has shared = 1048576 for the bytes of shared memory, but .* from 0 to",
        ),
        ({"shared": -1}, "has shared = -1 for the bytes of shared memory"),
        ({"threads": 2048}, "has threads or block = 2048 for the block's x, but .* from 1 to 1024"),
        ({"threads": 128}, r"has the block \(128, 1, 1\), but .* at most 64 threads"),
    ],
)
def test_a_launch_past_a_limit_is_refused(arguments, message):
    out = torch.tensor(7.0).cuda()
    with pytest.raises(ValueError, match=f"sums::partial.* {message}"):
        new_sum()(counting(10), **arguments, out=out)
    assert (out.item(), out._version) == (7, 0)


PLACES = """
__global__ void places(int* out) {
  const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  if (threadIdx.x + threadIdx.y + threadIdx.z == 0) {
    out[block] = 100 * blockDim.x + 10 * blockDim.y + blockDim.z;
  }
}
"""


def test_three_axes():
    @Signature(x=Spec("int32", 6, writes=True), A=int, B=int, C=int | None).cuda(
        next(names), PLACES, "places<<<[A, B, C], dim3(4, 3, 2)>>>(x)"
    )
    def places(x, A, B, C): ...

    x = counting(6, torch.int32)
    places(x, 2**40, 0, 1)
    assert on_host(x) == list(range(6))
    places(x, 1, 2, 3)
    assert on_host(x) == [432] * 6
    for grid, message in [
        ((1, 65536, 1), "B = 65536 for the grid's y, but .* to 65535"),
        ((2**31, 1, 1), "A = 2147483648 for the grid's x"),
        ((-1, 1, 1), "A = -1 for the grid's x"),
        ((1, 1, None), "needs C, but .*'is None'"),
    ]:
        with pytest.raises(ValueError, match=f"places .*{message}"):
            places(x, *grid)


def test_an_array_with_no_declared_layout_must_be_contiguous():
    with pytest.raises(ValueError, match="x: expected C-contiguous"):
        new_sum()(counting(10)[::2])
    model = Signature(
        x=Spec(shape="N"), a=float, out=Spec(like="x", contiguous="like", allocate=True)
    )
    with pytest.raises(ValueError, match="x: expected C-contiguous"):
        model.cuda(next(names), SCALE, LAUNCH)(lambda x, a: None)(counting(10)[::2], 1)


def test_a_mistake_leaves_the_arguments_alone_and_can_be_corrected():
    name, out = next(names), counting(3)
    for source, launch, error in [
        (SCALE.replace("a *", "b *"), LAUNCH, 'identifier "b" is undefined'),
        (SCALE, LAUNCH.replace("dtype(x)", "half"), r"is __half\*, but x is float32"),
        (SCALE, LAUNCH.replace("x, out", "out, x"), "must write out, but takes it by a pointer to"),
    ]:
        with pytest.raises((RuntimeError, ValueError), match=error):
            new_scale(source, launch, name)(counting(3), out=out)
    assert (on_host(out), out._version) == ([0, 1, 2], 0)
    assert on_host(new_scale(name=name)(counting(3))) == [0, 2, 4]


@stand_in.required
def test_a_launch_that_fails_raises():
    scale = new_scale()
    message = (
        r"launch of scale<float> with grid \(2, 1, 1\) and block \(256, 1, 1\) failed: .*ILLEGAL"
    )
    with stand_in.failing("cuLaunchKernel", 700), pytest.raises(RuntimeError, match=message):
        scale(counting(300))
    with (
        stand_in.failing("cuLibraryLoadData", 2),
        pytest.raises(RuntimeError, match="loading scale<__half>.*OUT_OF_MEMORY"),
    ):
        scale(counting(1, torch.half))
    assert on_host(scale(counting(2, torch.half))) == [0, 2]


@stand_in.required
def test_a_later_call_runs_no_python_and_asks_the_driver_little():
    scale, x, called = new_scale(), counting(3), []
    scale(x), scale(x)
    with stand_in.driver_calls() as calls:
        sys.setprofile(
            lambda frame, event, _: called.append(frame.f_code.co_name) if event == "call" else None
        )
        scale(x)
        sys.setprofile(None)
    assert called == ["checked", "is_dynamo_compiling"]
    assert calls == {"cuCtxGetDevice": 1, "cuLaunchKernel": 1}


def test_it_runs_on_torchs_current_stream():
    scale, x, out, side = new_scale(), torch.ones(1024).cuda(), zeros(), side_stream()
    scale(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        stall()
        scale(x, out=out)
    assert not out.cpu().any()
    assert settled(out) == {2}


def test_the_first_call_may_be_in_a_capture():
    scale, x, graph = new_scale(), counting(3), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = scale(x)
    for start in 1, 5:
        x.copy_(torch.arange(start, start + 3.0))
        graph.replay()
        assert on_host(out) == [2 * start, 2 * start + 2, 2 * start + 4]


def test_threads_that_start_together_on_each_device_compile_once_for_each(monkeypatch):
    requests, real = [], cache.compiled_for
    monkeypatch.setattr(cache, "compiled_for", lambda one: requests.append(one.arch) or real(one))
    devices = range(min(torch.cuda.device_count(), 2))
    scale, inputs = new_scale(), [counting(3, device=f"cuda:{i}") for i in devices] * 3
    together = threading.Barrier(len(inputs))

    def call(x):
        together.wait()
        return scale(x)

    with ThreadPoolExecutor(len(inputs)) as pool:
        results = list(pool.map(call, inputs))
    assert [(one.device, on_host(one)) for one in results] == [
        (x.device, [0, 2, 4]) for x in inputs
    ]
    assert sorted(requests) == sorted(
        {"sm_{}{}".format(*torch.cuda.get_device_capability(i)) for i in devices}
    )


def test_a_thread_may_have_a_context_of_its_own():
    scale, x, side = new_scale(), counting(3), side_stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        out = scale(x, 0.0)
        context = checked(driver.cuCtxCreate(*[None] * (driver.CUDA_VERSION >= 13000), 0, 0))
        try:
            scale(x, out=out)
        finally:
            checked(driver.cuCtxDestroy(context))
        assert on_host(out) == [0, 2, 4]


def test_check_finds_a_missing_mask():
    example = (torch.randn(5).cuda(),)
    skip = ["compile"] * stand_in.ACTIVE  # opcheck compares by torch's own kernels.
    assert "stream" in check(new_scale(), example, reference=lambda x: 2 * x.cpu(), skip=skip).ran
    with pytest.raises(AssertionError, match="^bounds: .* 251 elements past the end of out"):
        check(new_scale(SCALE.replace("if (i < n)", "")), example)


def test_the_example_passes_its_checks_and_trains():
    program = """if True:
        import host_cuda, stand_in, torch
        host_cuda.install(), host_cuda.copy_on_the_host()
        from cuda_kernel import main, reference, rmsnorm, run_checks, train
        if stand_in.ACTIVE:  # It runs none of torch's kernels, so those are on the CPU.
            print(run_checks(skip=["compile"]))
            ours = train(lambda x, weight: rmsnorm(x.cuda(), weight.cuda()).cpu(), "cpu")
            torch.testing.assert_close(ours, train(reference, "cpu"), rtol=1e-4, atol=0)
            assert ours[-1] < ours[0]
        else:
            main()
    """
    passed = run_python("-c", program).stdout.splitlines()[0]
    assert all(one in passed for one in ("layout", "bounds", "reference", "gradient", "stream"))
