"""The examples in Triton, on a device."""

import pytest
import torch
from stand_in import needs_kernels
from support import run_example

pytestmark = needs_kernels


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
