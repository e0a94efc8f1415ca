"""The start of a compiled training step of examples/llama.py, with the compile caches warm.

Its peer is the same model with a custom_op for each kernel. Each start is a process of its own.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "examples"))


def twin(name: str, schema: str, function: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    operator = torch.library.custom_op(f"twins::{name}", function, mutates_args=(), schema=schema)
    operator.register_fake(fake)
    return operator


def use_twins(llama: Any) -> None:
    def like(x: torch.Tensor, *_: object) -> torch.Tensor:
        return x.new_empty(x.shape)

    def save(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
        ctx.save_for_backward(*(one for one in inputs if isinstance(one, torch.Tensor)))
        ctx.number = inputs[-1] if isinstance(inputs[-1], float) else None

    three = "(Tensor a, Tensor b, Tensor c"
    norm = twin("norm", "(Tensor x, Tensor weight, float eps) -> Tensor", llama.rmsnorm, like)
    gate = twin("gate", "(Tensor gates, Tensor values) -> Tensor", llama.gate, like)
    turn = twin("turn", f"{three}, float direction) -> Tensor", llama.turn, like)
    gate_backward = twin(
        "gate_backward",
        f"{three}) -> (Tensor, Tensor)",
        llama.gate_backward,
        lambda x, *_: (like(x), like(x)),
    )
    norm_gradients = sys.modules["rmsnorm"].gradients
    norm.register_autograd(
        lambda ctx, grad: (*norm_gradients(grad, *ctx.saved_tensors, ctx.number), None),
        setup_context=save,
    )
    gate.register_autograd(
        lambda ctx, grad: gate_backward(grad, *ctx.saved_tensors), setup_context=save
    )
    turn.register_autograd(
        lambda ctx, grad: (turn(grad, *ctx.saved_tensors[1:], -ctx.number), None, None, None),
        setup_context=save,
    )
    llama.rmsnorm, llama.gate, llama.turn = norm, gate, turn


def first_step(side: str) -> float:
    import llama

    if side == "custom_op":
        use_twins(llama)
    torch.manual_seed(0)
    model, tokens = llama.new_model(), torch.randint(101, (3, 5))
    with llama.our_kernels():
        start = time.perf_counter()
        llama.compiling(model, [tokens])
        return time.perf_counter() - start


def run(rounds: int = 7) -> None:
    import transformers  # noqa: F401  Without it, the benchmark skips this.

    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"TORCHINDUCTOR_CACHE_DIR": cache}

        def both() -> list[float]:
            commands = [[sys.executable, __file__, side] for side in ("ours", "custom_op")]
            return [float(subprocess.check_output(one, env=env)) for one in commands]

        both()
        times = [both() for _ in range(rounds)]
    ours, peer = map(median, zip(*times, strict=True))
    ratio = median(one / other for one, other in times)
    print(f"\nLlama's warm start: {ours:.2f} s; with custom_op {peer:.2f} s.", end=" ")
    print(f"{ratio:.2f} times as long; at most 1.1 {'met' if ratio <= 1.1 else 'MISSED'}.")


if __name__ == "__main__":
    print(first_step(sys.argv[1]))
