"""Declared kernels that really run. test_device_memory.py runs examples/cuda_kernel.py."""

import pytest
import torch
from stand_in import needs_kernels
from support import run_example

pytestmark = needs_kernels


def test_a_launch_through_cuda_core_is_captured_with_its_output():
    pytest.importorskip("cuda.core")
    from cuda_kernel import rmsnorm

    x, weight = torch.randn(9, 128, device="cuda")[:, 64:], torch.randn(64, device="cuda")
    rmsnorm(x, weight, 1e-6)  # Loads the kernel, which a capture forbids.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = rmsnorm(x, weight, 1e-6)
    for _ in range(2):
        x.normal_()
        graph.replay()
        torch.testing.assert_close(out, torch.nn.functional.rms_norm(x, (64,), weight, 1e-6))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_a_launch_through_triton(dtype):
    pytest.importorskip("triton")
    from triton_kernel import swiglu

    x = torch.randn(3, 50, 200, device="cuda", dtype=dtype)
    gates, values = x.float().chunk(2, -1)
    torch.testing.assert_close(swiglu(x), (torch.nn.functional.silu(gates) * values).to(dtype))


def test_training_through_triton_and_its_autotuner():
    pytest.importorskip("triton")
    assert "agree with torch" in run_example("triton_training.py")
