"""The time and memory that torchbridge.testing.check takes. Each row has a process of its own."""

import importlib
import importlib.util
import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import torch

from torchbridge.testing import check


def reference(x: torch.Tensor, weight: torch.Tensor, eps: float) -> torch.Tensor:
    return torch.nn.functional.rms_norm(x, weight.shape, weight, eps)


def example(T: int, D: int) -> tuple[object, ...]:
    return torch.randn(T, D), torch.randn(D), 1e-6


def in_triton(B: tuple[int, ...], D: int, dtype: torch.dtype) -> tuple[object, ...]:
    return torch.randn(*B, D).to(dtype), torch.randn(D).to(dtype), 1e-6


# The function, the sizes of its example or a function of them, and the targets.
ROWS: dict[str, tuple[str, Any, str]] = {
    "one example of 8 by 64": ("rmsnorm.rmsnorm", (8, 64), "1 s"),
    "a sweep": ("rmsnorm.rmsnorm", example, "5 s"),
    "a sweep of torch's `rms_norm`, with no declaration": ("", example, "5 s"),
    "a sweep in Triton's interpreter, with two dtypes": (
        "triton_training.norm",
        in_triton,
        "120 s",
    ),
    "one example of 1 MB": ("rmsnorm.rmsnorm", (256, 1024), ""),
    "one example of 10 MB": ("rmsnorm.rmsnorm", (2560, 1024), "200 MB"),
    "one example of 100 MB": ("rmsnorm.rmsnorm", (25600, 1024), "ten times 10 MB's"),
}


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(label: str) -> None:
    sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "examples"))
    name, sizes, target = ROWS[label]
    module, _, attribute = name.partition(".")
    function = getattr(importlib.import_module(module), attribute) if name else reference
    right = (lambda *args: (reference(*args), None)) if sizes is in_triton else reference
    check(torch.square, torch.randn(2, dtype=torch.bfloat16))  # For what is loaded on first use.
    given = sizes if callable(sizes) else example(*sizes)
    before, start = peak_megabytes(), time.perf_counter()
    report = check(function, given, reference=right, skip="compile")
    seconds, growth = time.perf_counter() - start, peak_megabytes() - before
    print(f"| {label} | {report.examples} | {seconds:.2f} | {growth:.0f} | {target} |", flush=True)


def run() -> None:
    print("\n| `check`, apart from `compile` | examples | seconds | growth of peak MB | target |")
    print("|---|--|--|--|--|", flush=True)
    for label, (name, *_) in ROWS.items():
        if "triton" not in name or importlib.util.find_spec("triton"):
            variables = os.environ | {"TRITON_INTERPRET": "1"}
            subprocess.run([sys.executable, __file__, label], check=True, env=variables)


if __name__ == "__main__":
    measure(sys.argv[1])
