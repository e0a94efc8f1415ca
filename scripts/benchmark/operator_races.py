"""The RMSNorm as an operator, with a launch that does nothing, beside other ways to make one."""

import functools
from typing import Any

import torch
import tvm_ffi
from races import Weight, norm, norm_by_hand, rmsnorm
from timing import Bench, Race, always

CALL = "(x, scale, 1e-6)"
RACES = [
    Race("the operator; tvm-ffi in a `Library`", f"ours{CALL}", f"theirs{CALL}", (1.3, 2, 2)),
    Race("the same by `torch.ops`; the same", f"by_ops{CALL}", f"theirs{CALL}", always(1.3)),
    *(
        Race(
            f"with {kind}; the same",
            f"ours(x, {name}, 1e-6)",
            f"theirs(x, {name}, 1e-6)",
            (1.3, 2, 2),
        )
        for kind, name in [("a `Parameter`", "parameter"), ("a `Parameter` subclass", "weight")]
    ),
    Race("with `out=`; the same", "ours(x, scale, 1e-6, out=y)", "theirs_into(x, scale, 1e-6, y)"),
    Race("with a `backward`, unused; ours with none", f"trained{CALL}", f"ours{CALL}", always(0.8)),
    Race(
        "the same by `torch.ops`; tvm-ffi in a `Library`", f"trained_by_ops{CALL}", f"theirs{CALL}"
    ),
    Race(
        "`x` requires grad; tvm-ffi in an `autograd.Function`",
        "trained(leaf, scale, 1e-6)",
        "function(leaf, scale, 1e-6)",
        always(0.8),
    ),
    Race(
        "the same and the backward pass; the same",
        "grad(trained(leaf, scale, 1e-6), leaf, x)",
        "grad(function(leaf, scale, 1e-6), leaf, x)",
    ),
    Race("the operator; `custom_op`", f"ours{CALL}", f"custom{CALL}", always(2.05)),
    Race(
        "`x` requires grad; `custom_op`", "trained(leaf, scale, 1e-6)", "custom(leaf, scale, 1e-6)"
    ),
]
ON_CUDA = [
    race
    for race in RACES
    if race.label.startswith(("the operator", "the same by", "with a `b", "`x`"))
]


@functools.cache
def operators() -> dict[str, Any]:
    nop = tvm_ffi.get_global_func("testing.nop")

    def unchecked(x: torch.Tensor, weight: torch.Tensor, eps: float) -> torch.Tensor:
        out = torch.empty_like(x)
        nop(x, weight, out, eps)
        return out

    library = torch.library.Library("peers", "FRAGMENT")
    library.define("norm(Tensor x, Tensor weight, float eps) -> Tensor")
    library.define("norm_into(Tensor x, Tensor weight, float eps, Tensor(a!) out) -> ()")
    for key in "CPU", "CUDA":
        library.impl("norm", unchecked, key)
        library.impl("norm_into", lambda x, weight, eps, out: nop(x, weight, out, eps), key)

    class Norm(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: torch.Tensor, weight: torch.Tensor, eps: float) -> torch.Tensor:
            out = torch.empty_like(x)
            nop(x, weight, out, eps)
            ctx.save_for_backward(x, weight)
            return out

        @staticmethod
        def backward(ctx: Any, grad: torch.Tensor) -> tuple[Any, ...]:
            return *gradients(grad, *ctx.saved_tensors), None

    def gradients(grad_out: Any, x: Any, weight: Any) -> tuple[Any, ...]:
        return grad_out, None

    trained = rmsnorm.op("races::trained")(norm)
    trained.backward(gradients)
    custom = torch.library.custom_op("peers::custom", norm_by_hand, mutates_args=())
    custom.register_autograd(
        Norm.backward, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs[:2])
    )
    return {
        "ours": rmsnorm.op("races::norm")(norm),
        "by_ops": torch.ops.races.norm.default,
        "trained": trained,
        "trained_by_ops": torch.ops.races.trained.default,
        "library": library,
        "theirs": torch.ops.peers.norm.default,
        "theirs_into": torch.ops.peers.norm_into.default,
        "function": Norm.apply,
        "custom": custom,
        "grad": torch.autograd.grad,
    }


def race_on(bench: Bench, device: str, title: str, races: list[Race]) -> None:
    x, y, leaf = (torch.empty(4, 64, dtype=torch.bfloat16, device=device) for _ in range(3))
    scale = torch.empty(64, dtype=torch.bfloat16, device=device)
    others, bench.names = bench.names, operators() | {"x": x, "y": y, "scale": scale}
    bench.names["leaf"] = leaf.requires_grad_()
    bench.names["parameter"] = torch.nn.Parameter(scale, requires_grad=False)
    bench.names["weight"] = Weight(scale, requires_grad=False)
    bench.race(title, races)
    bench.names = others


def run(bench: Bench) -> None:
    race_on(bench, "cpu", "operators", RACES)
    if torch.cuda.is_available():
        unfloored = [race._replace(floors=(None,) * 3) for race in ON_CUDA]
        race_on(bench, "cuda", f"cuda_operators, on {torch.cuda.get_device_name()}", unfloored)
