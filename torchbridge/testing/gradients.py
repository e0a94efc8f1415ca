"""Checks the gradient that autograd gives, whoever supplies it."""

import re

import torch

from .cases import GRADIENT, Case, Tensors, random_like
from .differences import Evaluate, FiniteDifferences
from .layout_checks import LayoutChecks
from .layouts import Layout
from .memory_checks import MemoryChecks
from .references import check_reference, expected_of, in_float64
from .report import BrokenDevice, Failure, Progress, Unfit, error_text
from .runs import BackwardError, Outcome, attempt, cause_of, run
from .tolerances import element, is_inexact, number_at, wide

# How torch and torchbridge say that there is no gradient. The first is only a warning.
NO_AUTOGRAD_KERNEL = ".*an autograd kernel was not registered"
_NO_GRADIENT = re.compile(
    f"{NO_AUTOGRAD_KERNEL}|has no gradient|no autograd formula|derivative for .* is not implemented"
    r"|is incompatible with \.grad\(\)"
)
_MOST_FROZEN = 16


def _could_be_trained(case: Case) -> list[str]:
    """A module's parameters, and the inputs that require grad in the example, or else all."""
    marked = [label for label in case.with_data if case.originals[label].requires_grad]
    parameters = [k for k in case.labels("parameter") if case.originals[k].requires_grad]
    return (marked or case.with_data) + parameters


def _refusal(case: Case, label: str) -> str | None:
    """An error by which the function says that it has no gradient for this input."""
    try:
        run(case.training([label]))
    except Exception as error:
        cause, is_forward = cause_of(error), not isinstance(error, BackwardError)
        says_so = isinstance(cause, NotImplementedError) or _NO_GRADIENT.search(str(cause))
        if says_so or (is_forward and not (case.kernel and case.subject.operator)):
            return error_text(cause)
    return None


def start_training(case: Case, progress: Progress) -> MemoryChecks | None:
    """Runs both passes once. None if there is no gradient."""
    if (declaration := case.subject.declaration) and (
        reason := declaration.reason_for_no_gradient()
    ):
        progress.cannot_run("gradient", reason)
        return None
    trained = _could_be_trained(case)
    while trained:
        try:
            memory = MemoryChecks(case.training(trained), progress)
        except (Failure, Unfit) as failure:
            check = failure.check if isinstance(failure, Failure) else "call"
            if check not in ("call", "gradient") or isinstance(failure, BrokenDevice):
                raise
            refused = {label: text for label in trained if (text := _refusal(case, label))}
            if not refused and progress.wants("gradient"):
                raise
            trained = [label for label in trained if refused and label not in refused]
            for label, text in refused.items():
                if trained:
                    progress.note(f"it refuses a gradient for {label}: {text}", GRADIENT + label)
                else:
                    progress.cannot_run("gradient", f"it refuses one: {text}")
        else:
            if memory.first.differentiated:
                return memory
            progress.cannot_run("gradient", "no result requires grad")
            return None
    progress.cannot_run("gradient", "it has no input that could have a gradient")
    return None


def _has_slope(case: Case, first: Outcome, label: str) -> bool:
    """Whether results change in proportion to the input, and not by jumps as at a comparison."""
    values = case.values[label]
    step = wide(random_like(values, label, 0)).sgn() * wide(values).abs() / 16
    near, far = (
        attempt(case.training([]).with_values({label: (values + k * step).to(values.dtype)}))
        for k in (1, 2)
    )
    for name, old in [(name, first.results[name]) for name in first.differentiated]:
        if near and far and near.results[name].shape == far.results[name].shape == old.shape:
            short, long = (wide(one.results[name]) - wide(old) for one in (near, far))
            in_proportion = ((long - 2 * short).abs() < long.abs() / 4).sum()
            has_changed = case.tolerance.difference(name, far.results[name], old)
            if has_changed and 2 * in_proportion > long.count_nonzero():
                return True
    return False


def _by_differences(
    memory: MemoryChecks, precise: Case, evaluate: Evaluate, found: Tensors, labels: list[str]
) -> list[str]:
    """Holds the gradients in `found` to a function in float64. Gives the labels if it could."""
    case, first = memory.case, memory.first
    try:
        differences = FiniteDifferences(precise, first.differentiated, evaluate)
    except Unfit:
        return []
    # It may round to a narrower type, or know only float32 and take float64 for that.
    for label in first.differentiated:
        result = differences.results.get(label)
        if result is None or result.dtype not in (torch.float64, torch.complex128):
            return []
        if case.tolerance.for_gradients([]).difference(label, first.results[label], result):
            return []
    for label in labels:
        if wrong := differences.first_wrong(label, gradient := found[GRADIENT + label]):
            fault = (
                f"has a wrong gradient: for {element(label, wrong[0])} it gives"
                f" {number_at(gradient, wrong[0])}, and finite differences give {wrong[1]:.7g}"
            )
            advice = (
                "Look at the backward pass's arithmetic, and at the order of what it returns. If a"
                " result has no gradient, mark it as not differentiable."
            )
            raise Failure("gradient", fault, advice, case.described())
    return labels


def check_against_others(memory: MemoryChecks, progress: Progress) -> bool:
    """Compares each gradient with the first of these that has it. False if none has one.

    They are the reference's gradient, the function's finite differences, and the reference's.
    """
    case, first = memory.case, memory.first
    known = check_reference(case, first, progress) if case.options.reference else set()
    left = [k for k in case.trained if first.differentiated and GRADIENT + k not in known]
    all_wide = values = in_float64(case.values) if left else {}
    if kernel := case.kernel:
        allowed = {label: kernel.dtypes_for(case.arrays[label].name) for label in values}
        values = {k: one for k, one in values.items() if one.dtype in (allowed[k] or [one.dtype])}
    precise, labels = case.with_values(values), [label for label in left if label in values]
    if labels and precise.admits({}) and (found := attempt(precise)) and not found.stray_write:
        done = _by_differences(memory, precise, lambda c: run(c).results, found.results, labels)
        left = [label for label in left if label not in done]
    # The reference may have parameters of its own.
    labels = [label for label in left if case.arrays[label].role != "parameter"]
    if labels and case.options.reference:
        precise, of_reference = case.with_values(all_wide), lambda c: expected_of(c, first)
        done = _by_differences(memory, precise, of_reference, first.results, labels)
        left = [label for label in left if label not in done]
    return not left


def _check_expanded(case: Case, first: Outcome, progress: Progress) -> None:
    values = {label: case.values[label] for label in case.labels("incoming")}
    constant = case.with_values({k: v.new_full((), 0.75).expand_as(v) for k, v in values.items()})
    layouts = {label: Layout((0,) * one.ndim) for label, one in values.items()}
    who, kind = " and ".join(list(values)[:4]), "expanded from one number, as sum() gives it"
    memory = MemoryChecks(constant, progress)
    # Through a norm or a softmax, such a gradient cancels to nothing but rounding.
    memory.tolerance = case.tolerance.at_scale_of(
        [first.results[GRADIENT + k] for k in case.trained]
    )
    LayoutChecks(memory).check_one(who, kind, layouts)


def _check_frozen(case: Case, first: Outcome) -> None:
    for frozen in case.trained[:_MOST_FROZEN] if len(case.trained) > 1 else ():
        advice = "Look at what the backward pass does where an input needs no gradient."
        blame = Failure("gradient", f"is wrong where {frozen} is frozen:", advice, case.described())
        try:
            found = run(case.training([label for label in case.trained if label != frozen])).results
        except Exception as error:
            raise blame.about(f"it raises {error_text(cause_of(error))}") from error
        for label in [one for one in first.results if one in found]:
            if text := case.tolerance.difference(label, found[label], first.results[label]):
                raise blame.about(text)


def check_gradients(memory: MemoryChecks, progress: Progress) -> None:
    """All of the check, for a case that `start_training` has given."""
    case, first = memory.case, memory.first
    if case.subject.is_random:
        return progress.cannot_run("gradient", "it draws random numbers")
    for label in first.missing:
        if _has_slope(case, first, label):
            advice = (
                f"Return it. If {label} is never trained, raise NotImplementedError where it needs"
                " a gradient, or have only the example's other tensors require grad."
            )
            fault = f"has no gradient for {label}, though its result depends on that"
            raise Failure("gradient", fault, advice, case.described())
    explained = {*first.differentiated, *case.labels("state"), *case.traits.uncompared}
    for label, values in first.results.items():
        if label not in explained and is_inexact(values.dtype) and not label.startswith(GRADIENT):
            progress.note(f"{label.partition('[')[0] if case.kernel else label} has no gradient")
    is_compared = check_against_others(memory, progress)
    _check_expanded(case, first, progress)
    _check_frozen(case, first)
    if not any(case.values[label].any() for label in case.labels("incoming")):
        return progress.cannot_run("gradient", "it has no finite result to differentiate")
    if is_compared and any(case.values[label].numel() for label in case.trained):
        return progress.passed("gradient")
    reason = (
        "its values were not checked, which needs a reference, or a function that takes float64."
        " The rest of that check passed"
    )
    progress.cannot_run("gradient", reason)
