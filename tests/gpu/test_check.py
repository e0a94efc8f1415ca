"""torchbridge.testing on a device."""

import ctypes
import json
import textwrap
from pathlib import Path

import pytest
import stand_in
import torch
from cuda_arrays import checked, driver
from racing import side_stream
from support import ROOT, run_python

from torchbridge import Signature, Spec
from torchbridge.testing import check

PACKED = Signature(
    x=Spec("float32", "N", contiguous=True), out=Spec(like="x", contiguous=True, allocate=True)
)


def copier(stream=None, extra=0):
    @PACKED
    def copied(x, out):
        size = x.nbytes + 4 * extra
        checked(driver.cuMemcpyAsync(out.ptr, x.ptr, size, stream or x.stream))

    return copied


def example():
    return (torch.randn(5).cuda(),)


def test_a_right_kernel_passes():
    state = torch.cuda.get_rng_state()
    report = check(copier(), example(), reference=lambda x: x)
    assert " ".join(report.ran) == "layout bounds unwritten inputs reference values stream"
    assert torch.cuda.get_rng_state().equal(state)


@pytest.mark.parametrize(
    ("extra", "message"), [(1, "^bounds: .* past the end"), (-1, r"^unwritten: .* out\[4\]")]
)
def test_a_wrong_size_is_found(extra, message):
    with pytest.raises(AssertionError, match=message):
        check(copier(extra=extra), example())


def test_a_launch_on_another_stream_is_found():
    with pytest.raises(AssertionError, match="^stream: .* missing from a captured graph"):
        check(copier(side_stream().cuda_stream), example())


def plain_copier(stream=None, extra=0, waits=False):
    def copied(x):
        if not x.is_contiguous():
            raise ValueError("x must be contiguous")
        out, current = torch.empty_like(x), torch.cuda.current_stream()
        size, on = x.nbytes + 4 * extra, stream or current.cuda_stream
        checked(driver.cuMemcpyAsync(out.data_ptr(), x.data_ptr(), size, on))
        if waits:
            current.synchronize()
        return out

    return copied


def test_with_no_declaration():
    assert {"bounds", "unwritten", "stream"} <= set(check(plain_copier(), example()).ran)
    with pytest.raises(AssertionError, match=r"^bounds: .* past the end of .*empty_like\(\)"):
        check(plain_copier(extra=1), example())
    with pytest.raises(AssertionError, match="^stream: .* missing from a captured graph"):
        check(plain_copier(side_stream().cuda_stream), example())


def test_a_failed_capture_leaves_the_process_as_it_was():
    program = """
        import sys, torch
        sys.path.append(sys.argv[1])
        from test_check import PACKED, check, example, plain_copier
        def state():
            generator = torch.cuda.default_generators[0]
            return torch.cuda.current_stream(), generator.initial_seed(), generator.get_offset()
        given, waiting = example(), plain_copier(waits=True)
        before = state()
        print(check(waiting, given).not_run["stream"][:21])
        try:
            check(PACKED(lambda x, out: out.copy_(waiting(x)), tensors=True), given)
        except AssertionError as error:
            print(str(error)[:6], state() == before)
        torch.randn(8, device="cuda")
        print(state()[2] > before[2], "stream" in check(plain_copier(), given).ran)
        torch.cuda.empty_cache()
        reserved = torch.cuda.memory_reserved()
        torch.empty(2**28, device="cuda")
        torch.cuda.empty_cache()
        print(torch.cuda.memory_reserved() == reserved)
    """
    shown = run_python("-c", textwrap.dedent(program), Path(__file__).parent).stdout
    assert shown.splitlines() == ["it cannot be captured", "stream True", "True True", "True"]


def row_copier(wrap):
    """Its second argument has offsets of 32 bits."""

    def copied(first, second):
        out = first.new_empty(2, *first.shape)
        for target, source in zip(out, (first, second), strict=True):
            if source.stride(1) != 1:
                raise ValueError("each row must be contiguous")
            for i, row in enumerate(target):
                offset = i * source.stride(0) if source is first else wrap(i * source.stride(0))
                stream = torch.cuda.current_stream().cuda_stream
                at = source.data_ptr() + offset * source.itemsize
                checked(driver.cuMemcpyAsync(row.data_ptr(), at, row.nbytes, stream))
        return out

    return copied


def two_arrays(dtype):
    if torch.cuda.mem_get_info()[1] < 16e9:
        pytest.skip("this needs a device of 16 GB")
    return torch.randn(3, 4).to(dtype).cuda(), torch.randn(3, 4).to(dtype).cuda()


@pytest.mark.parametrize(("kind", "bits"), [(ctypes.c_int32, 31), (ctypes.c_uint32, 32)])
def test_an_overflow_in_the_second_argument(kind, bits):
    with pytest.raises(
        AssertionError, match=rf"^overflow: .* second with offsets past 2\*\*{bits}"
    ):
        check(row_copier(lambda offset: kind(offset).value), two_arrays(torch.half))


def test_overflow_says_where_there_was_no_room():
    given = two_arrays(torch.half)
    torch.cuda.empty_cache()
    taken = torch.empty(torch.cuda.mem_get_info()[0] - 11 * 2**30, dtype=torch.uint8, device="cuda")
    report = check(row_copier(int), given)
    assert "overflow" in report.ran
    assert "left out second with offsets past 2**32 along axis -2: it needs 12 GB" in str(report)
    report = check(row_copier(int), two_arrays(torch.float32))
    assert report.not_run["overflow"] == "it needs 16 GB of free memory on cuda:0"
    del taken
    torch.cuda.empty_cache()


def test_a_broken_device_is_not_taken_for_a_refusal(monkeypatch):
    def wild(x):
        if not x.is_contiguous():
            monkeypatch.setattr(torch.cuda, "synchronize", broken)
            broken()
        return x

    def broken(device=None):
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    with pytest.raises(AssertionError, match="(?s)^bounds: .* breaks the device.*restart Python"):
        check(wild, lambda N: (torch.randn(N).cuda(),))


@stand_in.needs_kernels
def test_the_planted_bugs_in_triton():
    pytest.importorskip("triton")
    verdicts = json.loads(run_python(ROOT / "tests/support/planted_in_triton.py").stdout)
    assert all("stream" in one.splitlines()[0] for one in verdicts.pop("none"))
    texts = [one for both in verdicts.values() for one in both]
    assert [one for one in texts if " passed on " in one and "GB" not in one] == []


@stand_in.needs_kernels
def test_the_triton_example():
    pytest.importorskip("triton")
    from triton_kernel import swiglu

    def reference(x, N):
        return torch.nn.functional.silu(x[..., : N // 2]) * x[..., N // 2 :]

    report = check(swiglu, (torch.randn(3, 50, 200, device="cuda"),), reference=reference)
    assert "stream" in report.ran
