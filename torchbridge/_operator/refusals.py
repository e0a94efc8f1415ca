"""Makes a backward pass raise where it reaches a call that cannot be differentiated."""

from collections.abc import Sequence
from typing import Any

import torch

from .helpers import refuse_gradient
from .nodes import Plan, each_tensor, needs_of, record
from .schemas import tensors_in


def has_gradients(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


class Refusal:
    """A Rule that raises at any gradient."""

    def __init__(self, name: str, reason: str) -> None:
        self.name, self.reason, self.plan = name, reason, Plan(finish=self._finish)

    def _finish(self, ctx: Any, values: Sequence[Any], results: Any) -> None:
        ctx.set_materialize_grads(False)

    def gradients(self, ctx: Any, incoming: Sequence[Any]) -> Sequence[Any]:
        if tensors_in(incoming):
            raise RuntimeError(self.reason)
        return [None] * len(needs_of(ctx))


class RefusalUnlessZero(Refusal):
    """Compiled code passes zeros for an unused output, and autograd does for an unused slice.

    A trace must succeed, so each gradient depends on an operator that raises only as it runs.
    """

    def _finish(self, ctx: Any, values: Sequence[Any], results: Any) -> None:
        def describe(one: Any) -> Any:
            return (one.shape, one.dtype, one.device) if isinstance(one, torch.Tensor) else None

        ctx.set_materialize_grads(False)
        ctx.sources = [each_tensor(describe, value) for value in values]

    def gradients(self, ctx: Any, incoming: Sequence[Any]) -> Sequence[Any]:
        zeros = [refuse_gradient(one, self.reason) for one in tensors_in(incoming)]
        if not zeros:
            return [None] * len(ctx.sources)
        zero = sum((one.to(zeros[0].device) for one in zeros[1:]), zeros[0])

        def like(source: Any) -> torch.Tensor:
            shape, dtype, device = source
            return zero.to(device, dtype).expand(shape)  # type: ignore[no-any-return]

        return [each_tensor(like, source) for source in ctx.sources]


def refusing(rule: Refusal, tensor: torch.Tensor, sources: Sequence[Any]) -> torch.Tensor:
    """An alias of the tensor, which autograd takes to be the rule's result for the sources."""
    return record(rule, lambda own, *_: own.detach(), tensor, *sources)  # type: ignore[no-any-return]


def refuse_tangents(name: str, tensors: Sequence[torch.Tensor]) -> None:
    """Raises if any has a tangent of forward mode, at whichever level of torch.func."""
    record(Refusal(name, ""), lambda first, *_: first.new_empty(0), *tensors)
