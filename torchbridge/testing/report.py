"""What a pass returns, and what a failure says."""

from collections.abc import Iterable
from dataclasses import dataclass

CHECKS = (
    *("layout", "bounds", "unwritten", "inputs", "overflow"),
    *("reference", "gradient", "compile", "stream"),
)


class Failure(Exception):
    """check() turns it into an AssertionError, once it has found the smallest sizes."""

    def __init__(self, check: str, fault: str, advice: str, arrays: Iterable[str] = ()) -> None:
        super().__init__(fault)
        self.check, self.fault, self.advice, self.arrays = check, fault, advice, list(arrays)

    def about(self, detail: str) -> "Failure":
        fault = f"{self.fault} {detail}".strip()
        return Failure(self.check, fault, self.advice, self.arrays)

    def message(self, kernel: str, sizes: str) -> str:
        lines = [f"{self.check}: {kernel} {self.fault}.", sizes, *self.arrays, self.advice]
        return "\n  ".join(filter(None, lines))


def error_text(error: BaseException) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:300]}".rstrip(".: ")


@dataclass(frozen=True, repr=False)
class Report:
    """What check() returns. Print it to see what ran."""

    __module__ = "torchbridge.testing"

    kernel: str
    examples: int  # One that is a function counts once for each set of sizes.
    ran: tuple[str, ...]
    not_run: dict[str, str]  # The reason for each check that is not in `ran`.
    notes: tuple[str, ...]  # What was left out of a check that ran.

    def __repr__(self) -> str:
        examples = "1 example" if self.examples == 1 else f"{self.examples} examples"
        lines = [f"{self.kernel} passed on {examples}: {', '.join(self.ran)}"]
        lines += [f"{check} did not run: {reason}" for check, reason in self.not_run.items()]
        return "\n  ".join([*lines, *self.notes])


class Progress:
    """Collects a Report."""

    def __init__(self, skipped: Iterable[str]) -> None:
        self.examples = 0
        self._skipped, self._ran = frozenset(skipped), set[str]()
        self._reasons = dict.fromkeys(self._skipped, "it was skipped")
        self._notes: dict[str, str] = {}

    def wants(self, check: str) -> bool:
        return check not in self._skipped

    def passed(self, *checks: str) -> None:
        self._ran.update(filter(self.wants, checks))

    def cannot_run(self, check: str, reason: str) -> None:
        """It may yet run on another example."""
        self._reasons.setdefault(check, reason)

    def note(self, text: str, topic: str = "") -> None:
        """Only the first on each topic is kept."""
        self._notes.setdefault(topic or text, text)

    def report(self, kernel: str) -> Report:
        ran = tuple(one for one in CHECKS if one in self._ran)
        not_run = {one: self._reasons[one] for one in CHECKS if one not in ran}
        return Report(kernel, self.examples, ran, not_run, tuple(self._notes.values()))
