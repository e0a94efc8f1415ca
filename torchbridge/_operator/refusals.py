"""Makes differentiation raise where it reaches a call that has no derivative."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch

from .helpers import refuse_gradient
from .nodes import Node, Run
from .overloads import tensors_in


def has_gradients(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def has_tangent(tensors: Iterable[torch.Tensor]) -> bool:
    unpack = torch.autograd.forward_ad.unpack_dual  # Torch has only one level.
    return any(has_gradients(one) and unpack(one, level=0).tangent is not None for one in tensors)


class Refusal(Node):
    """Raises at any gradient but zero, which compiled code passes for an output that is not used.

    A trace must succeed, so each of its gradients depends on an operator that raises as it runs.
    """

    def __init__(self, name: str, reason: str, has_lists: bool = True) -> None:
        super().__init__(name, has_lists)
        self.reason = reason

    def forward(self, ctx: Any, run: Run, *values: Any) -> Any:
        ctx.kept = _described(values, ctx.needs_input_grad[1:])
        return run(*values)

    def backward(self, ctx: Any, *incoming: Any) -> Sequence[Any]:
        def zeros_for_inputs(first: torch.Tensor, *others: torch.Tensor) -> tuple[Any, ...]:
            zero = sum((self._zero(one).to(first.device) for one in others), self._zero(first))
            return None, *_expanded(zero, ctx.kept)

        arrived = [one for one in tensors_in(incoming) if has_gradients(one)]
        if not torch.is_grad_enabled():
            return zeros_for_inputs(*arrived)
        # These zeros are right, but their derivative by what has arrived is just as unknown.
        return tuple(self.apply_anywhere(zeros_for_inputs, *arrived, is_transformed=True))

    def _zero(self, gradient: torch.Tensor) -> Any:
        try:
            return refuse_gradient(gradient, self.reason)
        except NotImplementedError as error:  # A subclass such as DTensor may lack that operator.
            raise RuntimeError(self.reason) from error


def _described(values: Sequence[Any], needs: Sequence[Any]) -> list[Any]:
    """What the gradient of each value must be like, or None where none is needed."""
    found: list[Any] = [None] * len(needs)
    for k, is_needed in enumerate(needs):
        if is_needed is True:
            found[k] = values[k].shape, values[k].dtype, values[k].device
        elif is_needed:
            found[k] = _described(values[k], is_needed)
    return found


def _expanded(zero: torch.Tensor, described: Any) -> Any:
    if isinstance(described, tuple):
        shape, dtype, device = described
        return zero.to(device, dtype).expand(shape)
    return described and [_expanded(zero, one) for one in described]
