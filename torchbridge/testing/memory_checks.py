"""The bounds, unwritten and inputs checks, which need only the plainest layout."""

import torch

from .. import StridedView
from .allocations import MOST_COMPUTED
from .buffers import LARGE, NAN, NEGATIVE, ZERO, Patterns, bits_of, first_index, is_plain, pattern
from .cases import Case, Tensors
from .layouts import Layouts, layout_of
from .report import Failure, Progress, Refused, error_text
from .runs import BackwardError, Outcome, Run, attempt, cause_of, run
from .tolerances import element, is_inexact
from .trees import nodes

_TAIL = "Look at the limits of the kernel's loops, and at the mask on its last block."


def _first_run(case: Case, progress: Progress) -> Outcome:
    """An error may come from what check() does to the memory, so that is ruled out first."""
    try:
        return Run(case, {}, Patterns()).finish(is_first=True)
    except Exception as caught:
        error = caught
    text, cause = error_text(cause_of(error)), cause_of(error)
    if progress.wants("unwritten") and attempt(case, Patterns(start=ZERO)):
        fault = f"raises {text}, unless new memory holds zeros"
        raise Failure("unwritten", fault, "Write all of it before it is read.") from cause
    if progress.wants("bounds") and attempt(case, Patterns(guards=ZERO)):
        raise Failure("bounds", f"raises {text}, unless its guards hold zeros", _TAIL) from cause
    packed, given = case.plainest, {k: layout_of(one) for k, one in case.originals.items()}
    if not case.kernel and packed | given != packed:
        case.plainest = packed | given
        if attempt(case):
            return _first_run(case, progress)
        case.plainest = packed
    if case.traits.can_be_watched:
        case.traits.can_be_watched = False
        if attempt(case):
            progress.note(f"what it allocates has no guards, since with them it raises {text}")
            return _first_run(case, progress)
        case.traits.can_be_watched = True
    if isinstance(error, BackwardError):
        advice = "The forward pass takes this call, so the backward pass must handle it."
        fault = f"fails in its backward pass: it raises {text}"
        raise Failure("gradient", fault, advice, case.described()) from cause
    if not case.kernel:
        raise Refused(f"{case.subject.name} raises {text}") from cause
    advice = "The declaration allows this call. If the kernel cannot handle it, add a condition."
    if isinstance(error, AttributeError) and isinstance(error.obj, StridedView):
        advice = "The function receives views. To receive tensors, pass tensors=True."
    raise Failure("call", f"raises {text}", advice, case.described()) from cause


class MemoryChecks:
    """Runs the case once, and compares other runs with that first one."""

    def __init__(self, case: Case, progress: Progress) -> None:
        self.case, self.progress, self._wants = case, progress, progress.wants
        self.first = _first_run(case, progress)
        self.tolerance = case.tolerance
        self.has_results = any(one.numel() for one in self.first.results.values())
        self.check_writes(self.first, {})

    def difference(self, found: Tensors) -> str | None:
        """From the first run."""
        if found.keys() != self.first.results.keys():
            return "it returns another number of results"
        for label, expected in self.first.results.items():
            text = None
            if not self.case.subject.is_random:
                text = self.tolerance.difference(label, found[label], expected)
            elif is_inexact(expected.dtype) and found[label].shape == expected.shape:
                # All that can be said of random numbers is that they are no NaN from a guard.
                index = first_index(found[label].isnan() & ~expected.isnan())
                text = None if index is None else f"{element(label, index)} is nan"
            if text:
                return text
        return None

    def check_writes(self, outcome: Outcome, layouts: Layouts) -> None:
        case = self.case
        if outcome.stray_write and self._wants("bounds"):
            (array, layout), place = outcome.stray_write
            shown = [array.describe(layout), *case.described(layouts)]
            raise Failure("bounds", f"writes {place}", _TAIL, dict.fromkeys(shown))
        if outcome.changed_input and self._wants("inputs"):
            label, place = outcome.changed_input
            name = case.arrays[label].name
            advice = f"Declare {name} with writes=True, or have the kernel leave it alone."
            if case.subject.operator and not case.kernel:
                advice = f"Say in the operator's schema that it writes {name}, as by mutates_args."
            elif not case.kernel:
                advice = (
                    f"Autograd does not hear of that. If it is meant, pass writes=[{name!r}] to"
                    " check(), and have the function call torch.autograd.graph.increment_version."
                )
            fault = f"writes {place}, which it may only read"
            raise Failure("inputs", fault, advice, case.described(layouts))
        if outcome.changed_by_backward and self._wants("inputs"):
            advice = "Autograd or the caller may still need it, so write to a clone() of it."
            fault = f"writes {outcome.changed_by_backward} in its backward pass"
            raise Failure("inputs", fault, advice)

    def patterns(self, kind: str) -> Patterns:
        return Patterns(*(kind if self._wants(one) else LARGE for one in ("bounds", "unwritten")))

    def _effect_of(self, patterns: Patterns) -> str | None:
        try:
            outcome = run(self.case, {}, patterns)
        except Exception as error:
            return f"it raises {error_text(cause_of(error))}"
        self.check_writes(outcome, {})
        return self.difference(outcome.results)

    def _culprit(self, patterns: Patterns) -> str:
        """The array whose own guards or start change the result."""
        labels = list(self.case.arrays | self.first.allocated)[:50]
        return next((k for k in labels if self._effect_of(patterns._replace(only=k))), "its memory")

    def check_repeatable(self, check: str) -> None:
        if text := self._effect_of(Patterns()):
            advice = (
                "Look for a race, for memory of its own that it reads before writing, or for state"
                " that outlives a call. If it draws random numbers, seed them from torch's, or make"
                " it an operator with the tag nondeterministic_seeded."
            )
            raise Failure(check, f"gives two results for the same call: {text}", advice)

    def _check_all_is_written(self) -> None:
        """An element is left alone if it holds whatever new memory does."""
        outcomes = {kind: attempt(self.case, Patterns(start=kind)) for kind in (NAN, NEGATIVE)}
        found = {kind: one.results for kind, one in ({LARGE: self.first} | outcomes).items() if one}
        for label, values in self.first.results.items() if len(found) > 1 else ():
            is_left = True
            for kind, results in found.items():
                is_alike = label in results and results[label].shape == values.shape
                is_left &= is_alike and bits_of(results[label]) == pattern(values.dtype, kind)
            is_chance = self.case.subject.is_random and values.dtype == torch.bool
            if (index := first_index(is_left)) is not None and not is_chance:
                others = int(torch.as_tensor(is_left).sum()) - 1
                more = f", nor {others} more of its elements" if others else ""
                advice = f"{_TAIL} If it skips some on purpose, {self._remedy(label, 'fill=')}."
                fault = f"does not write {element(label, index)}{more}"
                raise Failure("unwritten", fault, advice, self.case.described())

    def _remedy(self, label: str, fill: str) -> str:
        is_declared = self.case.kernel and label in self.case.arrays
        return f"declare {fill} for {label}" if is_declared else "start from zeros()"

    def check_pattern(self, kind: str) -> None:
        """One run has that in all guards and new memory. More runs then show what mattered."""
        if not self._effect_of(self.patterns(kind)):
            return
        self.check_repeatable("unwritten" if self._wants("unwritten") else "bounds")
        if self._wants("unwritten") and (text := self._effect_of(Patterns(start=kind))):
            self._check_all_is_written()
            culprit = self._culprit(Patterns(start=kind))
            fault = f"reads {culprit} before it has written it: if that starts as {kind}, {text}"
            advice = f"If the kernel adds to it, {self._remedy(culprit, 'fill=0')}."
            raise Failure("unwritten", fault, advice, self.case.described())
        if self._wants("bounds") and (text := self._effect_of(Patterns(kind))):
            culprit = self._culprit(Patterns(kind))
            fault = f"reads outside the elements of {culprit}: with {kind} there, {text}"
            raise Failure("bounds", fault, _TAIL, self.case.described())

    def check_patterns(self) -> None:
        case, first, progress = self.case, self.first, self.progress
        for kind in (NAN, NEGATIVE) if self._wants("bounds") or self._wants("unwritten") else ():
            self.check_pattern(kind)
        if case.subject.is_random and self._wants("unwritten"):
            self._check_all_is_written()
        if case.values or first.allocated:
            progress.passed("bounds")
        progress.cannot_run("bounds", "it has no array that could have guards")
        if case.labels("input", "parameter", "incoming"):
            progress.passed("inputs")
        progress.cannot_run("inputs", "it has no input that it may only read")
        if first.has_new_memory and self.has_results:
            progress.passed("unwritten")
        progress.cannot_run("unwritten", "no result can depend on memory from empty() or the like")
        if first.unguarded and case.traits.can_be_watched:
            progress.note(f"{first.unguarded[0]} is in memory that had no guards", "unguarded")
        for name, value in case.named.items():
            if any(torch.is_tensor(t) and not is_plain(t) for _, t in nodes(name, value, set())):
                progress.note(f"{name} had no guards, since it is no plain tensor")
        if first.computed > MOST_COMPUTED:
            progress.note(f"only {MOST_COMPUTED} results of torch's operations had guards")
