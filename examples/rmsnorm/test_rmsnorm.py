"""Compares the installed package with torch's own RMSNorm. For a GPU, set DEVICE=cuda."""

import io
import os
from collections.abc import Callable

import pytest
import torch
from rmsnorm import rmsnorm
from torch.testing import assert_close

from torchbridge.testing import check

DEVICE = os.environ.get("DEVICE", "cpu")


def random(*shape: int) -> torch.Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(DEVICE)


def reference(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.rms_norm(x.double(), weight.shape, weight.double(), 1e-6).to(x.dtype)


class Block(torch.nn.Module):
    def __init__(self, norm: Callable[..., torch.Tensor]) -> None:
        super().__init__()
        self.norm = norm
        self.mix, self.weight = torch.nn.Parameter(random(8, 8)), torch.nn.Parameter(random(8))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.norm(x @ self.mix, self.weight).sin()


def losses(model: torch.nn.Module) -> list[float]:
    optimizer, found = torch.optim.SGD(model.parameters(), lr=0.1), []
    for rows in 3, 5, 7, 3:
        optimizer.zero_grad()
        loss = model(random(rows, 8)).square().mean()
        loss.backward()
        optimizer.step()
        found.append(loss.item())
    return found


def test_the_kernels_keep_to_their_declarations() -> None:
    def example(B: tuple[int, ...], D: int, dtype: torch.dtype) -> tuple[torch.Tensor, ...]:
        return random(*B, D).to(dtype), random(D).to(dtype)

    many_rows = example((70_000,), 8, torch.float32)
    report = check(rmsnorm, example, many_rows, reference=reference)
    assert {"bounds", "reference", "gradient", "compile"} <= set(report.ran), report
    backward = torch.ops.example.rmsnorm_backward
    check(backward, lambda B, D, dtype: (random(*B, D).to(dtype), *example(B, D, dtype), 1e-6))


def test_it_trains() -> None:
    assert losses(Block(rmsnorm)) == pytest.approx(losses(Block(reference)), rel=1e-4)


def test_it_compiles() -> None:
    compiled = torch.compile(Block(rmsnorm), fullgraph=True, dynamic=True)
    assert losses(compiled) == pytest.approx(losses(Block(reference)), rel=1e-4)


def test_it_exports() -> None:
    rows, file = {"x": {0: torch.export.Dim("rows")}}, io.BytesIO()
    program = torch.export.export(Block(rmsnorm), (random(3, 8),), dynamic_shapes=rows)
    torch.export.save(program, file)
    file.seek(0)
    assert_close(torch.export.load(file).module()(random(5, 8)), Block(reference)(random(5, 8)))


def test_a_passed_output_is_written_and_marked() -> None:
    x, weight, out = random(4, 8), random(8), random(4, 8)
    assert rmsnorm(x, weight, out=out) is out
    assert_close(out, reference(x, weight))
    assert out._version == 1


def test_bad_arguments() -> None:
    x, weight = random(2, 8), random(8)
    with pytest.raises(ValueError, match=r"x: expected dtype .* got float64"):
        rmsnorm(x.double(), weight)
    with pytest.raises(ValueError, match="weight: axis 0 is D = 8"):
        rmsnorm(x, weight[1:])
    with pytest.raises(ValueError, match="out: expected memory that does not overlap x"):
        rmsnorm(x, weight, out=x)
