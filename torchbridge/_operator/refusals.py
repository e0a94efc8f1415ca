"""Makes a backward pass raise where it reaches a call that cannot be differentiated."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .helpers import refuse_gradient
from .nodes import Plan, record
from .schemas import tensors_in


def has_gradients(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _each_tensor(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, list):
        return [_each_tensor(function, item) for item in value]
    return None if value is None else function(value)


class Refusal:
    """A Rule that raises at any gradient."""

    def __init__(self, name: str, reason: str) -> None:
        self.name, self.reason, self.plan = name, reason, Plan(finish=self._finish)

    def _finish(self, ctx: Any, values: Sequence[Any], results: Any) -> None:
        ctx.set_materialize_grads(False)

    def gradients(self, ctx: Any, incoming: Sequence[Any]) -> Sequence[Any]:
        if tensors_in(incoming):
            raise RuntimeError(self.reason)
        return [None] * len(getattr(ctx, "input_lengths", ctx.needs_input_grad))


class RefusalUnlessZero(Refusal):
    """Compiled code passes zeros for an unused output, and autograd does for an unused slice.

    A trace must succeed, so each gradient depends on an operator that raises only as it runs.
    """

    def _finish(self, ctx: Any, values: Sequence[Any], results: Any) -> None:
        def describe(one: Any) -> Any:
            return (one.shape, one.dtype, one.device) if isinstance(one, torch.Tensor) else None

        ctx.set_materialize_grads(False)
        ctx.sources = [_each_tensor(describe, value) for value in values]

    def gradients(self, ctx: Any, incoming: Sequence[Any]) -> Sequence[Any]:
        zeros = [refuse_gradient(one, self.reason) for one in tensors_in(incoming)]
        if not zeros:
            return [None] * len(ctx.sources)
        zero = sum((one.to(zeros[0].device) for one in zeros[1:]), zeros[0])

        def like(source: Any) -> torch.Tensor:
            shape, dtype, device = source
            return zero.to(device, dtype).expand(shape)  # type: ignore[no-any-return]

        return [_each_tensor(like, source) for source in ctx.sources]


def refusing(rule: Refusal, tensor: torch.Tensor, sources: Sequence[Any]) -> torch.Tensor:
    """An alias of the tensor, which autograd takes to be the rule's result for the sources."""
    return record(rule, lambda own, *_: own.detach(), tensor, *sources)  # type: ignore[no-any-return]


def refuse_write(
    rule: RefusalUnlessZero, name: str, tensor: torch.Tensor, read: Sequence[torch.Tensor]
) -> None:
    """Tells autograd, before the write, that the tensor's new values come from the rule.

    That takes a write of torch's own, which moves no data since its source is an alias. So where
    torch could not record a write in place, this raises, and the tensor is left as it was.
    """
    alias = refusing(rule, tensor, read)
    try:
        tensor.copy_(alias)
    except RuntimeError as error:
        raise RuntimeError(
            f"{rule.name} cannot write {name} while autograd records; call it under"
            f" torch.no_grad(), or write to a clone(). Torch says: {error}"
        ) from None


def refuse_tangents(name: str, tensors: Sequence[torch.Tensor]) -> None:
    """Raises if any has a tangent of forward mode, at whichever level of torch.func."""
    record(Refusal(name, ""), lambda first, *_: first.new_empty(0), *tensors)
