"""Three C kernels in a small Llama from `transformers`, which is then used in each usual way."""

import contextlib
import copy
import ctypes
import io
import sys
import tempfile
from collections.abc import Callable, Iterator
from ctypes import c_float, c_int64, c_void_p
from unittest.mock import patch

import torch
from rmsnorm import rmsnorm
from toolchain import EXAMPLES, compile_shared
from torch import Tensor, nn
from transformers import LlamaConfig, LlamaForCausalLM
from transformers.models.llama import modeling_llama

from torchbridge import Signature, Spec
from torchbridge import StridedView as View

with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
    library = ctypes.CDLL(str(compile_shared(EXAMPLES / "llama.c", directory)))
library.gate.argtypes = [*[c_void_p] * 3, c_int64]
library.gate_backward.argtypes = [*[c_void_p] * 5, c_int64]
library.turn.argtypes = [*[c_void_p] * 4, *[c_int64] * 5, c_float]

PACKED = {"dtype": "float32", "contiguous": True, "device": "cpu"}
INPUT = Spec(shape="*N", copy=True, **PACKED)
OUTPUT = Spec(shape="*N", allocate=True, **PACKED)


@Signature(gates=INPUT, values=INPUT, out=OUTPUT).op("llama::gate")
def gate(gates: View, values: View, out: View) -> None:
    library.gate(gates, values, out, out.size)


@Signature(grad=INPUT, gates=INPUT, values=INPUT, d_gates=OUTPUT, d_values=OUTPUT).op(
    "llama::gate_backward"
)
def gate_backward(grad: View, gates: View, values: View, d_gates: View, d_values: View) -> None:
    library.gate_backward(grad, gates, values, d_gates, d_values, grad.size)


@gate.backward
def _(grad_out: Tensor, gates: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    return gate_backward(grad_out, gates, values)


@Signature(
    "D % 2 == 0 and C in (1, B)",
    x=Spec(shape=("B", "L", "H", "D"), copy=True, **PACKED),
    cos=Spec(shape=("C", "L", "D"), copy=True, **PACKED),
    sin=Spec(like="cos", copy=True, **PACKED),
    out=Spec(like="x", allocate=True, restrict=True, **PACKED),
).op("llama::turn")
def turn(x: View, cos: View, sin: View, direction: float, out: View, *, C: int) -> None:
    library.turn(x, cos, sin, out, *x.shape, C, direction)


@turn.backward
def _(
    grad_out: Tensor, cos: Tensor, sin: Tensor, direction: float, needs_cos: bool, needs_sin: bool
) -> tuple[Tensor, None, None]:
    if needs_cos or needs_sin:
        raise NotImplementedError("the tables cannot be learned; detach them")
    return turn(grad_out, cos, sin, -direction), None, None


# Autocast makes the projections bfloat16, and a declaration converts no dtype.
def norm(self: nn.Module, x: Tensor) -> Tensor:
    return rmsnorm(x.flatten(0, -2), self.weight, self.variance_epsilon).view(x.shape)


def feed_forward(self: nn.Module, x: Tensor) -> Tensor:
    return self.down_proj(gate(self.gate_proj(x).float(), self.up_proj(x).float()))


def rotary(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> list[Tensor]:
    return [turn(x.transpose(1, 2).float(), cos, sin, 1.0).transpose(1, 2) for x in (q, k)]


@contextlib.contextmanager
def our_kernels() -> Iterator[None]:
    with (
        patch.object(modeling_llama.LlamaRMSNorm, "forward", norm),
        patch.object(modeling_llama.LlamaMLP, "forward", feed_forward),
        patch.object(modeling_llama, "apply_rotary_pos_emb", rotary),
    ):
        yield


class Loss(nn.Module):
    def __init__(self, llama: LlamaForCausalLM) -> None:
        super().__init__()
        self.llama = llama

    def forward(self, tokens: Tensor) -> Tensor:
        return self.llama(tokens, labels=tokens, use_cache=False).loss


def losses_and_gradients(model: nn.Module, batches: list[Tensor]) -> list[Tensor]:
    found = []
    for tokens in batches:
        model.zero_grad()
        loss = model(tokens)
        loss.backward()
        found += [loss, *(one.grad for _, one in sorted(model.named_parameters()))]
    return found


def generating(model: Loss, batches: list[Tensor]) -> list[Tensor]:
    options = {"max_new_tokens": 12, "do_sample": False}
    return [model.llama.generate(b, attention_mask=torch.ones_like(b), **options) for b in batches]


def training(model: Loss, batches: list[Tensor]) -> list[Tensor]:
    found, optimizer = [], torch.optim.SGD(model.train().parameters(), lr=0.1)
    for tokens in batches * 2:
        found += losses_and_gradients(model, [tokens])
        optimizer.step()
    return found


def checkpointing(model: Loss, batches: list[Tensor]) -> list[Tensor]:
    model.llama.activation_checkpointing_enable()
    return training(model, batches)


def autocast(model: Loss, batches: list[Tensor]) -> list[Tensor]:
    model.forward = torch.autocast("cpu", torch.bfloat16)(model.forward)
    return losses_and_gradients(model, batches)


def compiling(model: Loss, batches: list[Tensor]) -> list[Tensor]:
    model.compile(fullgraph=True, dynamic=True)
    return losses_and_gradients(model, batches)


def exporting(model: Loss, batches: list[Tensor]) -> list[Tensor]:
    sizes, file = [[torch.export.Dim.DYNAMIC] * 2], io.BytesIO()
    torch.export.save(torch.export.export(model, (batches[0],), dynamic_shapes=sizes), file)
    file.seek(0)
    return losses_and_gradients(torch.export.load(file).module(), batches)


Use = Callable[[Loss, list[Tensor]], list[Tensor]]
# Each use, and the use of the unchanged model that it must agree with.
USES: dict[str, tuple[Use, Use]] = {
    "generate": (generating, generating),
    "train": (training, training),
    "checkpoint": (checkpointing, training),
    "autocast": (autocast, autocast),
    "compile": (compiling, losses_and_gradients),
    "export": (exporting, losses_and_gradients),
}


def new_model() -> Loss:
    config = LlamaConfig(
        vocab_size=101,
        hidden_size=32,
        intermediate_size=56,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.1,
        eos_token_id=None,
    )
    model = Loss(LlamaForCausalLM(config)).eval()
    for module in model.modules():
        if isinstance(module, modeling_llama.LlamaRMSNorm):
            nn.init.uniform_(module.weight, 0.5, 1.5)
    return model


def main(*uses: str) -> None:
    torch.manual_seed(0)
    model, batches = new_model(), [torch.randint(101, sizes) for sizes in [(3, 5), (6, 9)]]
    for name in uses or USES:
        ours, theirs = USES[name]
        expected = theirs(copy.deepcopy(model), batches)
        with our_kernels():
            found = ours(copy.deepcopy(model), batches)
        # Our activation rounds to bfloat16 once, and the model's own does so twice.
        tolerance = 1e-2 if name == "autocast" else 1e-5
        torch.testing.assert_close(found, expected, atol=tolerance, rtol=tolerance)
        print(f"{name}: the model agrees with torch")


if __name__ == "__main__":
    main(*sys.argv[1:])
