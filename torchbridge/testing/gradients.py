"""Checks an operator's backward function."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from .._operator import other_kernels
from .._signature.spec import Spec
from . import derivatives
from .backward_kernels import checking_backward_kernels
from .buffers import LARGE, NAN, bits_of, first_index
from .cases import Case, Layouts, Tensors, on_host
from .layouts import Array, Layout, c_order
from .memory_checks import RANDOM
from .references import in_float64, note_if_too_small
from .report import Failure, Progress, error_text
from .tolerances import element, is_inexact, number_at

_STEPS = 4  # A gradient is rounded more often than a result.
_STRIDES = (
    "A backward function gets {0} with any strides. Pass it to an operator that declares"
    " contiguous=True, copy=True."
)
_Arrange = Callable[[Array], Layout]
_ARRANGEMENTS: dict[str, _Arrange] = {
    "as every second element": lambda one: Layout(tuple(2 * s for s in c_order(one).strides), 1),
    "in Fortran order": lambda one: Layout(
        c_order(one._replace(shape=one.shape[::-1])).strides[::-1]
    ),
    "as a slice of wider rows": lambda one: Layout(
        c_order(one._replace(shape=(*one.shape[:-1], *(n + 64 for n in one.shape[-1:])))).strides
    ),
}


class _Pass(NamedTuple):
    gradients: dict[str, torch.Tensor | None]
    incoming: Tensors  # For each result that is differentiable.
    results: Tensors


def trained_inputs(case: Case) -> list[str]:
    """Those that require grad in the example, or else all that could. None without a gradient."""
    definition = case.subject.definition
    if definition is None:
        return []
    formula = definition.formula
    if formula is None and not other_kernels.is_registered(definition, "", "Autograd"):
        return []
    possible, marked = [], []
    for label, values in case.values.items():
        (name, spec, *_), item, *_ = case.arrays[label]
        is_constant = spec.writes and f"grad_{name}" not in getattr(formula, "takes", ())
        if is_inexact(values.dtype) and values.dtype.itemsize > 1 and not is_constant:
            given = case.named[name] if item is None else case.named[name][item]
            possible.append(label)
            if getattr(given, "requires_grad", False):
                marked.append(label)
    return marked or possible


def with_leaves(case: Case, tensors: Tensors, trained: Sequence[str]) -> Tensors:
    """Makes these inputs require grad, and gives their leaves. Autograd refuses a write to one."""
    leaves = {}
    for label in trained:
        if case.arrays[label].argument.spec.writes:
            leaves[label] = on_host(case.values[label]).to(tensors[label].device).requires_grad_()
            tensors[label].copy_(leaves[label])
        else:
            leaves[label] = tensors[label].requires_grad_()
    return leaves


class GradientCheck:
    def __init__(self, case: Case, progress: Progress) -> None:
        self._case, self._progress, self.trained = case, progress, trained_inputs(case)
        self._arrays = [case.arrays[k].describe(one) for k, one in list(case.plainest.items())[:4]]

    def _backward(
        self,
        trained: Sequence[str],
        arrange: _Arrange = c_order,
        layouts: Layouts | None = None,
        is_constant: bool = False,
        case: Case | None = None,
    ) -> _Pass:
        """`arrange` lays out each incoming gradient, and `layouts` the inputs."""
        case = case or self._case
        buffers = case.buffers_for(layouts or {})
        case.fill(buffers, NAN)
        tensors = {label: one.tensor for label, one in buffers.items()}
        leaves = with_leaves(case, tensors, trained)
        results = case.call(case.arguments(tensors))
        before = {label: on_host(one) for label, one in results.items()}
        incoming, given = {}, {}
        for label, result in results.items():
            if result.requires_grad:
                values = derivatives.random_like(result, label, case.options.randomness.seed)
                incoming[label] = values.fill_(0.75) if is_constant else values
                argument = case.arrays[label].argument._replace(spec=Spec())
                array = case.arrays[label]._replace(argument=argument, shape=tuple(result.shape))
                given[label] = case.buffer(array, arrange(array), 0)
                given[label].fill(values, LARGE if is_constant else NAN)
        found: Sequence[torch.Tensor | None] = [None] * len(leaves)
        if given:
            seeds = [one.tensor for one in given.values()]
            outputs = [results[label] for label in given]
            found = torch.autograd.grad(outputs, list(leaves.values()), seeds, allow_unused=True)
        gradients = {
            k: None if one is None else on_host(one) for k, one in zip(leaves, found, strict=True)
        }
        case.wait()
        if self._progress.wants("inputs"):
            read = [(k, one, case.values[k]) for k, one in buffers.items() if k not in results]
            for label, buffer, values in (
                *read,
                *((f"grad_{k}", given[k], incoming[k]) for k in given),
            ):
                buffer.fetch()
                _refuse_change(label, buffer.first_change(values))
            for label, values in before.items():
                _refuse_change(
                    label,
                    first_index(np.asarray(bits_of(on_host(results[label])) != bits_of(values))),
                )
        return _Pass(gradients, incoming, before)

    def _attempt(self, blame: Failure, *args: Any, **kwargs: Any) -> _Pass:
        try:
            return self._backward(*args, **kwargs)
        except Failure:
            raise
        except Exception as error:
            raise blame.about(f"it raises {error_text(error)}") from error

    def _zero_if_none(self, found: _Pass, label: str, case: Case | None = None) -> torch.Tensor:
        gradient = found.gradients[label]
        return (
            torch.zeros_like((case or self._case).values[label]) if gradient is None else gradient
        )

    def _compare(self, blame: Failure, found: _Pass, expected: _Pass) -> None:
        for label in found.gradients:
            pair = self._zero_if_none(found, label), self._zero_if_none(expected, label)
            if text := self._case.tolerance.difference(f"the gradient of {label}", *pair, _STEPS):
                raise blame.about(text)

    def _is_refused(self, trained: list[str]) -> bool:
        """A backward function may say by NotImplementedError that an input has no gradient."""
        try:
            self._backward(trained)
        except Exception as error:
            return isinstance(error, NotImplementedError)
        return False

    def _first_pass(self, is_thorough: bool) -> _Pass | None:
        """None if it fails, but the gradient check is skipped."""
        advice = "The declaration admits this call, so the backward function must handle it."
        blame = Failure("gradient", "fails in its backward pass:", advice, self._arrays)
        try:
            with checking_backward_kernels(self._case, self._progress, is_thorough):
                return self._attempt(blame, self.trained)
        except Failure as failure:
            if failure.check not in ("gradient", "inputs"):  # Another pass could crash.
                raise
            refused = [label for label in self.trained if self._is_refused([label])]
            if refused and refused != self.trained:
                self._progress.note(
                    f"the backward function refuses a gradient for {', '.join(refused)}"
                )
                self.trained = [label for label in self.trained if label not in refused]
                return self._first_pass(is_thorough)
            if self._progress.wants(failure.check):
                raise
        self.trained = []
        return None

    def _check_none_is_missing(self, first: _Pass) -> None:
        for label in [k for k, one in first.gradients.items() if one is None]:
            values = self._case.values[label]
            step = derivatives.random_like(values, label, 0) * values.abs() / 16
            if (
                abs(derivatives.FiniteDifferences(self._case, first.incoming).change(label, step))
                > 0
            ):
                advice = (
                    f"Return it. If {label} is never trained, take needs_{label.partition('[')[0]}"
                    " and raise NotImplementedError where that is true."
                )
                fault = f"has no gradient for {label}, though its result depends on that"
                raise Failure("gradient", fault, advice, self._arrays)

    def _noise_of_saved_results(self, first: _Pass) -> float:
        """Those were rounded, which shows where the gradient cancels, as that of softmax does."""
        assert self._case.subject.definition is not None
        names = getattr(self._case.subject.definition.formula, "takes", ())
        return max(
            (
                2
                * torch.finfo(one.dtype).eps
                * float((one * first.results[k]).abs().nan_to_num(0).max().clamp(0, 4))
                for k, one in first.incoming.items()
                if one.numel() and self._case.arrays[k].argument.name in names
            ),
            default=0.0,
        )

    def _compare_with_reference(self, first: _Pass, labels: list[str]) -> bool:
        case = self._case
        expected = derivatives.of_reference(case, case.values, self.trained, first.incoming, labels)
        exact, noise = None, self._noise_of_saved_results(first)
        for label, rough in (expected or {}).items():
            found, name = self._zero_if_none(first, label), f"the gradient of {label}"
            note_if_too_small(case, name, found, rough, _STEPS, self._progress)
            if case.tolerance.difference(name, found, rough, _STEPS, noise) is None:
                continue
            wide = in_float64(case.values)
            exact = (
                exact
                or derivatives.of_reference(case, wide, self.trained, first.incoming, labels)
                or {}
            )
            if text := case.tolerance.difference_from_either(
                name, found, rough, exact.get(label), _STEPS, noise
            ):
                raise self._wrong_formula(f"compared with the reference's, {text}")
        return expected is not None

    def _wrong_formula(self, text: str) -> Failure:
        advice = (
            "Look at the backward function's arithmetic, and at the order of what it returns. If"
            " this is only rounding, pass rtol= and atol=."
        )
        return Failure("gradient", f"has a wrong gradient: {text}", advice, self._arrays)

    def _compare_with_differences(self) -> bool:
        if (wide := derivatives.widened(self._case)) is None:
            return False
        precise = (torch.float64, torch.complex128)
        trained = [label for label in self.trained if wide.values[label].dtype in precise]
        blame = Failure("gradient", "fails in float64:", "Look at the backward function's dtypes.")
        found = self._attempt(blame, trained, case=wide) if trained else _Pass({}, {}, {})
        if not found.incoming or any(one.dtype not in precise for one in found.incoming.values()):
            return False
        differences = derivatives.FiniteDifferences(wide, found.incoming)
        for label in trained:
            gradient = self._zero_if_none(found, label, wide)
            if wrong := differences.first_wrong(label, gradient):
                place, claimed = element(label, wrong[0]), number_at(gradient, wrong[0])
                raise self._wrong_formula(
                    f"for {place} it gives {claimed}, and finite differences give {wrong[1]:.7g}"
                )
        return len(trained) == len(self.trained)

    def _check_layouts(self, first: _Pass) -> None:
        case, trained = self._case, self.trained
        incoming = " and ".join(
            dict.fromkeys(f"grad_{k.partition('[')[0]}" for k in first.incoming)
        )
        for kind, arrange in _ARRANGEMENTS.items():
            blame = Failure(
                "gradient",
                f"is wrong with {incoming} {kind}:",
                _STRIDES.format(incoming),
                self._arrays,
            )
            self._compare(blame, self._attempt(blame, trained, arrange), first)
            for name in dict.fromkeys(case.arrays[label].argument.name for label in case.values):
                layouts = {k: arrange(a) for k, a in case.arrays.items() if a.argument.name == name}
                if case.admits(layouts, with_copies=True):
                    shown = [case.arrays[k].describe(one) for k, one in list(layouts.items())[:4]]
                    blame = Failure(
                        "gradient",
                        f"is wrong with {name} {kind}:",
                        _STRIDES.format(f"the caller's own {name}"),
                        shown,
                    )
                    self._compare(blame, self._attempt(blame, trained, layouts=layouts), first)
        fault = f"is wrong with {incoming} expanded from one number, as sum() gives it:"
        blame = Failure("gradient", fault, _STRIDES.format(incoming), self._arrays)
        expanded = self._attempt(
            blame, trained, lambda one: Layout((0,) * len(one.shape)), is_constant=True
        )
        self._compare(blame, expanded, self._attempt(blame, trained, is_constant=True))

    def _check_frozen(self, first: _Pass) -> None:
        for frozen in self.trained[:16] if len(self.trained) > 1 else ():
            advice = "Look at what the backward function does with its needs_ parameters."
            blame = Failure("gradient", f"is wrong where {frozen} is frozen:", advice, self._arrays)
            others = [label for label in self.trained if label != frozen]
            self._compare(blame, self._attempt(blame, others), first)

    def run(self, labels: list[str], is_thorough: bool) -> None:
        """`labels` are those of the kernel's results."""
        case, progress = self._case, self._progress
        first = self._first_pass(is_thorough) if self.trained else None
        if not self.trained:
            is_operator = case.subject.definition is not None
            reason = "it has no backward function, or no input that could have a gradient"
            return progress.cannot_run(
                "gradient", reason if is_operator else "it is not an operator"
            )
        if first is None or case.subject.is_random or not progress.wants("gradient"):
            return progress.cannot_run("gradient", RANDOM)
        self._check_none_is_missing(first)
        for label, values in first.results.items():
            if label not in first.incoming and is_inexact(values.dtype):
                name = case.arrays[label].argument.name
                progress.note(
                    f"{name} has no gradient, since the backward function takes no grad_{name}"
                )
        has_reference = case.options.reference is not None
        compared = has_reference and self._compare_with_reference(first, labels)
        compared = compared or self._compare_with_differences()
        if is_thorough:
            self._check_layouts(first)
            self._check_frozen(first)
        if compared:
            return progress.passed("gradient")
        reason = (
            "its values were not checked, which needs a reference that autograd can differentiate,"
            " or a declaration that allows float64. The rest of that check passed"
        )
        progress.cannot_run("gradient", reason)


def _refuse_change(label: str, index: tuple[int, ...] | None) -> None:
    if index is not None:
        advice = f"Autograd or the caller may still need {label}, so write to a clone() of it."
        raise Failure("inputs", f"writes {element(label, index)} in its backward function", advice)
