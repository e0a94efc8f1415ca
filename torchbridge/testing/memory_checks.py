"""The checks that compare the kernel with itself, as its memory changes."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
import torch

from .._view import StridedView
from .buffers import HAS_LAZY_PAGES, LARGE, NAN, NEGATIVE, bits_of, bytes_for, first_index
from .cases import Buffers, Case, Layouts, Outcome, Patterns, Tensors
from .layouts import Array, Kinds, Layout, huge_kinds, ordinary_kinds
from .report import Failure, Progress, error_text
from .tolerances import element, is_inexact

RANDOM = "the operator is tagged as random"
_STRIDES = (
    "Have the kernel use the strides of {0}, or declare what it assumes: contiguous=True or"
    " strides=."
)
_ALIGNMENT = "Declare the alignment that the kernel needs for {0}, as in align=16."
_TAIL = "Look at the limits of the kernel's loops, and at the mask on its last block."


def described(buffers: Buffers, *labels: str) -> list[str]:
    shown = [buffers[one] for one in dict.fromkeys(labels) if one in buffers]
    return [one.array.describe(one.layout) for one in shown[:4]]


class MemoryChecks:
    def __init__(self, case: Case, progress: Progress) -> None:
        self._case, self._progress, self._wants = case, progress, progress.wants
        buffers = case.place({})
        assert buffers is not None, "the example's own strides have been admitted"
        self.buffers = buffers
        advice = (
            "The declaration allows this call. If the kernel cannot handle it, add a condition."
        )
        self._first = self._run(buffers, Failure("call", "", advice, described(buffers, *buffers)))
        self.results = self._first.results

    def _run(
        self, buffers: Buffers, blame: Failure, guards: str = LARGE, start: str = LARGE
    ) -> Outcome:
        """Raises `blame` if the kernel raises."""
        try:
            return self._case.run(buffers, guards, start)
        except Exception as error:
            if isinstance(error, AttributeError) and isinstance(error.obj, StridedView):
                advice = "The function receives views. To receive tensors, pass tensors=True."
                blame = Failure(blame.check, blame.fault, advice, blame.arrays)
            raises = "it raises" if blame.fault else "raises"
            raise blame.about(f"{raises} {error_text(error)}") from error

    def _difference(self, found: Tensors, expected: Tensors) -> str | None:
        if found.keys() != expected.keys():
            return "it returns another number of results"
        for label, values in found.items():
            if not self._case.subject.is_random:
                if text := self._case.tolerance.difference(label, values, expected[label]):
                    return text
            elif is_inexact(values.dtype) and values.shape == expected[label].shape:
                # All that can be said of random numbers is that they are no NaN from a guard.
                index = first_index((values.isnan() & ~expected[label].isnan()).numpy())
                if index is not None:
                    return f"{element(label, index)} is nan"
        return None

    def _check_writes(self, buffers: Buffers, outcome: Outcome) -> None:
        if outcome.stray_write and self._wants("bounds"):
            label, place = outcome.stray_write
            raise Failure("bounds", f"writes {place}", _TAIL, described(buffers, label))
        if outcome.changed_input and self._wants("inputs"):
            label, index = outcome.changed_input
            name = buffers[label].array.argument.name
            advice = f"Declare {name} with writes=True, or have the kernel leave it alone."
            fault = f"writes {element(label, index)}, which it may only read"
            raise Failure("inputs", fault, advice, described(buffers, label))

    def _check_stray_reads(
        self, buffers: Buffers, expected: Tensors, patterns: tuple[str, ...]
    ) -> None:
        blame = Failure(
            "bounds", "reads memory outside its arrays:", _TAIL, described(buffers, *buffers)
        )
        for guards in patterns:
            outcome = self._run(buffers, blame, guards)
            self._check_writes(buffers, outcome)
            if text := self._difference(outcome.results, expected):
                culprit = self._culprit(buffers, expected, lambda one: ({one: guards}, LARGE))  # noqa: B023
                fault = f"reads outside the elements of {culprit}: with {guards} there, {text}"
                raise Failure("bounds", fault, _TAIL, described(buffers, culprit) or blame.arrays)

    def _culprit(
        self,
        buffers: Buffers,
        expected: Tensors,
        change: Callable[[str], tuple[Patterns, Patterns]],
    ) -> str:
        """The array whose own guards or start change the result."""
        for label in list(buffers)[:50]:
            if self._difference(self._case.run(buffers, *change(label)).results, expected):
                return label
        return "its arrays"

    def _check_repeatable(self, check: str) -> None:
        if text := self._difference(self._case.run(self.buffers).results, self.results):
            advice = (
                "Look for a race, for memory of its own that it reads before writing, or for state"
                " that outlives a call. If it draws random numbers, make it an operator with"
                " tags='nondeterministic_seeded'."
            )
            raise Failure(check, f"gives two results for the same call: {text}", advice)

    def _check_unwritten(self) -> None:
        buffers, expected = self.buffers, self.results
        blame = Failure("unwritten", "depends on what new memory holds:", "Declare fill= for it.")
        outcomes = [self._run(buffers, blame, start=start).results for start in (NAN, NEGATIVE)]
        for label, values in expected.items():
            buffer = buffers.get(label)
            if (
                buffer is None
                or label in self._case.values
                or buffer.array.argument.spec.fill is not None
            ):
                continue
            is_left = np.asarray(bits_of(values) == buffer.pattern(LARGE))
            for start, found in zip((NAN, NEGATIVE), outcomes, strict=True):
                is_left = is_left & (
                    found[label].shape == values.shape
                    and bits_of(found[label]) == buffer.pattern(start)
                )
            if (index := first_index(is_left)) is not None and not (
                self._case.subject.is_random and values.dtype == torch.bool
            ):
                others = int(is_left.sum()) - 1
                more = f", nor {others} more of its elements" if others else ""
                advice = f"{_TAIL} If it skips some on purpose, declare fill= for {label}."
                fault = f"does not write {element(label, index)}{more}"
                raise Failure("unwritten", fault, advice, described(buffers, label))
        for start, found in zip((NAN, NEGATIVE), outcomes, strict=True):
            if text := self._difference(found, expected):
                culprit = self._culprit(buffers, expected, lambda one: (LARGE, {one: start}))  # noqa: B023
                fault = (
                    f"reads {culprit} before it has written it: if that starts as {start}, {text}"
                )
                advice = f"If the kernel adds to {culprit}, declare it with fill=0."
                raise Failure("unwritten", fault, advice, described(buffers, culprit))

    def check_plainest(self) -> None:
        """The checks that need only the plainest layout."""
        self._check_writes(self.buffers, self._first)
        comparing = [
            one for one in ("unwritten", "bounds", "layout", "overflow") if self._wants(one)
        ]
        if comparing:
            self._check_repeatable(comparing[0])
        if self._wants("bounds"):
            self._check_stray_reads(self.buffers, self.results, (NAN, NEGATIVE))
        if all(label in self._case.values for label in self.buffers):
            self._progress.cannot_run("unwritten", "the signature has no output or scratch memory")
        elif self._wants("unwritten"):
            self._check_unwritten()
            self._progress.passed("unwritten")
        self._progress.passed("bounds", "inputs")

    def _can_be_passed(self, array: Array) -> bool:
        is_counted = array.argument.counted_by is not None and self._case.subject.definition
        return not (array.argument.spec.scratch or is_counted)

    def _placements(
        self, kinds_of: Callable[[Array, Layout], Kinds], share: tuple[int, int] = (0, 1)
    ) -> Iterator[tuple[str, list[str], Buffers]]:
        """Each kind of layout for each argument, or for several that must change together.

        With a `share` such as (1, 4), it gives only the second of each four.
        """
        offers: dict[str, dict[str, dict[str, list[Layout]]]] = {}  # By kind, name and label.
        for label, buffer in self.buffers.items():
            if self._can_be_passed(buffer.array):
                for kind, forms in kinds_of(buffer.array, buffer.layout).items():
                    offers.setdefault(kind, {}).setdefault(buffer.array.argument.name, {})[
                        label
                    ] = forms
        seen: set[object] = set()
        for place, (kind, by_name) in enumerate(offers.items()):
            if place % share[1] != share[0] % share[1]:
                continue
            refused = []
            for name in by_name:
                is_admitted, buffers = self._place([by_name[name]], seen)
                if buffers:
                    yield kind, [name], buffers
                spec = self._case.arrays[next(iter(by_name[name]))].argument.spec
                if not is_admitted and spec.contiguous in (False, "like"):
                    refused.append(name)
            for count in range(2, len(refused) + 1) if len(refused) <= 4 else (2, len(refused)):
                for names in itertools.combinations(refused, count):
                    _, buffers = self._place([by_name[name] for name in names], seen)
                    if buffers:
                        yield kind, list(names), buffers

    def _place(
        self, offers: list[dict[str, list[Layout]]], seen: set[object]
    ) -> tuple[bool, Buffers | None]:
        """Takes the first form that is admitted. There are no buffers if it is nothing new."""
        forms = {label: some for offer in offers for label, some in offer.items()}
        names = {self._case.arrays[label].argument.name for label in forms}
        # A list of outputs is passed whole.
        rest = {k: b.layout for k, b in self.buffers.items() if b.array.argument.name in names}
        for k in range(max(map(len, forms.values()))):
            layouts = rest | {label: some[min(k, len(some) - 1)] for label, some in forms.items()}
            if layouts == rest or (key := tuple(layouts.items())) in seen:
                return True, None
            if any(one.reach for one in layouts.values()):  # Or a new output could inherit that.
                layouts = {label: one.layout for label, one in self.buffers.items()} | layouts
            if self._has_room(layouts) and (buffers := self._case.place(layouts)):
                seen.add(key)
                return True, buffers
        return False, None

    def _has_room(self, layouts: Layouts) -> bool:
        arrays = [(self._case.arrays[label], one) for label, one in layouts.items() if one.reach]
        if not arrays:
            return True
        device, needed = arrays[0][0].device, sum(bytes_for(*pair) for pair in arrays)
        if device.type == "cpu":
            has_room = HAS_LAZY_PAGES and needed < 2**42
        else:
            has_room = device.type == "cuda" and needed < 0.9 * torch.cuda.mem_get_info(device)[0]
        if not has_room:
            reason = f"it needs {needed / 2**30:.0f} GB of free memory on {device}"
            self._progress.cannot_run("overflow", reason)
        return has_room

    def check_layouts(self, share: tuple[int, int]) -> None:
        case, compares = self._case, self._wants("layout") and not self._case.subject.is_random
        if case.subject.is_random:
            self._progress.cannot_run("layout", RANDOM)
        if not compares and not self._wants("bounds"):
            return
        placements = self._placements(ordinary_kinds, share)
        differing = [k for k, one in case.as_given.items() if one != self.buffers[k].layout]
        if differing and (own := case.place(case.as_given)):
            placements = itertools.chain(placements, [("as the example has it", differing, own)])
        for kind, names, buffers in placements:
            who = " and ".join(names)
            labels = [k for k, b in buffers.items() if k in names or b.array.argument.name in names]
            advice = (_ALIGNMENT if "address" in kind else _STRIDES).format(who)
            blame = Failure(
                "layout" if compares else "bounds",
                f"is wrong with {who} {kind}:",
                advice,
                described(buffers, *labels),
            )
            outcome = self._run(buffers, blame)
            if compares and (text := self._difference(outcome.results, self.results)):
                raise blame.about(text)
            self._check_writes(buffers, outcome)
            if self._wants("bounds") and any(
                b.array.has_gaps(b.layout) or b.layout.offset for b in buffers.values()
            ):
                self._check_stray_reads(buffers, outcome.results, (NAN,))
        if compares:
            self._check_shared_memory()
            self._progress.passed("layout")

    def _check_shared_memory(self) -> None:
        """Where the example passes one tensor as an input and as an output."""
        case, buffers = self._case, self.buffers
        for source, output in itertools.product(
            case.values.keys() - self.results.keys(), self.results.keys() - case.values.keys()
        ):
            tensor = case.named.get(source)
            if (
                tensor is None
                or tensor is not case.named.get(output)
                or not case.arrays[source].nbytes
            ):
                continue
            shared = case.place({source: case.as_given[output], output: case.as_given[output]})
            if shared is None or case.arrays[output].argument.counted_by is not None:
                continue
            case.fill(shared)
            shared[output].given = shared[source].tensor
            case.options.randomness.reset()
            case.launch(shared)
            case.wait()
            shared[source].fetch()
            found = shared[source].values()
            if text := case.tolerance.difference(output, found, self.results[output]):
                advice = f"Declare {output} with restrict=True, so that such a call is refused."
                raise Failure(
                    "layout",
                    f"is wrong where {output} is {source} itself: {text}",
                    advice,
                    described(buffers, source),
                )

    def check_overflow(self) -> None:
        if self._case.subject.is_random:
            return self._progress.cannot_run("overflow", RANDOM)
        for kind, names, buffers in self._placements(huge_kinds):
            who = " and ".join(names)
            advice = f"Compute offsets in 64 bits, or declare {who} with index='int32'."
            labels = [k for k, one in buffers.items() if one.layout.reach]
            blame = Failure(
                "overflow", f"is wrong for {who} {kind}:", advice, described(buffers, *labels)
            )
            if text := self._difference(self._run(buffers, blame).results, self.results):
                raise blame.about(text)
            self._progress.passed("overflow")
            del buffers  # Before the next ones are allocated.
        self._progress.cannot_run(
            "overflow", "no array of the example may have a stride that large"
        )

    def check_stream(self) -> None:
        case, buffers = self._case, self.buffers
        obstacles = {
            "the example is not on a CUDA device": case.device.type != "cuda",
            RANDOM: case.subject.is_random,
            "the operator is tagged cudagraph_unsafe": "cudagraph_unsafe" in case.subject.tags,
            "an argument is on the CPU": any(
                one.device != case.device for one in case.arrays.values()
            ),
            "a size depends on data": any(
                one.counted_by is not None for one in case.kernel.rules.arguments
            ),
        }
        if reason := next(filter(obstacles.get, obstacles), None):
            return self._progress.cannot_run("stream", reason)
        case.fill(buffers)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.device(case.device):
            try:
                with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
                    returned = case.launch(buffers)
            except Exception as error:
                advice = (
                    "Launch on the stream of the call. If the kernel must wait for the device, make"
                    " it an operator with tags='cudagraph_unsafe'."
                )
                raise Failure(
                    "stream", f"cannot be captured: {error_text(error)}", advice
                ) from error
            case.wait()
            case.fill(buffers)  # This undoes what was done at once, on another stream.
            graph.replay()
        if text := self._difference(case.outcome(buffers, returned).results, self.results):
            advice = (
                "Launch on the stream of the call: x.stream in Python, or call.stream() in C++."
            )
            raise Failure(
                "stream", f"is missing from a captured graph: after a replay, {text}", advice
            )
        self._progress.passed("stream")
