"""torchbridge.testing on a device."""

import json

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
    assert report.ran == ("layout", "bounds", "unwritten", "inputs", "reference", "stream")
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


def test_overflow_runs_only_where_the_memory_is_free(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (2**30, 2**36))
    report = check(Signature(x=Spec())(lambda x: None), example())
    assert report.not_run["overflow"] == "it needs 16 GB of free memory on cuda:0"


@stand_in.needs_kernels
def test_the_planted_bugs_in_triton():
    pytest.importorskip("triton")
    verdicts = json.loads(run_python(ROOT / "tests/support/planted_in_triton.py").stdout)
    assert "stream" in verdicts.pop("none").splitlines()[0]
    assert [
        bug for bug, text in verdicts.items() if " passed on " in text and "GB" not in text
    ] == []


@stand_in.needs_kernels
def test_the_triton_example():
    pytest.importorskip("triton")
    from triton_kernel import swiglu

    def reference(x, N):
        return torch.nn.functional.silu(x[..., : N // 2]) * x[..., N // 2 :]

    report = check(swiglu, (torch.randn(3, 50, 200, device="cuda"),), reference=reference)
    assert "stream" in report.ran
