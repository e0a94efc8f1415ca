"""The gradient that a backward function should give: the reference's, or finite differences."""

import contextlib
import math
import zlib
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch

from .cases import Case, Tensors, on_host
from .references import call_reference, copies_on_device, in_float64

# The first suits a kernel that works in float64, and the last one that rounds to float32 inside.
_STEPS = 1e-6, 1e-4, 1e-3


def random_like(tensor: torch.Tensor, label: str, seed: int) -> torch.Tensor:
    """The same numbers for every dtype, on the CPU."""
    generator = torch.Generator().manual_seed(seed ^ zlib.crc32(label.encode()))
    parts = torch.randn(1 + tensor.is_complex(), *tensor.shape, generator=generator, device="cpu")
    parts = parts.bfloat16().float()
    return (torch.complex(*parts) if tensor.is_complex() else parts[0]).to(tensor.dtype)


def of_reference(
    case: Case, values: Tensors, trained: Sequence[str], incoming: Tensors, labels: list[str]
) -> Tensors | None:
    """None if autograd cannot differentiate the reference."""
    inputs = copies_on_device(case, values)
    leaves = [inputs[label].requires_grad_() for label in trained]
    inputs |= {k: inputs[k].clone() for k in trained if case.arrays[k].argument.spec.writes}
    with contextlib.suppress(ValueError, RuntimeError):
        results = call_reference(case, inputs, labels)
        if not all(isinstance(results.get(label), torch.Tensor) for label in incoming):
            return None
        used = [label for label in incoming if results[label].requires_grad]
        outputs = [results[label] for label in used]
        seeds = [incoming[label].to(results[label]) for label in used]
        found = torch.autograd.grad(outputs, leaves, seeds, materialize_grads=True)
        return dict(zip(trained, map(on_host, found), strict=True))
    return None


def widened(case: Case) -> Case | None:
    """The same call in float64, as far as the declaration allows."""
    wide, arguments = in_float64(case.values), case.kernel.rules.arguments
    for label, values in wide.items():
        argument = case.arrays[label].argument
        for one in argument, *(arguments[i] for i in argument.dtype_like if i >= 0):
            if one.dtypes and all(values.dtype != dtype.torch for dtype in one.dtypes):
                wide[label] = case.values[label]
    try:
        return case.with_values(wide)
    except ValueError:
        return None


class FiniteDifferences:
    """Of the sum of the results, each times its incoming gradient."""

    def __init__(self, case: Case, incoming: Tensors) -> None:
        self._case, self._incoming, self._buffers = case, incoming, case.place({})
        self._results = self._results_at({})

    def _results_at(self, changed: Tensors) -> Tensors:
        assert self._buffers is not None
        values, self._case.values = self._case.values, self._case.values | changed
        try:
            return self._case.run(self._buffers).results
        finally:
            self._case.values = values

    def change(self, label: str, step: torch.Tensor) -> float:
        """NaN if that changes the number of rows."""
        moved, total = (
            self._results_at(
                {label: (self._case.values[label] + step).to(self._case.values[label].dtype)}
            ),
            0.0,
        )
        for name, weights in self._incoming.items():
            if moved[name].shape != weights.shape:
                return float("nan")
            wide = in_float64({"new": moved[name], "old": self._results[name], "weights": weights})
            # An infinite result, such as a mask, has no slope.
            changes = (wide["new"] - wide["old"]).where(wide["old"].isfinite(), 0)
            total += float((changes * wide["weights"].conj()).real.sum())
        return total

    def _slope_if_wrong(
        self, label: str, gradient: torch.Tensor, direction: torch.Tensor
    ) -> float | None:
        """None also where the function has a kink or a jump, since it then has no one slope."""
        terms = (gradient.conj() * direction).real
        claimed, slopes = float(terms.sum()), []
        scale = float(self._case.values[label].abs().nan_to_num(0, 0, 0).median()) or 1.0
        for step in (one * min(scale, 1.0) for one in _STEPS):
            ahead, behind = (
                self.change(label, way * step * direction) / (way * step) for way in (1, -1)
            )
            slope, size = (ahead + behind) / 2, float(terms.norm())
            if abs(slope - claimed) <= 1e-4 * (size + abs(slope)) + abs(ahead - behind) + 1e-7:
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
        if not gradient.numel():
            return None
        whole = random_like(gradient, f"direction of {label}", self._case.options.randomness.seed)
        whole = (whole + whole.sgn()).reshape(-1)  # No element is left out.

        def slope_of(start: int, stop: int) -> float | None:
            direction = torch.zeros_like(whole)
            direction[start:stop] = whole[start:stop] if stop - start > 1 else 1
            finite = gradient.where(direction.view(gradient.shape) != 0, 0)
            return self._slope_if_wrong(label, finite, direction.view(gradient.shape))

        start, stop = 0, len(whole)
        if (slope := slope_of(start, stop)) is None:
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
