"""Whether two results agree."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from .. import _native
from .buffers import bits_of, first_index

_CHUNK = 2**18  # So that a large result is never in float64 all at once.
# As in torch.testing: rtol and atol.
_DEFAULTS = {
    torch.float16: (1e-3, 1e-5),
    torch.bfloat16: (1.6e-2, 1e-5),
    torch.float32: (1.3e-6, 1e-5),
    torch.float64: (1e-7, 1e-7),
}


def is_inexact(dtype: torch.dtype) -> bool:
    """Whether torch can compute with it, and rounds as it does."""
    return (dtype.is_floating_point and "float4" not in str(dtype)) or dtype.is_complex


def _wide(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def _chunks(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    return map(_wide, tensor.reshape(-1).split(_CHUNK))


def _largest(chunk: torch.Tensor) -> float:
    return float(chunk.abs().nan_to_num(0).max()) if len(chunk) else 0.0


def typical_size(chunks: Iterator[torch.Tensor]) -> float:
    """The mean of the finite magnitudes. A mask such as -1e9 does not count."""
    total = count = 0.0
    for chunk in chunks:
        sizes = chunk.abs().numpy()
        sizes = sizes[sizes < 1e25]
        sample = sizes[:: len(sizes) // 1009 + 1]
        sizes = sizes[sizes < 1000 * max(np.quantile(sample, 0.1), 1)] if len(sample) else sizes
        total, count = total + float(sizes.sum()), count + len(sizes)
    return total / count if count else 0.0


def number_at(tensor: torch.Tensor, index: tuple[int, ...]) -> Any:
    if is_inexact(tensor.dtype):
        return f"{_wide(tensor[index]).item():.7g}"
    return _native.view(tensor).numpy()[index]


def element(label: str, index: tuple[int, ...]) -> str:
    return f"{label}[{', '.join(map(str, index))}]" if index else label


class Tolerance:
    """For the results of one example.

    A sum in another order differs by the rounding of its terms, however small the sum itself is. So
    the default also allows for the typical size of the result, and for the length of a sum.
    """

    def __init__(
        self, rtol: float | None, atol: float | None, inputs: Sequence[torch.Tensor]
    ) -> None:
        self._rtol, self._atol = rtol, atol
        self._inputs = [one for one in inputs if is_inexact(one.dtype) and one.numel()]

    @functools.cached_property
    def _size_of_inputs(self) -> float:
        return typical_size(_chunks(max(self._inputs, key=torch.Tensor.numel)))

    def _limits(
        self, dtype: torch.dtype, expected: torch.Tensor, steps: int
    ) -> tuple[float, float]:
        eps = torch.finfo(dtype).eps
        rtol, atol = _DEFAULTS.get(dtype.to_real(), (eps, 0.0))
        size, terms = typical_size(_chunks(expected)), 1
        for one in self._inputs:
            terms = max(terms, one.numel() // max(expected.numel(), 1), *one.shape)
        sum_size = size
        if expected.numel() < 32 and self._inputs:  # Too few to show what cancelled in them.
            size = max(size, self._size_of_inputs if terms > 1 else 0)
            sum_size = max(size, self._size_of_inputs * math.sqrt(terms))
        # Sums of narrower types are taken to be made in float32.
        drift = 4 * math.sqrt(terms) * min(eps, torch.finfo(torch.float32).eps)
        rounding = 2 * steps * eps if dtype.itemsize > 1 else 0
        return (
            max(rtol, rounding) + drift if self._rtol is None else self._rtol,
            atol + rounding * size + drift * sum_size if self._atol is None else self._atol,
        )

    def _narrowest(self, dtype: torch.dtype, steps: int) -> torch.dtype:
        others = [one.dtype for one in self._inputs if steps and one.dtype.itemsize > 1]
        return max([dtype, *others], key=lambda one: torch.finfo(one).eps)

    def first_difference(
        self,
        found: torch.Tensor,
        expected: torch.Tensor,
        steps: int = 0,
        noise: float = 0.0,
    ) -> tuple[int, ...] | None:
        """Of two CPU tensors of one shape.

        With `steps`, they were computed in different ways. Each may then have been rounded so many
        times to the narrowest type in the call, and `expected` is known to be off by `noise`.
        """
        if found.dtype == expected.dtype:
            index = first_index(np.asarray(bits_of(found) != bits_of(expected)))
            is_exact = not is_inexact(found.dtype) and not (steps and (self._rtol or self._atol))
            if index is None or is_exact:
                return index
        if not is_inexact(found.dtype):
            close = torch.isclose(_wide(found), _wide(expected), self._rtol or 0, self._atol or 0)
            return first_index(np.asarray(~close.numpy()))
        rtol, atol = self._limits(self._narrowest(found.dtype, steps), expected, steps or 1)
        if self._atol is None:
            atol += noise
        for k, (ours, theirs) in enumerate(zip(_chunks(found), _chunks(expected), strict=True)):
            common = torch.promote_types(ours.dtype, theirs.dtype)
            close = torch.isclose(ours.to(common), theirs.to(common), rtol, atol, equal_nan=True)
            if wrong := first_index(~close.numpy()):
                return tuple(map(int, np.unravel_index(k * _CHUNK + wrong[0], found.shape)))
        return None

    def difference(
        self,
        label: str,
        found: torch.Tensor,
        expected: torch.Tensor,
        steps: int = 0,
        noise: float = 0.0,
    ) -> str | None:
        """In words."""
        if found.shape != expected.shape:
            return f"{label} has shape {tuple(found.shape)}, not {tuple(expected.shape)}"
        if (index := self.first_difference(found, expected, steps, noise)) is None:
            return None
        ours, theirs = number_at(found, index), number_at(expected, index)
        return f"{element(label, index)} is {ours}, not {theirs}"

    def difference_from_either(
        self,
        label: str,
        found: torch.Tensor,
        rough: torch.Tensor,
        exact: torch.Tensor | None,
        steps: int,
        noise: float = 0.0,
    ) -> str | None:
        """A result may be a few times as far from the `exact` one as the `rough` one is."""
        if exact is None or exact.shape != rough.shape:
            return self.difference(label, found, rough, steps, noise)
        limit = 1000 * max(typical_size(_chunks(exact)), 1)  # The rounding of a mask is no excuse.
        pairs = zip(_chunks(rough), _chunks(exact), strict=True)
        errors = ((a - b)[b.abs() < limit] for a, b in pairs)
        if self.difference(label, found, exact, steps, noise + 8 * typical_size(errors)) is None:
            return None
        return self.difference(label, found, rough, steps, noise)

    def would_pass_zeros(self, dtype: torch.dtype, expected: torch.Tensor, steps: int) -> bool:
        """Though that is not what is expected."""
        if not is_inexact(dtype) or not (
            largest := max(map(_largest, _chunks(expected)), default=0)
        ):
            return False
        return largest <= self._limits(self._narrowest(dtype, steps), expected, steps)[1]
