"""Compares the installed package with torch's own RMSNorm."""

import ml_dtypes
import numpy as np
import pytest
import torch
from rmsnorm import has_cuda, rmsnorm
from torch.testing import assert_close

EPS = 1e-6
DEVICES = ["cpu", "cuda"] if has_cuda and torch.cuda.is_available() else ["cpu"]
NUMPY_TYPES = {torch.float32: "f4", torch.float16: "f2", torch.bfloat16: ml_dtypes.bfloat16}
each_dtype = pytest.mark.parametrize("dtype", NUMPY_TYPES, ids=str)
each_device = pytest.mark.parametrize("device", DEVICES)


def random(*shape: int) -> torch.Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def expected(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.rms_norm(x.float(), weight.shape, weight.float(), EPS).to(x.dtype)


@each_device
@each_dtype
@pytest.mark.parametrize(("rows", "width"), [(5, 1000), (1, 8), (0, 8)])
def test_tensors(rows: int, width: int, dtype: torch.dtype, device: str) -> None:
    x = random(rows, 2 * width).to(device, dtype)[:, :width]
    weight = random(width).to(device, dtype)
    assert_close(rmsnorm(x, weight, EPS), expected(x, weight))


@each_dtype
def test_numpy_arrays(dtype: torch.dtype) -> None:
    tensors = random(4, 64).to(dtype), random(64).to(dtype)
    x, weight = (tensor.float().numpy().astype(NUMPY_TYPES[dtype]) for tensor in tensors)
    assert_close(rmsnorm(x, weight), expected(*tensors))
    out = np.zeros_like(x)
    assert rmsnorm(x, weight, out=out) is out
    assert_close(torch.from_numpy(out.astype("f4")).to(dtype), expected(*tensors))


@each_device
def test_a_strided_output_is_written_and_marked(device: str) -> None:
    x, weight = random(4, 8).to(device), random(8).to(device)
    out = torch.zeros(8, 4, device=device).T
    assert rmsnorm(x, weight, out=out) is out
    assert_close(out, expected(x, weight))
    assert out._version == 1


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("eps", [0, 3])
def test_every_half_is_read_and_rounded_exactly(eps: float, dtype: torch.dtype) -> None:
    """A row of ones is scaled by 1 or by a half, which makes ties among the smallest values."""
    weight = torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype)
    found = rmsnorm(torch.ones(1, 2**16, dtype=dtype), weight, eps)[0]
    exact = (weight.float() / (1 + eps) ** 0.5).to(dtype)
    assert_close(found, exact, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("x", "weight", "message"),
    [
        (random(2, 8).double(), random(8), "x: expected dtype .* got float64"),
        (random(2, 8), random(8).half(), r"weight: expected dtype float32 \(from x\)"),
        (random(2, 8), random(16), "weight: axis 0 is D = 8"),
        (random(2, 12), random(12), "D % 8 == 0 does not hold"),
        (random(8, 8).T, random(8), "x: the stride of axis 1 is 1"),
    ],
)
def test_bad_arguments(x: torch.Tensor, weight: torch.Tensor, message: str) -> None:
    with pytest.raises(ValueError, match=message):
        rmsnorm(x, weight)


def test_the_output_cannot_be_the_input() -> None:
    x = random(2, 8)
    with pytest.raises(ValueError, match="out: expected memory that does not overlap x"):
        rmsnorm(x, random(8), out=x)
