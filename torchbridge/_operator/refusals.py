"""Makes a backward pass raise where it reaches a call that cannot be differentiated."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._warn import warn
from .dispatch import is_compiling
from .steps import Step

# The nodes that torch's views leave in autograd's graph.
_VIEW = re.compile(
    r"(Alias|AsStrided|Diagonal|Expand|Permute|ReshapeAlias|Select|Slice|Split|SplitWithSizes"
    r"|Squeeze|T|Transpose|Unbind|Unfold|Unsqueeze|View|ViewAsComplex|ViewAsReal)Backward\d*"
)


def _unless_zero(gradient: Any, reason: str) -> Any:
    from .helpers import refuse_gradient

    return refuse_gradient(gradient, reason)


def has_gradients(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


class Refusal:
    """The rule of a call with tensors alone. With `has_token`, the last result is for _Written."""

    def __init__(self, name: str, reason: str, has_token: bool = False) -> None:
        self.name, self.reason, self.has_token = name, reason, has_token
        self.is_traced = is_compiling()

    def save(self, ctx: Any, values: tuple[Any, ...], results: tuple[Any, ...]) -> None:
        ctx.set_materialize_grads(False)
        ctx.sources = [(one.shape, one.dtype, one.device) for one in values]

    def gradients(self, ctx: Any, incoming: tuple[Any, ...]) -> Sequence[Any]:
        *direct, token = incoming if self.has_token else (*incoming, None)
        direct = [one for one in direct if one is not None]
        if direct and not self.is_traced:
            raise RuntimeError(self.reason)
        # A trace must succeed, so there each gradient depends on a step that raises as it runs.
        zeros = [_unless_zero(one, self.reason) for one in direct] + [token] * (token is not None)
        if not zeros:
            return [None] * len(ctx.sources)
        zero = sum((one.to(zeros[0].device) for one in zeros[1:]), zeros[0])
        return [zero.to(device, dtype).expand(shape) for shape, dtype, device in ctx.sources]


class _Written(torch.autograd.Function):
    """Gives a tensor a new history, which leads by the token to all that the call has read."""

    generate_vmap_rule = True

    @staticmethod
    def forward(tensor: torch.Tensor, token: torch.Tensor, reason: str) -> torch.Tensor:
        return tensor

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        tensor, token, ctx.reason = inputs
        ctx.device = token.device
        ctx.mark_dirty(tensor)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[Any, ...]:
        return gradient, _unless_zero(gradient, ctx.reason).to(ctx.device), None


def _origin(tensor: torch.Tensor) -> tuple[Any, int]:
    """The node and its output that the tensor is, or is a view of."""
    node, output = tensor.grad_fn, tensor.output_nr
    while node is not None and _VIEW.fullmatch(node.name()):
        node, output = node.next_functions[0]
    return node, output


def refuse_at(node: Any, output: int, reason: str) -> None:
    def hook(incoming: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(
            one + _unless_zero(one, reason).to(one.dtype)
            if i == output and one is not None
            else one
            for i, one in enumerate(incoming)
        )

    node.register_prehook(hook)


def _refuse_write(tensor: torch.Tensor, origin: tuple[Any, int], token: Any, reason: str) -> bool:
    """False where autograd allows no new history, and there is no old one to hook."""
    node, output = origin
    is_of_a_leaf = tensor.requires_grad and (node is None or hasattr(node, "variable"))
    if is_of_a_leaf or tensor.is_inference():
        return False
    try:
        if is_compiling():  # That heeds no mark_dirty on an input of the graph.
            tensor.copy_(_Written.apply(tensor.detach().clone(), token, reason))
        else:
            _Written.apply(tensor, token, reason)
    except RuntimeError:  # As for one of several chunks.
        if node is None:
            return False
        refuse_at(node, output, reason)
    return True


def call_refusing(
    name: str,
    reason: str,
    run: Callable[..., Sequence[Any]],
    read: list[torch.Tensor],
    written: list[torch.Tensor],
) -> Sequence[Any]:
    """`run` takes the tensors that are read and then the written ones, and returns new ones."""
    changed = [one for one in written if has_gradients(one)]
    origins = list(map(_origin, changed))  # After the write, torch may refuse to say.
    if not changed:
        return Step(Refusal(name, reason), run).apply(read + written)

    def with_token(*tensors: torch.Tensor) -> Sequence[Any]:
        return *run(*tensors), tensors[-1].new_empty((), dtype=torch.float32)

    *results, token = Step(Refusal(name, reason, has_token=True), with_token).apply(read + written)
    told = [_refuse_write(*pair, token, reason) for pair in zip(changed, origins, strict=True)]
    if not all(told) and any(one.requires_grad for one in read):
        warn(
            f"{name} has written to a leaf, an inference tensor or one of several chunks, where"
            " autograd cannot record that the values now depend on others that require grad; call"
            " it under torch.no_grad(), or write to a plain tensor"
        )
    return results
