"""Takes an example that is a function through many sizes.

Small sizes get every check. Then each size grows by itself, with a few calls at each step.
"""

import math
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from .allocations import Blanks
from .cases import Case, Options, Traits
from .examples import Arrays, check_quickly, check_thoroughly
from .report import CHECKS, BrokenDevice, Failure, Progress, Refused, Unfit, error_text, in_words
from .sizes import TUPLES, Picker, Sizes
from .subjects import Subject

_MOST_BYTES = 2**26  # A size that is ours to choose stops short of an array as large as this.
_VECTORS = 128  # A last axis of this length takes any path for whole vectors.


def _is_last_axis(before: Arrays, after: Arrays) -> bool:
    """By the arrays at two of its sizes. A vector with an item for each row does not count."""
    places = set()
    for label in [one for one in before if one in after and not one.startswith("the tensor")]:
        old, new = before[label].shape, after[label].shape
        if old[:-1] != new[:-1]:
            places.add("rows")
        if old[-1:] != new[-1:]:
            places.add("columns" if len(old) > 1 else "vector")
    return "columns" in places or places == {"vector"}


def _predicted_bytes(reached: dict[int, Arrays], size: int) -> float:
    """Of the largest array at that size, if it grows by the same power as it has."""
    sizes = sorted(reached)[-4:]
    if len(sizes) < 2:
        return 0
    ends = sizes[0], sizes[-1]
    less, more = (max([1, *(one.nbytes for one in reached[end].values())]) for end in ends)
    return float(more * (size / ends[1]) ** (math.log(more / less) / math.log(ends[1] / ends[0])))


class Sweep:
    def __init__(
        self, subject: Subject, options: Options, make: Callable[..., Any], picker: Picker
    ) -> None:
        self._subject, self._options, self._make, self._picker = subject, options, make, picker
        self._traits = Traits()  # From the start of the sizes that are growing.
        self._passed: dict[str, Arrays] = {}  # By the sizes in words.
        self._first: Sizes = {}
        self._began = time.monotonic()

    def _show(self, text: str) -> None:
        """One line on a terminal, once the run has taken a while."""
        if sys.stderr and sys.stderr.isatty() and time.monotonic() > self._began + 1:
            print(f"\r\x1b[K{text[:79]}", end="", file=sys.stderr, flush=True)

    def _check(
        self,
        sizes: Sizes,
        progress: Progress,
        turn: int | None,
        traits: Traits,
        compiles: bool = False,
    ) -> Arrays:
        """With no turn, the check is thorough, and fills in the traits."""
        self._show(f"checking {self._subject.name} with {in_words(sizes)}")
        self._options.randomness.reset()
        try:
            with Blanks():
                example = self._make(**sizes)
        except Exception as error:
            text = f"the function that makes the example raises {error_text(error)}"
            raise Unfit(text) from error
        case = Case(self._subject, self._options, example, traits)
        if turn is None:
            return check_thoroughly(case, progress, compiles)
        return check_quickly(case, progress, turn)

    def _shrink(self, failure: Failure, sizes: Sizes, turn: int | None) -> NoReturn:
        name = self._subject.name
        found = failure.as_error(name, "The sizes", sizes)
        if isinstance(failure, BrokenDevice) or failure.check == "compile":
            raise found from failure.__cause__
        self._show("")
        print(f"{found}\ncheck() now looks for smaller sizes.", file=sys.stderr, flush=True)
        # A backward pass has its other checks only as a part of these two.
        alone = Progress(set(CHECKS) - {failure.check, "gradient", "layout"})
        for dimension in sizes:
            for smaller in self._picker.smaller(sizes, dimension):
                try:
                    if in_words(smaller) not in self._passed:
                        self._check(
                            smaller, alone, turn, Traits() if turn is None else self._traits
                        )
                except BrokenDevice as broken:
                    raise found from broken
                except Failure as other:
                    if other.check == failure.check:
                        failure, sizes = other, smaller
                        break
                except ValueError:
                    continue
        heading = "The smallest sizes found that show it"
        raise failure.as_error(name, heading, sizes) from failure.__cause__

    def _is_listed(self, sizes: Sizes) -> bool:
        """Whether they differ from sizes that have run only in one value, of the caller's."""
        changed = [name for name, value in self._first.items() if sizes[name] != value]
        return len(changed) == 1 and changed[0] in self._picker.listed

    def _try(self, sizes: Sizes, is_thorough: bool, is_start: bool = False) -> Arrays:
        """Raises Unfit if the example or the function refuses them."""
        if (key := in_words(sizes)) not in self._passed:
            turn = None if is_thorough else self._progress.examples
            traits = Traits() if is_thorough else self._traits
            try:
                self._passed[key] = self._check(sizes, self._progress, turn, traits, is_start)
            except Refused as error:
                if not self._is_listed(sizes):
                    raise
                advice = "It must take the values that you list, in sizes= or as choices."
                fault = str(error).removeprefix(f"{self._subject.name} ")
                failure = Failure("call", fault, advice)
                raise failure.as_error(self._subject.name, "The sizes", sizes) from error.__cause__
            except Failure as found:
                self._shrink(found, sizes, turn)
            self._progress.finish_example(sizes)
            self._traits = traits if is_start else self._traits
        return self._passed[key]

    def _first_that_runs(self, near: Iterable[Sizes], topic: str, is_thorough: bool) -> Any:
        for sizes in near:
            try:
                return sizes, self._try(sizes, is_thorough)
            except Unfit as error:
                text = f"some sizes were left out, such as {in_words(sizes)}: {error}"
                self._progress.note(text, f"left out {topic}")
        return None

    def _start(self) -> Sizes:
        first = None
        for sizes in self._picker.starts():
            try:
                self._try(sizes, is_thorough=True, is_start=True)
            except Unfit as error:
                first = first or (in_words(sizes) or "its only call", error)
            else:
                return sizes
        if first is None:
            raise ValueError(
                f"check() found no small sizes that fit the conditions of {self._subject.name};"
                " pass sizes= that do, or an example with fixed sizes"
            )
        raise ValueError(f"for {first[0]}, {first[1]}") from first[1].__cause__

    def _shows_last_axis(self, start: Sizes, name: str) -> bool:
        """By its smallest other size, which gets every check, since 1 has paths of its own."""
        steps = self._picker.along(start, name, is_last=False)
        others = (one for step in steps for one in step if one[name] != start[name])
        found = self._first_that_runs(others, name, is_thorough=True)
        return bool(found) and _is_last_axis(self._passed[in_words(start)], found[1])

    def _grow(self, start: Sizes, name: str, is_last: bool, is_main: bool) -> None:
        """Options other than the first get every third size, and none with many rows."""
        steps, values = self._picker.along(start, name, is_last), self._picker.values[name]
        if not is_main and values in (None, TUPLES):
            steps = (steps if is_last else steps[:-2])[::-3][::-1]
        reached: dict[int, Arrays] = {}
        for near in filter(None, map(list, steps)):
            size = near[0][name]
            if values is None and _predicted_bytes(reached, size) > _MOST_BYTES:
                text = f"{name} went no further than {max(reached)}, to save memory"
                return self._progress.note(text, f"memory {name}")
            is_thorough = is_main and (size in (1, ()) or (is_last and size == _VECTORS))
            if found := self._first_that_runs(near, name, is_thorough):
                reached[found[0][name]] = found[1]

    def _run(self) -> None:
        start, picker = self._start(), self._picker
        self._first = start
        sizes_alone = [name for name in start if name not in picker.options]
        is_last = {n: not picker.values[n] and self._shows_last_axis(start, n) for n in sizes_alone}
        traits = self._traits
        for name in is_last:
            self._grow(start, name, is_last[name], is_main=True)
        for other in picker.variants(start):
            try:
                self._try(other, is_thorough=True, is_start=True)
            except Unfit as error:
                self._progress.note(f"{in_words(other)} was left out: {error}")
                continue
            for name in is_last:
                self._grow(other, name, is_last[name], is_main=False)
        self._traits = traits
        for sizes in picker.combinations(start):
            self._first_that_runs([sizes], "others", is_thorough=True)
        # Empty arrays come last, since an overrun may crash at their null pointers.
        for sizes in *picker.mixes(start), *picker.empties(start):
            self._first_that_runs([sizes], "others", is_thorough=False)

    def run(self, progress: Progress) -> None:
        self._progress = progress
        try:
            self._run()
        finally:
            self._show("")
