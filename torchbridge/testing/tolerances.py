"""Whether two results agree."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from .. import view
from .buffers import bits_of, first_index

_CHUNK = 2**17  # So that a large result is never in float64 all at once.
# As in torch.testing: rtol and atol.
_DEFAULTS = {
    torch.float16: (1e-3, 1e-5),
    torch.bfloat16: (1.6e-2, 1e-5),
    torch.float32: (1.3e-6, 1e-5),
    torch.float64: (1e-7, 1e-7),
}
_Pairs = Sequence[tuple[torch.Tensor, torch.Tensor]]


def is_inexact(dtype: torch.dtype) -> bool:
    """Whether torch can compute with it, and rounds as it does."""
    return (dtype.is_floating_point and "float4" not in str(dtype)) or dtype.is_complex


def is_ordinary(dtype: torch.dtype) -> bool:
    """The same without float8, which is only stored."""
    return is_inexact(dtype) and dtype.itemsize > 1


def wide(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def _chunks(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    return map(wide, tensor.reshape(-1).split(_CHUNK))


def _both(found: torch.Tensor, expected: torch.Tensor) -> Iterator[tuple[Any, Any]]:
    return zip(_chunks(found), _chunks(expected), strict=True)


def _largest(chunks: Iterator[torch.Tensor]) -> float:
    return max((float(one.abs().nan_to_num(0).max()) for one in chunks if len(one)), default=0.0)


def _typical_size(chunks: Iterator[torch.Tensor]) -> float:
    """The mean of the finite magnitudes. A mask such as -1e9 does not count."""
    total = count = 0.0
    for chunk in chunks:
        sizes = chunk.abs().numpy()
        sizes = sizes[sizes < 1e25]
        sample = np.sort(sizes[:: len(sizes) // 1009 + 1])
        sizes = sizes[sizes < 1000 * max(sample[len(sample) // 10], 1)] if len(sample) else sizes
        total, count = total + float(sizes.sum()), count + len(sizes)
    return total / count if count else 0.0


def number_at(tensor: torch.Tensor, index: tuple[int, ...]) -> Any:
    if is_inexact(tensor.dtype):
        return f"{wide(tensor[index]).item():.7g}"
    return view(tensor).numpy()[index]


def element(label: str, index: tuple[int, ...]) -> str:
    return f"{label}[{', '.join(map(str, index))}]" if index else label


@dataclasses.dataclass(frozen=True)
class Tolerance:
    """For the results of one example. As it is made, it compares two runs of the same code.

    A sum in another order differs by the rounding of its terms, however small the sum itself is. So
    the default also allows for the typical size of the result, and for the length of a sum.
    """

    rtol: float | None
    atol: float | None
    inputs: Sequence[torch.Tensor]
    steps: int = 0  # For two ways to compute a result: how often each may have been rounded.
    noise: float = 0.0  # How far off the expected one is known to be.

    def for_results(self) -> "Tolerance":
        return dataclasses.replace(self, steps=1)

    def for_gradients(self, saved: _Pairs) -> "Tolerance":
        """`saved` has each result that the backward pass reads, after its incoming gradient."""
        noise = 0.0
        for incoming, result in saved:
            largest = min(_largest(a * b for a, b in _both(incoming, result)), 4)
            noise = max(noise, 2 * torch.finfo(result.dtype).eps * largest)
        return dataclasses.replace(self, steps=4, noise=noise)

    def at_scale_of(self, results: Sequence[torch.Tensor]) -> "Tolerance":
        scale = max(_typical_size(_chunks(one)) for one in results)
        return dataclasses.replace(self, noise=max(8 * self.rounding_unit, 1e-4) * scale)

    @functools.cached_property
    def _inexact(self) -> list[torch.Tensor]:
        return [one for one in self.inputs if is_inexact(one.dtype) and one.numel()]

    @property
    def rounding_unit(self) -> float:
        """Of the narrowest input that is computed with as it is."""
        return max((torch.finfo(t.dtype).eps for t in self._inexact if t.itemsize > 1), default=0)

    def _limits(self, dtype: torch.dtype, expected: torch.Tensor) -> tuple[float, float]:
        others = [one.dtype for one in self._inexact if one.itemsize > 1]
        dtype = max([dtype, *others], key=lambda one: torch.finfo(one).eps)
        eps = torch.finfo(dtype).eps
        rtol, atol = _DEFAULTS.get(dtype.to_real(), (eps, 0.0))
        sum_size = size = _typical_size(_chunks(expected))
        # A norm of one element has a gradient in which all cancels.
        is_one_column = any(one.shape[-1:] == (1,) for one in self._inexact[:1])
        if self.steps > 1 and _largest(_chunks(expected)) < (1e-3 if is_one_column else 1e-9):
            atol += min(math.sqrt(eps), 1e-3)
        terms = 1
        for one in self._inexact:
            terms = max(terms, one.numel() // max(expected.numel(), 1), *one.shape)
        if expected.numel() < 32 and self._inexact:  # Too few to show what cancelled in them.
            size_of_inputs = _typical_size(_chunks(max(self._inexact, key=torch.Tensor.numel)))
            size = max(size, size_of_inputs if terms > 1 else 0)
            sum_size = max(size, size_of_inputs * math.sqrt(terms))
        # Sums of narrower types are taken to be made in float32.
        drift = 4 * math.sqrt(terms) * min(eps, torch.finfo(torch.float32).eps)
        rounding = 2 * self.steps * eps
        if not self.steps:  # Another layout may take other code, and a wrong one shows far more.
            rounding = max(8 * eps, min(math.sqrt(eps), 1e-4))
        if dtype.itemsize == 1:
            rounding = 0
        return (
            max(rtol, rounding) + drift if self.rtol is None else self.rtol,
            atol + rounding * size + drift * sum_size + self.noise
            if self.atol is None
            else self.atol,
        )

    def _first_difference(self, found: torch.Tensor, expected: torch.Tensor) -> Any:
        if found.dtype == expected.dtype:
            index = first_index(bits_of(found) != bits_of(expected))
            is_exact = not is_inexact(found.dtype) and not (self.steps and (self.rtol or self.atol))
            if index is None or is_exact:
                return index
        rtol, atol = self.rtol or 0, self.atol or 0
        if is_inexact(found.dtype):
            rtol, atol = self._limits(found.dtype, expected)
        for k, (ours, theirs) in enumerate(_both(found, expected)):
            common = torch.promote_types(ours.dtype, theirs.dtype)
            close = torch.isclose(ours.to(common), theirs.to(common), rtol, atol, equal_nan=True)
            if wrong := first_index(~close):
                return tuple(map(int, np.unravel_index(k * _CHUNK + wrong[0], found.shape)))
        return None

    def _factor(self, found: torch.Tensor, expected: torch.Tensor) -> float | None:
        """Where a gradient in a half type is a little too large or too small throughout.

        Each element then passes, but rounding would not move them all in one direction.
        """
        unit = max(self.rounding_unit, torch.finfo(found.dtype).eps if self.steps > 1 else 0)
        if self.steps <= 1 or unit < 1e-4 or (self.rtol, self.atol) != (None, None):
            return None
        sums = torch.zeros(4, dtype=torch.float64, device="cpu")
        for ours, theirs in _both(found, expected):
            error, size = ours - theirs, theirs.abs()
            terms = (theirs.conj() * error).real, error.abs() ** 2, size**2, size**4
            sums += torch.stack(terms).nan_to_num(0, 0, 0).sum(1)
        along, errors, squares, fourths = sums.tolist()
        is_spread = squares**2 > 2.5 * fourths and squares > 1e-6 * found.numel()
        if is_spread and abs(along) > 3 * unit * squares and along**2 > 0.9 * errors * squares:
            return float(1 + along / squares)
        return None

    def difference(self, label: str, found: torch.Tensor, expected: torch.Tensor) -> str | None:
        """In words, of two CPU tensors."""
        if found.shape != expected.shape:
            return f"{label} has shape {tuple(found.shape)}, not {tuple(expected.shape)}"
        if (index := self._first_difference(found, expected)) is not None:
            ours, theirs = number_at(found, index), number_at(expected, index)
            return f"{element(label, index)} is {ours}, not {theirs}"
        factor = self._factor(found, expected)
        return None if factor is None else f"{label} is {factor:.3g} times what it should be"

    def difference_from_either(
        self, label: str, found: torch.Tensor, rough: torch.Tensor, exact: torch.Tensor | None
    ) -> str | None:
        """A result may be a few times as far from the `exact` one as the `rough` one is."""
        if exact is not None and exact.shape == rough.shape:
            limit = 1000 * max(_typical_size(_chunks(exact)), 1)  # A mask's rounding is no excuse.
            noise = 8 * _typical_size((a - b)[b.abs() < limit] for a, b in _both(rough, exact))
            if not dataclasses.replace(self, noise=self.noise + noise).difference(
                label, found, exact
            ):
                return None
        return self.difference(label, found, rough)

    def would_pass_zeros(self, dtype: torch.dtype, expected: torch.Tensor) -> bool:
        """Though that is not what is expected. A few elements can be small by chance."""
        if expected.numel() <= 32 or not is_inexact(dtype):
            return False
        return 0 < _largest(_chunks(expected)) <= self._limits(dtype, expected)[1]

    def atol_that_passes(self, pairs: _Pairs) -> float | None:
        """For each result and the one that is expected. None if rounding could not explain them."""
        largest = 0.0
        for found, expected in pairs:
            if found.shape != expected.shape:
                return None
            for ours, theirs in _both(found, expected):
                is_same = (ours == theirs) | (ours.isnan() & theirs.isnan())
                errors = (ours - theirs).abs().nan_to_num(math.inf, math.inf)[~is_same]
                largest = max(largest, float(errors.max()) if len(errors) else 0)
        # At worst, each term of a sum loses a unit of the whole, or of a square.
        squares = [_largest(_chunks(one)) ** 2 for one in self._inexact]
        scale = max([1, *squares, *(_largest(_chunks(expected)) for _, expected in pairs)])
        terms = max([1, *(size for one in self._inexact for size in one.shape)])
        if 0 < largest < max(self.rounding_unit * terms, 1e-3) * min(scale, 1e30):
            return float(f"{1.1 * largest:.2g}")
        return None
