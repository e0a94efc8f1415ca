"""The layout and overflow checks, which give the function the same values with other strides."""

import contextlib
import gc
import itertools
from collections.abc import Callable

import torch

from .allocations import NoRoom
from .buffers import HAS_LAZY_PAGES, NAN, Patterns, bytes_for
from .cases import GRADIENT, Case
from .layouts import (
    ODD_ADDRESS,
    ODD_STRIDE,
    Array,
    Kinds,
    Layout,
    Layouts,
    huge_kinds,
    layout_of,
    ordinary_kinds,
)
from .memory_checks import MemoryChecks
from .report import Failure, error_text
from .runs import Run, cause_of, run

_Offer = dict[str, list[Layout]]  # The forms of one kind of layout, for each item of an argument.


def _advice_on(kind: str, who: str, case: Case, check: str) -> str:
    if "past 2**" in kind:
        return "Compute offsets in 64 bits" + (
            f", or declare {who} with index='int32'." if case.kernel else ", or raise an error."
        )
    if kind == ODD_STRIDE:
        return "Such a stride can be anything, even in a contiguous tensor, so use the shape."
    if kind == ODD_ADDRESS and case.kernel:
        return f"Declare the alignment that the kernel needs for {who}, as in align=16."
    if kind == ODD_ADDRESS:
        return f"Check the alignment of {who}, which contiguous() does not give."
    if not case.kernel:
        return f"Have the kernel use the strides of {who}, or call contiguous() on it."
    if check == "gradient":
        return (
            f"A backward function gets {who} with any strides. Pass it to an operator that declares"
            " contiguous=True, copy=True."
        )
    return (
        f"Have the kernel use the strides of {who}, or declare what it assumes: contiguous=True or"
        " strides=."
    )


class LayoutChecks:
    """With a backward pass, the ordinary layouts are a part of the gradient check."""

    def __init__(self, memory: MemoryChecks) -> None:
        self._memory, self._case, self._progress = memory, memory.case, memory.progress
        self._seen: set[object] = set()  # The layouts that have been tried.
        case, self._check = memory.case, "gradient" if memory.case.trained else "layout"
        self._varied = case.labels("incoming" if case.trained else "output")
        # Without a declaration, to skip this check says that other layouts may not be passed.
        if case.kernel or self._progress.wants("layout"):
            self._varied = case.labels("input", "written", "parameter") + self._varied
        self._obstacle = "" if memory.has_results else "it returns nothing that can be compared"
        if case.subject.is_random or case.traits.draws:
            self._obstacle = "it draws random numbers"

    def _offers(self, kinds_of: Callable[[Array, Layout], Kinds]) -> dict[str, dict[str, _Offer]]:
        """By kind, and by argument."""
        case, offers = self._case, dict[str, dict[str, _Offer]]()
        for label in self._varied:
            array = case.arrays[label]
            for kind, forms in kinds_of(array, case.plainest[label]).items():
                some = forms if case.kernel else forms[:1]
                offers.setdefault(kind, {}).setdefault(array.name, {})[label] = some
        return offers

    def _has_room(self, layouts: Layouts, what: str) -> bool:
        huge = [(self._case.arrays[label], one) for label, one in layouts.items() if one.reach]
        device, needed = huge[0][0].device, sum(bytes_for(*pair) for pair in huge)
        has_room = device.type == "cpu" and HAS_LAZY_PAGES and needed < 2**42
        if device.type == "cuda":
            gc.collect()  # An earlier failure may hold its buffers.
            torch.cuda.empty_cache()
            has_room = needed < 0.9 * torch.cuda.mem_get_info(device)[0]
        if not has_room:
            reason = f"it needs {needed / 2**30:.0f} GB of free memory on {device}"
            self._progress.cannot_run("overflow", reason)
            self._progress.note(f"overflow left out {what}: {reason}", what.partition(" along")[0])
        return has_room

    def _admitted(self, offers: list[_Offer], what: str) -> Layouts | None:
        """The first of their forms that the declaration allows."""
        case, forms = self._case, {label: some for one in offers for label, some in one.items()}
        names = {case.arrays[label].name for label in forms}
        is_huge = any(some[0].reach for some in forms.values())
        # A list of outputs is passed whole. A new output could inherit huge strides.
        rest = {
            k: case.plainest[k] for k in self._varied if is_huge or case.arrays[k].name in names
        }
        for k in range(max(map(len, forms.values()))):
            layouts = rest | {label: some[min(k, len(some) - 1)] for label, some in forms.items()}
            if is_huge and not self._has_room(layouts, what):
                return None
            if layouts == rest or case.admits(layouts):
                return layouts
        return None

    def check_one(self, who: str, kind: str, layouts: Layouts) -> bool:
        """False if the function raises where it may."""
        case, memory = self._case, self._memory
        changed = {label: one for label, one in layouts.items() if one != case.plainest[label]}
        if not changed or (key := tuple(changed.items())) in self._seen:
            return True
        self._seen.add(key)
        if all(case.arrays[k].is_same_place(one, case.plainest[k]) for k, one in changed.items()):
            kind = ODD_STRIDE
        check = "overflow" if any(one.reach for one in changed.values()) else self._check
        compares = self._progress.wants(check) and not self._obstacle
        fault, advice = f"is wrong with {who} {kind}:", _advice_on(kind, who, case, check)
        blame = Failure(check, fault, advice, case.described(changed))
        text: str | None
        try:
            outcome = run(case, layouts)
        except Exception as error:
            text = error_text(cause_of(error))
            has_room = not isinstance(cause_of(error), NoRoom | torch.OutOfMemoryError)
            # The declaration says nothing of huge strides in a backward pass.
            is_allowed = case.kernel and not (case.trained and check == "overflow")
            if is_allowed and compares and has_room:
                raise blame.about(f"it raises {text}") from cause_of(error)
            self._progress.refused(who, kind.partition(" along")[0], text)
            return False
        if compares and (text := memory.difference(outcome.results)):
            memory.check_repeatable(check)
            if check == "gradient" and not text.startswith(GRADIENT):
                blame.check, blame.advice = "layout", _advice_on(kind, who, case, "layout")
            if self._progress.wants(blame.check):
                raise blame.about(text)
        memory.check_writes(outcome, changed)
        if compares and check != "gradient":
            self._progress.passed(check)
        return True

    def _check_kinds(self, kinds_of: Callable[[Array, Layout], Kinds]) -> None:
        """Each kind for each argument, and for several where they must change together."""

        def is_taken(kind: str, names: tuple[str, ...]) -> bool:
            who = " and ".join(names)
            layouts = self._admitted([offers[kind][name] for name in names], f"{who} {kind}")
            return layouts is not None and self.check_one(who, kind, layouts)

        offers, kernel = self._offers(kinds_of), self._case.kernel
        arguments = kernel.arguments.items() if kernel else ()
        packed = [name for name, one in arguments if one.spec.contiguous not in (False, "like")]
        for kind, by_name in offers.items():
            refused = [one for one in by_name if not is_taken(kind, (one,)) and one not in packed]
            counts = range(2, len(refused) + 1) if len(refused) <= 4 else (2, len(refused))
            for count in counts if kernel else counts[-1:]:
                for names in itertools.combinations(refused, count):
                    is_taken(kind, names)

    def _check_as_given(self) -> None:
        case = self._case
        given = {k: layout_of(case.originals[k]) for k in self._varied if k in case.originals}
        if case.admits(given):
            who = " and ".join(k for k, one in given.items() if one != case.plainest[k])
            self.check_one(who, "as the example has it", given)
        if self._obstacle or not self._progress.wants("layout"):
            return
        for output, source in itertools.product(case.labels("output"), case.labels("input")):
            if output not in given or not case.originals[output].is_set_to(case.originals[source]):
                continue
            shared = Run(case, dict.fromkeys([output, source], given[output]), Patterns())
            shared.tensors[output] = shared.tensors[source]
            if text := self._memory.difference(shared.finish().results):
                advice = f"Declare {output} with restrict=True, so that such a call is refused."
                fault = f"is wrong where {output} is {source} itself: {text}"
                raise Failure("layout", fault, advice, case.described())

    def check_all(self) -> None:
        progress = self._progress
        if progress.wants(self._check) or progress.wants("bounds"):
            self._check_kinds(ordinary_kinds)
            self._check_as_given()
        if not self._case.traits.can_be_watched:  # Nothing would keep it from touching all memory.
            progress.cannot_run("overflow", "what it allocates cannot be watched")
        elif progress.wants("overflow") and not self._obstacle:
            self._check_kinds(huge_kinds)
        for check in "layout", "overflow":
            progress.cannot_run(check, self._obstacle or "it takes no such layout of the example")

    def check_quickly(self, turn: int) -> None:
        """One more run, with other patterns and with one other layout, by turns."""
        memory, offers = self._memory, self._offers(ordinary_kinds)
        layouts, who, kind = Layouts(), "", ""
        pairs = [(kind, name) for kind in offers for name in offers[kind]]
        if pairs and self._progress.wants(self._check) and not self._obstacle:
            kind, who = pairs[turn % len(pairs)]
            layouts = self._admitted([offers[kind][who]], "") or {}
        with contextlib.suppress(Exception):  # The runs below tell a refusal from a fault.
            outcome = run(self._case, layouts, memory.patterns(NAN))
            if not memory.difference(outcome.results):
                return memory.check_writes(outcome, layouts)
        memory.check_pattern(NAN)
        self.check_one(who, kind, layouts)
