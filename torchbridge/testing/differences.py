"""Finite differences of the sum of a function's results, each times its incoming gradient."""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np
import torch

from .cases import INCOMING, Case, Tensors, random_like
from .tolerances import wide

# The first suits a kernel that works in float64, and the last one that rounds to float32 inside.
_STEPS = 1e-6, 1e-4, 1e-3
Evaluate = Callable[[Case], Tensors]  # Gives a function's results.


class FiniteDifferences:
    def __init__(self, case: Case, labels: list[str], evaluate: Evaluate) -> None:
        self._case, self._evaluate = case.training([]), evaluate
        self._incoming = {label: wide(case.values[INCOMING + label]) for label in labels}
        self.results = evaluate(self._case)

    def _change(self, label: str, step: torch.Tensor) -> float:
        """NaN if the function refuses those values, or gives another number of rows."""
        try:
            moved = self._evaluate(self._case.with_values({label: self._case.values[label] + step}))
        except Exception:
            return math.nan
        total = 0.0
        for name, weights in self._incoming.items():
            if moved[name].shape != weights.shape:
                return math.nan
            old = wide(self.results[name])
            changes = (wide(moved[name]) - old).where(old.isfinite(), 0)  # A mask has no slope.
            total += float((changes * weights.conj()).real.sum())
        return total

    def _slope_if_wrong(
        self, label: str, gradient: torch.Tensor, direction: torch.Tensor
    ) -> float | None:
        """None also where the function has a kink or a jump, since it then has no one slope."""
        terms = (gradient.where(direction != 0, 0).conj() * direction).real
        claimed, size, slopes = float(terms.sum()), float(terms.norm()), []
        scale = float(self._case.values[label].abs().nan_to_num(0, 0, 0).median()) or 1.0
        for step in (one * min(scale, 1.0) for one in _STEPS):
            ahead, behind = (self._change(label, h * direction) / h for h in (step, -step))
            slope = (ahead + behind) / 2
            if (
                abs(slope - claimed)
                <= self._rtol * (size + abs(slope)) + abs(ahead - behind) + 1e-7
            ):
                return None
            slopes.append(slope)
        # Two steps must agree, or this is noise. A gradient that is not finite is always wrong.
        for first, second in pairwise(slopes):
            error = abs(first - claimed) if math.isfinite(claimed) else 1 + abs(first)
            if abs(first - second) < 0.1 * error:
                return first
        return None

    def first_wrong(
        self, label: str, gradient: torch.Tensor
    ) -> tuple[tuple[int, ...], float] | None:
        """An element whose gradient is wrong, and its slope. It halves a random direction."""
        self._rtol, gradient = max(1e-4, 4 * torch.finfo(gradient.dtype).eps), wide(gradient)
        whole = random_like(gradient, f"direction of {label}", self._case.options.randomness.seed)
        whole = (whole + whole.sgn()).reshape(-1)  # No element is left out.
        if not all(wide(self.results[name]).isfinite().all() for name in self._incoming):
            whole = whole.where(gradient.reshape(-1).isfinite(), 0)  # Nor need a gradient be.

        def slope_of(start: int, stop: int) -> float | None:
            direction = torch.zeros_like(whole)
            direction[start:stop] = whole[start:stop] if stop - start > 1 else whole[start] != 0
            return self._slope_if_wrong(label, gradient, direction.view(gradient.shape))

        start, stop = 0, len(whole)
        if not stop or (slope := slope_of(start, stop)) is None:
            return None
        while stop - start > 1:
            middle = (start + stop) // 2
            if (slope := slope_of(start, middle)) is not None:
                stop = middle
            elif (slope := slope_of(middle, stop)) is not None:
                start = middle
            else:
                return None
        return tuple(map(int, np.unravel_index(start, gradient.shape))), slope
