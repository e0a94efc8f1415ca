"""The RMSNorm as an operator, with a launch that does nothing, beside other ways to make one."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import tvm_ffi
from races import Weight, norm, norm_by_hand, rmsnorm
from timing import Bench, Race, always
from torch import Tensor

from torchbridge import Signature, Spec

CALL = "(x, scale, 1e-6)"
TRAINING = "(leaf, scale, 1e-6)"
ON_DEVICE, AUTOCAST = 'device("cpu")', 'autocast("cpu")'
RACES = [
    Race(
        "a Python operator; tvm-ffi in a `Library`",
        f"ours{CALL}",
        f"theirs{CALL}",
        (1.1, 1.55, 1.55),
    ),
    Race("the same by `torch.ops`; the same", f"by_ops{CALL}", f"theirs{CALL}", (0.67, 0.88, 0.88)),
    *(
        Race(f"with {kind}; the same", f"ours(x, {name}, 1e-6)", f"theirs(x, {name}, 1e-6)")
        for kind, name in [("a `Parameter`", "parameter"), ("a `Parameter` subclass", "weight")]
    ),
    Race("with `out=`; the same", "ours(x, scale, 1e-6, out=y)", "theirs_into(x, scale, 1e-6, y)"),
    Race("with a `backward`, unused; ours with none", f"trained{CALL}", f"ours{CALL}", always(0.9)),
    Race(
        "the same under autocast; the same", f"trained{CALL}", f"ours{CALL}", always(0.9), AUTOCAST
    ),
    Race(
        "with a `backward`, by `torch.ops`; tvm-ffi in a `Library`",
        f"trained_by_ops{CALL}",
        f"theirs{CALL}",
        (0.67, 0.88, 0.88),
    ),
    Race(
        "`x` requires grad; tvm-ffi in an `autograd.Function`",
        f"trained{TRAINING}",
        f"function{TRAINING}",
        (0.7, 0.75, 0.75),
    ),
    Race(
        "the same with no `backward`; the same",
        f"ours{TRAINING}",
        f"function{TRAINING}",
        always(0.5),
    ),
    Race(
        "a forward and a backward pass; the same",
        f"grad(trained{TRAINING}, leaf, x)",
        f"grad(function{TRAINING}, leaf, x)",
    ),
    Race(
        "both passes of a chain of ten; an unchecked `autograd.Function`",
        "train_chain(layer, leaf, scale, x)",
        "train_chain(unchecked_layer, leaf, scale, x)",
        (0.62, 0.75, 0.75),
    ),
    Race("a Python operator; `custom_op`", f"ours{CALL}", f"custom{CALL}", always(2.05)),
    Race("`x` requires grad; `custom_op`", f"trained{TRAINING}", f"custom{TRAINING}"),
    Race(
        "under `torch.device`; `custom_op`", f"ours{CALL}", f"custom{CALL}", always(1.3), ON_DEVICE
    ),
    Race(
        "the same in training; the same",
        f"trained{TRAINING}",
        f"custom{TRAINING}",
        always(1.1),
        ON_DEVICE,
    ),
    Race(
        "the same with no `backward`; `custom_op`",
        f"ours{TRAINING}",
        f"custom{TRAINING}",
        always(1.0),
        ON_DEVICE,
    ),
    Race("with an autocast rule, unused; ours with none", f"with_rule{CALL}", f"ours{CALL}"),
    Race("a write in place; `custom_op`", "scale_(y)", "custom_scale_(y)"),
    Race("a write by `torch.ops`; the same", "scale_by_ops(y)", "custom_scale_(y)"),
    Race(
        "a write with its gradient; an `autograd.Function`",
        "scale_(leaf.clone())",
        "dirty(leaf.clone())",
        always(0.4),
    ),
    Race(
        "the same for two slices; aliases and `copy_` by hand",
        "on_slices(scale_both_, leaf)",
        "on_slices(both_by_hand, leaf)",
    ),
    Race("on `meta` tensors; `custom_op`", "ours(*meta, 1e-6)", "custom(*meta, 1e-6)"),
]
ON_CUDA = [
    race for race in RACES if race.label.startswith(("a Python", "the same by", "with a `b", "`x`"))
]


def chains(nop: Callable[..., None]) -> dict[str, Any]:
    """A layer whose backward pass launches a kernel too."""
    rows = Spec("bfloat16", ("T", "D"), contiguous=True)
    weight, like = Spec(like="x", shape="D"), Spec(like="x", contiguous=True, allocate=True)

    @Signature(x=rows, weight=weight, out=like).op("races::layer", tensors=True)
    def layer(x: Tensor, weight: Tensor, out: Tensor) -> None:
        nop(x, weight, out)

    @Signature(grad=Spec(like="x", contiguous=True, copy=True), x=rows, weight=weight, out=like).op(
        "races::layer_backward", tensors=True
    )
    def layer_backward(grad: Tensor, x: Tensor, weight: Tensor, out: Tensor) -> None:
        nop(grad, x, weight, out)

    layer.backward(lambda grad_out, x, weight: (layer_backward(grad_out, x, weight), None))

    class Layer(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
            out = torch.empty_like(x)
            nop(x, weight, out)
            ctx.save_for_backward(x, weight)
            return out

        @staticmethod
        def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
            x, weight = ctx.saved_tensors
            out = torch.empty_like(x)
            nop(grad.contiguous(), x, weight, out)
            return out, None

    def train_chain(step: Any, leaf: Tensor, weight: Tensor, seed: Tensor) -> object:
        x = leaf
        for _ in range(10):
            x = step(x, weight)
        return torch.autograd.grad(x, leaf, seed)

    return {"layer": layer, "unchecked_layer": Layer.apply, "train_chain": train_chain}


def writes() -> dict[str, Any]:
    def nothing(x: Tensor) -> None: ...

    class Dirty(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Tensor) -> Tensor:
            ctx.mark_dirty(x)
            return x

    class Aliases(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, q: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
            return q.detach(), k.detach()

    def both_by_hand(q: Tensor, k: Tensor) -> None:
        new_q, new_k = Aliases.apply(q, k)
        q.copy_(new_q)
        k.copy_(new_k)

    def on_slices(write: Any, leaf: Tensor) -> None:
        buffer = leaf.clone()
        write(buffer[:2], buffer[2:])

    written = Spec(writes=True)
    scale_ = Signature(x=written).op("races::scale_")(nothing)
    scale_.backward(lambda grad_x: grad_x)
    scale_both_ = Signature(q=written, k=written).op("races::scale_both_")(lambda q, k: None)
    scale_both_.backward(lambda grad_q, grad_k: (grad_q, grad_k))
    return {
        "scale_": scale_,
        "scale_by_ops": torch.ops.races.scale_.default,
        "custom_scale_": torch.library.custom_op("peers::scale_", nothing, mutates_args=["x"]),
        "dirty": Dirty.apply,
        "scale_both_": scale_both_,
        "both_by_hand": both_by_hand,
        "on_slices": on_slices,
    }


@functools.cache
def operators() -> dict[str, Any]:
    nop = tvm_ffi.get_global_func("testing.nop")

    def unchecked(x: Tensor, weight: Tensor, eps: float) -> Tensor:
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
        def forward(ctx: Any, x: Tensor, weight: Tensor, eps: float) -> Tensor:
            out = torch.empty_like(x)
            nop(x, weight, out, eps)
            ctx.save_for_backward(x, weight)
            return out

        @staticmethod
        def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
            return *gradients(grad, *ctx.saved_tensors), None

    def gradients(grad_out: Any, x: Any, weight: Any) -> tuple[Any, ...]:
        return grad_out, None

    trained = rmsnorm.op("races::trained")(norm)
    trained.backward(gradients)
    custom = torch.library.custom_op("peers::custom", norm_by_hand, mutates_args=())
    custom.register_autograd(
        Norm.backward, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs[:2])
    )
    custom.register_fake(lambda x, weight, eps: torch.empty_like(x))
    with_rule = rmsnorm.op("races::with_rule")(norm)
    torch.library.register_autocast("races::with_rule", "cpu", torch.bfloat16)
    return {
        **chains(nop),
        **writes(),
        "with_rule": with_rule,
        "device": torch.device,
        "autocast": torch.autocast,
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
    bench.names["meta"] = x.to("meta"), scale.to("meta")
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
