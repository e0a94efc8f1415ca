"""What a pass returns, and what a failure says."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

CHECKS = (
    *("layout", "bounds", "unwritten", "inputs", "overflow"),
    *("reference", "values", "gradient", "compile", "stream"),
)


class Failure(BaseException):
    """Becomes an AssertionError. It passes the handlers that catch the function's own errors."""

    def __init__(self, check: str, fault: str, advice: str, arrays: Iterable[str] = ()) -> None:
        super().__init__(fault)
        self.check, self.fault, self.advice, self.arrays = check, fault, advice, list(arrays)

    def about(self, detail: str) -> "Failure":
        return Failure(self.check, f"{self.fault} {detail}", self.advice, self.arrays)

    def as_error(self, function: str, heading: str, sizes: dict[str, Any]) -> AssertionError:
        sizes_line = f"{heading}: {in_words(sizes)}" if sizes else ""
        lines = [f"{self.check}: {function} {self.fault}.", sizes_line, *self.arrays, self.advice]
        return AssertionError("\n  ".join(filter(None, lines)))


class BrokenDevice(Failure):
    """Nothing more can run in this process."""


class Unfit(ValueError):
    """The example cannot be made, or the function or the reference does not take it."""


class Refused(Unfit):
    """A function that has no declaration raises."""


def error_text(error: BaseException) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:300]}".rstrip(".: ")


def in_words(sizes: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in sizes.items())


def _range(name: str, values: tuple[Any, ...]) -> str:
    if len(values) > 4 and all(type(one) is int for one in values):
        return f"{name} from {min(values)} to {max(values)}"
    return f"{name} = {' or '.join(map(str, values))}"


@dataclass(frozen=True, repr=False)
class Report:
    """What check() returns. Print it to see what ran."""

    __module__ = "torchbridge.testing"

    kernel: str
    examples: int  # One that is a function counts once for each set of sizes.
    ran: tuple[str, ...]
    not_run: dict[str, str]  # The reason for each check that is not in `ran`.
    notes: tuple[str, ...]  # What was left out of a check that ran.
    sizes: dict[str, tuple[Any, ...]]  # The values that each dimension had.

    def __repr__(self) -> str:
        examples = "1 example" if self.examples == 1 else f"{self.examples} examples"
        lines = [f"{self.kernel} passed on {examples}: {', '.join(self.ran)}"]
        if self.sizes:
            ranges = ", ".join(_range(*item) for item in self.sizes.items())
            is_mixed = sum(len(values) > 1 for values in self.sizes.values()) > 1
            lines.append(f"with {ranges}, mostly one at a time" if is_mixed else f"with {ranges}")
        lines += [f"{check} did not run: {reason}" for check, reason in self.not_run.items()]
        return "\n  ".join([*lines, *self.notes])


class Progress:
    """Collects a Report."""

    def __init__(self, skipped: Iterable[str]) -> None:
        self.examples = 0
        self._skipped, self.ran = frozenset(skipped), set[str]()
        self._reasons = dict.fromkeys(self._skipped, "it was skipped")
        self._notes: dict[str, str] = {}
        self._refusals: dict[str, dict[str, str]] = {}  # By argument, and by kind of layout.
        self._sizes: dict[str, list[Any]] = {}

    def wants(self, check: str) -> bool:
        return check not in self._skipped

    def passed(self, check: str) -> None:
        if self.wants(check):
            self.ran.add(check)

    def cannot_run(self, check: str, reason: str) -> None:
        """It may yet run on another example."""
        self._reasons.setdefault(check, reason)

    def note(self, text: str, topic: str = "") -> None:
        """Only the first on each topic is kept."""
        self._notes.setdefault(topic or text, text)

    def refused(self, who: str, kind: str, error: str) -> None:
        kinds = self._refusals.setdefault(who, {})
        kinds.setdefault(kind, error)
        first_error = next(iter(kinds.values()))
        self._notes[f"refused {who}"] = f"it refuses {who} {'; '.join(kinds)} ({first_error})"

    def finish_example(self, sizes: dict[str, Any]) -> None:
        self.examples += 1
        for name, value in sizes.items():
            if value not in self._sizes.setdefault(name, []):
                self._sizes[name].append(value)

    def report(self, kernel: str) -> Report:
        ran = tuple(one for one in CHECKS if one in self.ran)
        not_run = {one: self._reasons[one] for one in CHECKS if one not in ran}
        sizes = {}
        for name, values in self._sizes.items():
            sizes[name] = tuple(sorted(values) if {*map(type, values)} == {int} else values)
        return Report(kernel, self.examples, ran, not_run, tuple(self._notes.values()), sizes)
