"""Picks the sizes for an example that is a function. They are the same in every run."""

import itertools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

Sizes = dict[str, Any]
LARGEST, LARGEST_LAST = 4097, 65537  # The second is for an array's last axis.
MOST_COMBINATIONS = 16
_POWERS = 2, 4, 8, 16, 32, 64, 128, 256
# Each size, and the way to go from it to the nearest that fits.
_EDGES = [(power + step, step) for power in _POWERS for step in (-1, 0, 1)] + [(1025, 1), (4097, 1)]
_LAST_EDGES = [(512, 0), (513, 1), (1024, 0), (4096, 0), (16385, 1), (32768, 0), (65537, 1)]
TUPLES = (3,), (), (1,), (2, 3), (1, 5), (2, 1, 3), (17,), (33,), (257,), (1025,), (4097,), (0,)


def is_size(value: Any) -> bool:
    return all(map(is_size, value)) if type(value) is tuple else type(value) is int and value >= 0


def is_empty(value: Any) -> bool:
    return 0 in value if isinstance(value, tuple) else type(value) is int and value == 0


class Picker:
    """`values` has the values of each parameter, or None for a size that is ours to choose.

    The `options` among them, such as a dtype, are no sizes. The caller has `listed` the values of
    some, so those must work. `fits` takes any of the parameters.
    """

    def __init__(
        self,
        values: dict[str, Sequence[Any] | None],
        options: Sequence[str],
        listed: set[str],
        fits: Callable[[Sizes], bool],
        numbers: set[int],
    ) -> None:
        self.values, self.options, self.listed, self.fits = values, options, listed, fits
        self._numbers = sorted(one for one in numbers if one <= LARGEST_LAST)
        self._random = random.Random(0)

    def _small(self, name: str, place: int) -> list[Any]:
        """Sizes that differ from one dimension to the next come first."""
        given = self.values[name]
        if given is not None and name in self.options:
            return list(given)
        if given is not None:  # An axis needs a few elements for its stride to matter.
            return sorted(given, key=lambda one: (_count(one) < 3, abs(_count(one) - 3)))
        first = [3, 5, 7, 6, 4][place % 5]
        larger = sorted({*self._numbers, *_POWERS, 512, 1024})
        return list(dict.fromkeys([*range(first, 17), 2, *larger, 1]))

    def _completions(self, sizes: Sizes, tries: Iterator[int]) -> Iterator[Sizes]:
        rest = [name for name in self.values if name not in sizes]
        if not rest:
            yield {name: sizes[name] for name in self.values}
            return
        for value in self._small(rest[0], list(self.values).index(rest[0])):
            if next(tries, None) is not None and self.fits(more := sizes | {rest[0]: value}):
                yield from self._completions(more, tries)

    def starts(self) -> Iterator[Sizes]:
        """Small sizes that fit the conditions. The example or the function may still refuse."""
        yield from itertools.islice(self._completions({}, iter(range(20_000))), 20)
        free = [name for name, given in self.values.items() if given is None]
        for power in _POWERS[1:] if len(free) <= 3 else _POWERS[1:4]:
            alike = self._completions(dict.fromkeys(free, power), iter(range(99)))
            yield from filter(self.fits, itertools.islice(alike, 1))
        draws = (
            {n: self._random.choice(self._small(n, 0)) for n in self.values} for _ in range(300)
        )
        small = (one for one in draws if math.prod(one[name] for name in free) <= 2**20)
        yield from itertools.islice(filter(self.fits, small), 20)

    def _changed(self, start: Sizes, name: str, value: Any) -> Sizes | None:
        """Other parameters change only if they must, and then stay small."""
        if self.fits(sizes := start | {name: value}):
            return sizes
        for other in start if self.fits({name: value}) else ():
            kept = {n: v for n, v in sizes.items() if n != other}
            if other != name and (found := next(self._completions(kept, iter(range(50))), None)):
                return found
        return None

    def variants(self, start: Sizes) -> Iterator[Sizes]:
        """Each has another value for one option."""
        for name in self.options:
            others = [one for one in self.values[name] or () if one != start[name]]
            yield from filter(None, (self._changed(start, name, one) for one in others))

    def combinations(self, start: Sizes) -> Iterator[Sizes]:
        """Of the options other than the dtype."""
        names = [name for name in self.options if name != "dtype"]
        every = itertools.product(*(self.values[name] or () for name in names))
        sizes = (start | dict(zip(names, values, strict=True)) for values in every)
        yield from itertools.islice(filter(self.fits, sizes), MOST_COMBINATIONS)

    def _edges(self, name: str, is_last: bool) -> list[tuple[int, int]]:
        top = LARGEST_LAST if is_last else LARGEST
        edges = _EDGES + (_LAST_EDGES if is_last else [])
        edges += [(number, 0) for number in self._numbers if number <= top]
        if not any(self.fits({name: one}) for one in self._near(top, 1)):
            # The declared limit, which is at a number of the conditions or at a power of two.
            tops = [one for one in (*self._numbers, *(2**k for k in range(17))) if one <= top]
            below = [n for one in tops for n in (one, *self._near(one - 1, -1))]
            edges.append((max((n for n in below if self.fits({name: n})), default=1), 0))
        return sorted(set(edges))

    def _near(self, size: int, way: int) -> list[int]:
        power = size - way
        steps = [1, 2, 3, 4, 8, 16, 32, 64, 128, *self._numbers] if way else [0]
        near = [power + way * step for step in steps]
        near += [(power // number + (way > 0)) * number for number in self._numbers if way]
        return [one for one in dict.fromkeys(near) if 0 < one <= 2 * size + 256]

    def along(self, start: Sizes, name: str, is_last: bool) -> list[Iterator[Sizes]]:
        """Changes one size, from small to large. Each step has the sizes to try until one runs."""
        if (given := self.values[name]) is None:
            steps = [self._near(*edge) for edge in self._edges(name, is_last)]
        else:
            steps = [[one] for one in sorted(given, key=_count) if not is_empty(one)]
        return [filter(None, (self._changed(start, name, one) for one in near)) for near in steps]

    def mixes(self, start: Sizes) -> Iterator[Sizes]:
        """Changes all the sizes at once."""
        free = [name for name, given in self.values.items() if given is None]
        limit = min(max(9, 2 ** (15 // max(len(free), 1)) + 1), 257)
        yield from filter(self.fits, (start | dict.fromkeys(free, one) for one in (1, 8)))
        for _ in range(6):
            sizes = start
            for name in [one for one in start if one not in self.options]:
                near = filter(None, (next(step, None) for step in self.along(sizes, name, False)))
                small = [one for one in near if _count(one[name]) <= limit]
                sizes = self._random.choice(small or [sizes])
            yield sizes

    def empties(self, start: Sizes) -> Iterator[Sizes]:
        for name, given in self.values.items():
            for value in filter(is_empty, () if name in self.options else given or [0]):
                yield from filter(self.fits, [start | {name: value}])

    def smaller(self, sizes: Sizes, name: str) -> Iterator[Sizes]:
        """From the smallest up. None is empty, since a kernel that overruns could crash there."""
        values: Sequence[Any] | None = self.values[name]
        if values is None:
            near = filter(None, (next(step, None) for step in self.along(sizes, name, True)))
            values = list({*range(1, 18), *(one[name] for one in near)})
        for value in () if name in self.options else sorted(values, key=_count):
            if 0 < _count(value) < _count(sizes[name]) and self.fits(less := sizes | {name: value}):
                yield less


def _count(size: Any) -> Any:
    return math.prod(size) if isinstance(size, tuple) else size
