"""The time and memory that torchbridge.testing.check takes for the RMSNorm example."""

import resource
import sys
import time
from pathlib import Path

import torch

from torchbridge.testing import check


def reference(x: torch.Tensor, weight: torch.Tensor, eps: float) -> torch.Tensor:
    return torch.nn.functional.rms_norm(x, weight.shape, weight, eps)


def example(T: int, D: int) -> tuple[object, ...]:
    return torch.randn(T, D), torch.randn(D), 1e-6


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def run() -> None:
    sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "examples"))
    from rmsnorm import rmsnorm

    print(
        "\n| `check`, apart from `compile` | seconds | growth of the peak memory, MB |\n|---|--|--|"
    )
    examples = {
        "one example of 8 by 64": example(8, 64),
        "a function of sizes": example,
        "one example of 1 MB": example(256, 1024),
        "one example of 10 MB": example(2560, 1024),
    }
    before = peak_megabytes()
    for label, one in examples.items():
        start = time.perf_counter()
        check(rmsnorm, one, reference=reference, skip="compile")
        print(f"| {label} | {time.perf_counter() - start:.2f} | {peak_megabytes() - before:.0f} |")
