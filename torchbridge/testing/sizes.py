"""Picks the sizes for an example that is a function. The real checker says which of them fit."""

import itertools
import random
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from .. import _native
from .._signature.rules import Parameter, Rules
from .kernels import Kernel

Sizes = dict[str, Any]
_POWERS = 2, 4, 8, 16, 32, 64, 128, 256
# Each size, and the way to go from it to the nearest that fits.
_EDGES = [(power + step, step) for power in _POWERS for step in (-1, 0, 1)]
_EDGES += [(512, 0), (513, 1), (1024, 0), (1025, 1), (4097, 1)]
_TUPLES = (3,), (), (1,), (2, 3), (1, 5), (2, 1, 3), (17,), (33,), (257,)
_ANY_DTYPE = torch.float32, torch.float16, torch.bfloat16, torch.float64


def dtypes_of_first_array(rules: Rules) -> list[torch.dtype]:
    """And those that a declared parameter named `dtype` may have."""
    own = [
        ~i for i, one in enumerate(rules.dimensions) if (one.name, one.type) == ("dtype", "dtype")
    ]
    users = [one for one in rules.arguments if set(own) & set(one.dtype_like)]
    choices = [d.torch for one in users for d in one.dtypes if d.torch is not None]
    argument = next((one for one in rules.arguments if not one.spec.allocate), rules.arguments[0])
    for _ in rules.arguments:
        models = [rules.arguments[i] for i in argument.dtype_like if i >= 0]
        argument = models[-1] if models and not argument.dtypes else argument
    allowed = [one.torch for one in argument.dtypes if one.torch is not None]
    return choices + (allowed or list(_ANY_DTYPE))


def _conditions_alone(rules: Rules, names: Sequence[str]) -> _native.SignatureBase:
    """Takes some of the dimensions as optional scalars, and skips the rules on the others."""
    places = {d.name: i for i, d in enumerate(rules.dimensions) if d.name in names}
    dimensions = tuple(d._replace(optional=True, scope=0) for d in rules.dimensions)
    conditions = tuple(
        one._replace(scope=0)
        for one in rules.conditions
        if set(one.names) <= set(places.values())
        and not any(node.kind.startswith("has ") for node in one.root.walk())
    )
    parameters = tuple(
        Parameter(name, "scalar", places.get(name)) for name in names if name in places
    )
    return _native.SignatureBase(Rules(parameters, (), dimensions, conditions))


class Picker:
    def __init__(self, kernels: Sequence[Kernel], kinds: dict[str, str], seed: int) -> None:
        """`kinds` has "int", "bool", "tuple" or "dtype" for each name."""
        self._kinds, self._random = kinds, random.Random(seed)
        names = [name for name in kinds if kinds[name] != "dtype"]
        self._judges = [
            (_conditions_alone(one.rules, names), {d.name for d in one.rules.dimensions})
            for one in kernels
        ]
        self.dtypes = list(
            dict.fromkeys(d for k in kernels for d in dtypes_of_first_array(k.rules))
        )
        nodes = (node for k in kernels for one in k.rules.conditions for node in one.root.walk())
        # The numbers in the conditions, since a size may have to be one or a multiple of one.
        self._numbers = sorted(
            {n.value for n in nodes if n.kind == "number" and 1 < n.value <= 8192}
        )

    def fits(self, sizes: Sizes) -> bool:
        for judge, known in self._judges:
            try:
                judge.bind(
                    **{n: v for n, v in sizes.items() if n in known and self._kinds[n] != "dtype"}
                )
            except ValueError:
                continue
            return True
        return False

    def _small(self, name: str, place: int) -> list[Any]:
        """Sizes that differ from one dimension to the next come first."""
        if self._kinds[name] != "int":
            return self._others(name)
        first = [3, 5, 7, 6, 4][place % 5]
        return list(
            dict.fromkeys([*range(first, 17), 2, *sorted({*self._numbers, *_POWERS, 512, 1024}), 1])
        )

    def _others(self, name: str) -> list[Any]:
        return list(
            {"bool": (False, True), "tuple": _TUPLES, "dtype": self.dtypes}[self._kinds[name]]
        )

    def _completions(self, sizes: Sizes, tries: Iterator[int]) -> Iterator[Sizes]:
        rest = [name for name in self._kinds if name not in sizes]
        if not rest:
            yield {name: sizes[name] for name in self._kinds}
            return
        for value in self._small(rest[0], list(self._kinds).index(rest[0])):
            if next(tries, None) is not None and self.fits(more := sizes | {rest[0]: value}):
                yield from self._completions(more, tries)

    def starts(self) -> Iterator[Sizes]:
        """Small sizes that fit the conditions. The example itself may still not fit."""
        yield from itertools.islice(self._completions({}, iter(range(20_000))), 20)
        for _ in range(300):
            sizes = {name: self._random.choice(self._small(name, 0)) for name in self._kinds}
            numbers = [value for value in sizes.values() if type(value) is int]
            if self.fits(sizes) and torch.Size(numbers).numel() <= 2**20:
                yield sizes

    def _with(self, start: Sizes, name: str, value: Any) -> Sizes | None:
        """Other dimensions change only if they must, and then stay small."""
        if self.fits(sizes := start | {name: value}):
            return sizes
        for other in start if self.fits({name: value}) else ():
            kept = {n: v for n, v in sizes.items() if n != other}
            if other != name and (found := next(self._completions(kept, iter(range(50))), None)):
                return found
        return None

    def along(self, start: Sizes, name: str) -> Iterator[Sizes]:
        """Changes one dimension, from small to large. Nothing here is empty."""
        if self._kinds[name] != "int":
            yield from filter(None, (self._with(start, name, one) for one in self._others(name)))
            return
        found = {}
        for size, way in [*_EDGES, *((number, 0) for number in self._numbers)]:
            power = size - way
            steps = [1, 2, 3, 4, 8, 16, 32, 64, 128, *self._numbers] if way else [0]
            near = [power + way * step for step in steps if step < power or way >= 0]
            near += [(power // number + (way > 0)) * number for number in self._numbers if way]
            if sizes := next(
                filter(None, (self._with(start, name, n) for n in near if n > 0)), None
            ):
                found[sizes[name]] = sizes
        yield from (found[size] for size in sorted(found))

    def mixes(self, start: Sizes) -> Iterator[Sizes]:
        """Changes all of them at once."""
        numbers = [name for name in start if self._kinds[name] == "int"]
        if self.fits(ones := start | dict.fromkeys(numbers, 1)):
            yield ones
        limit = max(9, 2 ** (15 // max(len(numbers), 1)) + 1)
        for _ in range(6):
            sizes = start
            for name in start:
                near = [
                    one
                    for one in self.along(sizes, name)
                    if self._kinds[name] != "int" or one[name] <= min(limit, 257)
                ]
                sizes = self._random.choice(near or [sizes])
            yield sizes

    def empties(self, start: Sizes) -> Iterator[Sizes]:
        for name, kind in self._kinds.items():
            if kind in ("int", "tuple") and self.fits(
                sizes := start | {name: 0 if kind == "int" else (0,)}
            ):
                yield sizes

    def smaller(self, sizes: Sizes, name: str) -> Iterator[Sizes]:
        """From the smallest up. None is empty, since a kernel that overruns could crash there."""
        if self._kinds[name] == "int":
            values = sorted({*range(1, 18), *(one[name] for one in self.along(sizes, name))})
            yield from filter(
                self.fits, (sizes | {name: one} for one in values if one < sizes[name])
            )
        elif self._kinds[name] == "tuple":
            shorter = [
                one
                for one in ((), (1,), (2,), (3,))
                if (len(one), one) < (len(sizes[name]), sizes[name])
            ]
            yield from filter(self.fits, (sizes | {name: one} for one in shorter))
