"""Calls the caller's reference, and compares the function with it."""

import contextlib
import sys
from collections.abc import Callable
from typing import Any

import torch

from .buffers import bits_of, first_index, on_host
from .cases import GRADIENT, INCOMING, Case, Tensors
from .declarations import Named
from .report import Failure, Progress, Unfit, error_text
from .runs import Outcome, run
from .subjects import heading_of, is_module
from .tolerances import element, is_inexact, is_ordinary, number_at, wide
from .trees import Copier, members, nodes

_MOST_INPUTS = 16  # That the values check changes, one at a time.
_HARD_VALUES: dict[str, Callable[[torch.Tensor], object]] = {
    "some elements of {} are 0": lambda values: values.view(-1)[::3].zero_(),
    "a row of {} is 0": lambda values: values.flatten(0, -2)[0].zero_(),
    # Enough that exp overflows in float32, and a square in float16.
    "the elements of {} are large": lambda values: values.add_(values.sgn()).mul_(200),
}


def in_float64(values: Tensors) -> Tensors:
    return {label: wide(one) for label, one in values.items() if is_inexact(one.dtype)}


def _spelled(case: Case, named: Named, tensors: Tensors) -> tuple[list[Any], Named]:
    """As the example was written, if the reference takes that, and else by its own names."""
    order = case.positional[len(case.subject.bound_to) :]
    args = [named[name] for name in order]
    kwargs = {name: named[name] for name in case.named if name not in case.positional}
    if (heading := heading_of(case.options.reference)) is None:
        # Torch's own functions have none, and other names for their parameters.
        declared = [kwargs[name] for name in case.subject.heading.parameters if name in kwargs]
        return ([*args, *declared], {}) if case.kernel else (args, kwargs)
    parameters = {label.removeprefix("self."): tensors[label] for label in case.inputs}
    known = case.dims | case.subject.defaults | parameters | named
    own = heading.parameters
    rest = [name for name in list(own)[len(args) :] if own[name].default is own[name].empty]
    forms: list[tuple[list[Any], Named]] = [
        (args, {name: known[name] for name in rest if name in known} | kwargs),
        ([], {name: known[name] for name in own if name in known}),
        ([*args, *kwargs.values()], {}),
    ]
    for form in forms:
        with contextlib.suppress(TypeError):
            heading.bind(*form[0], **form[1])
            if any(form) or not (args or kwargs):
                return form
    raise ValueError(
        f"the reference takes {heading}, but must take the example's arguments, which are"
        f" {', '.join([*order, *kwargs])}"
    )


def _with_our_parameters(module: Any, tensors: Tensors) -> Any:
    """A copy of a reference that is a module. It shares what the checked module has too."""
    by_id = {
        id(one): tensors[label]
        for label, one in nodes("self", module, set())
        if label in tensors and tensors[label].shape == getattr(one, "shape", None)
    }
    return Copier(module).copy(by_id)


def _paired(ours: Any, theirs: Any, may_lack: bool) -> dict[str, Any] | None:
    """The reference's results by our labels, or None if they are nested in another way.

    A declared function `may_lack` an output that was not asked for.
    """
    if ours is None or theirs is None:
        return None if torch.is_tensor(theirs) and not may_lack else {}
    items = members(theirs)
    if isinstance(ours, str) and items is None:
        return {ours: theirs}
    ours = {0: ours} if isinstance(ours, str) else ours
    items = {0: theirs} if items is None else items
    if len(items) != len(ours):
        return None
    found: dict[str, Any] = {}
    for key, other in zip(ours, items if items.keys() != ours.keys() else ours, strict=True):
        if (part := _paired(ours[key], items[other], may_lack)) is None:
            return None
        found |= part
    return found


def _by_label(case: Case, outcome: Outcome, returned: Any, tensors: Tensors) -> dict[str, Any]:
    """The reference may write its own arguments, or return their new values after the rest."""
    tree, groups = outcome.tree, dict[str, dict[int, str]]()
    in_tree = [one for _, one in nodes("", tree, set()) if isinstance(one, str)]
    for label in case.labels("written"):
        if label not in in_tree:
            group = groups.setdefault(case.arrays[label].name, {})
            group[len(group)] = label
    head = list(tree.values()) if isinstance(tree, dict) else [tree] if tree else []
    longer = dict(enumerate([*head, *groups.values()]))
    shapes = [tree, longer, {0: tree, **dict(enumerate(groups.values(), 1))}]
    if not in_tree:
        shapes = [dict(enumerate(groups.values())), *groups.values()]
    pairings = (_paired(shape, returned, bool(case.kernel)) for shape in shapes)
    found = next((one for one in pairings if one is not None), None)
    if found is None or (returned is None and not {*in_tree} <= tensors.keys()):
        wanted = ", ".join(in_tree or groups) or "None"
        count = len(members(returned) or [returned]) if returned is not None else 0
        raise ValueError(
            f"the reference returned {count} results, but must return {wanted}; it may give None"
            " for one that should not be compared"
        )
    for label in [one for one in outcome.results if one in tensors and one not in found]:
        must_write = case.arrays[label].role == "written" and (
            returned is None or bool(case.kernel)
        )
        if label not in case.values:  # An output that the example passes.
            found |= {label: tensors[label]} if returned is None else {}
        elif must_write or (bits_of(on_host(tensors[label])) != bits_of(case.values[label])).any():
            found[label] = tensors[label]
    return found


def expected_of(case: Case, outcome: Outcome) -> Tensors:
    """The reference's results, and any gradients that autograd can find for it."""
    tensors = {k: case.values[k].to(case.arrays[k].device, copy=True) for k in case.inputs}
    for label in [one for one in case.originals if one not in tensors]:
        array = case.arrays[label]
        tensors[label] = torch.zeros(array.shape, dtype=array.dtype, device=array.device)
    leaves = {label: tensors[label].requires_grad_() for label in case.trained}
    tensors |= {label: leaves[label].clone() for label in case.written if label in leaves}
    args, kwargs = _spelled(case, case.arguments(tensors), tensors)
    reference: Any = case.options.reference
    if is_module(reference):
        reference = _with_our_parameters(reference, tensors)
    case.options.randomness.reset()
    try:
        returned = reference(*args, **kwargs)
    except Exception as error:
        if case.trained:  # One in NumPy refuses a tensor that requires grad.
            return expected_of(case.training([]), outcome)
        raise Unfit(f"the reference raises {error_text(error)}") from error
    results = _by_label(case, outcome, returned, tensors)
    try:
        expected = {label: on_host(one) for label, one in results.items()}
    except (TypeError, BufferError) as error:
        raise ValueError(f"the reference must return arrays: {error}") from None
    outputs: Any = {label: results.get(label) for label in outcome.differentiated}
    if leaves and all(map(torch.is_tensor, outputs.values())):
        with contextlib.suppress(RuntimeError):
            expected |= _gradients(
                case, {k: v for k, v in outputs.items() if v.requires_grad}, leaves
            )
    return expected


def _gradients(case: Case, outputs: Tensors, leaves: Tensors) -> Tensors:
    """The reference may also use a module's own parameters. One that is not reached is left out."""
    seeds = [case.values[INCOMING + k].to(one) for k, one in outputs.items()]
    own = [(k, case.originals[k]) for k in case.labels("parameter") if k in leaves]
    sources = [*leaves.items(), *own]
    inputs = [one for _, one in sources]
    found = torch.autograd.grad([*outputs.values()], inputs, seeds, allow_unused=True)
    pairs = zip(sources, found, strict=True)
    return {GRADIENT + label: on_host(one) for (label, _), one in pairs if one is not None}


def _is_bfloat16_in_interpreter(case: Case) -> bool:
    triton = sys.modules.get("triton")
    is_interpreted = triton is not None and triton.knobs.runtime.interpret
    return is_interpreted and any(one.dtype == torch.bfloat16 for one in case.arrays.values())


def _advice(case: Case, outcome: Outcome, expected: Tensors, otherwise: str) -> str:
    if _is_bfloat16_in_interpreter(case):
        return (
            f"{otherwise} But Triton's interpreter does bfloat16 arithmetic on the raw bits, so a"
            " Triton kernel may be right. Test bfloat16 on a GPU, and other dtypes here."
        )
    atol = case.tolerance.atol_that_passes([(outcome.results[k], expected[k]) for k in expected])
    if atol is None:
        return otherwise
    return f"{otherwise} But this may be only rounding: at these sizes, atol={atol:g} would pass."


def check_reference(case: Case, outcome: Outcome, progress: Progress) -> set[str]:
    """Of the results, and of the gradients. Gives the labels that the reference has."""
    expected, exact = expected_of(case, outcome), None
    if outcome.results and not expected:
        raise ValueError("the reference returned nothing to compare; return the function's results")
    # Saved results were rounded, which shows where a gradient cancels, as that of softmax does.
    saved = [(case.values[INCOMING + k], outcome.results[k]) for k in outcome.saved]
    for_results, for_gradients = case.tolerance.for_results(), case.tolerance.for_gradients(saved)
    for label, rough in expected.items():
        found, is_gradient = outcome.results[label], label.startswith(GRADIENT)
        if not progress.wants("gradient" if is_gradient else "reference"):
            continue
        tolerance = for_gradients if is_gradient else for_results
        if tolerance.would_pass_zeros(found.dtype, rough):
            progress.note(f"{label} is so small that zeros would pass; give a lower atol", label)
        if tolerance.difference(label, found, rough) is None:
            continue
        if exact is None:
            exact = {}
            with contextlib.suppress(ValueError):
                exact = expected_of(case.with_values(in_float64(case.values)), outcome)
        if not (text := tolerance.difference_from_either(label, found, rough, exact.get(label))):
            continue
        if is_gradient:
            advice = "Look at the backward pass's arithmetic, and at the order of what it returns."
            blame = "gradient", f"has a wrong gradient: compared with the reference's, {text}"
        else:
            advice = "Look at the kernel's arithmetic."
            blame = "reference", f"disagrees with the reference: {text}"
        raise Failure(*blame, _advice(case, outcome, expected, advice), case.described())
    if not case.trained:
        explained = {*expected, *case.labels("state")}
        for label in [one for one in outcome.results if one not in explained]:
            name = case.arrays[label].name if label in case.arrays else label
            progress.note(f"the reference gives nothing for {name}, so that was not compared")
    results = [one for label, one in expected.items() if not label.startswith(GRADIENT)]
    if any(not one.isnan().all() if is_ordinary(one.dtype) else one.numel() for one in results):
        progress.passed("reference")
    progress.cannot_run("reference", "there was no number to compare")
    return set(expected)


def _check_finite(case: Case, where: str, progress: Progress) -> None:
    try:
        outcome = run(case)
        expected = expected_of(case, outcome)
    except Exception as error:  # Either may rightly refuse such values.
        return progress.note(f"values left out where {where}: {error_text(error)}", where)
    for label, theirs in expected.items():
        ours = outcome.results[label]
        if (
            not (is_ordinary(ours.dtype) and is_ordinary(theirs.dtype))
            or ours.shape != theirs.shape
        ):
            continue
        is_finite = theirs.abs() < min(torch.finfo(one.dtype).max for one in (ours, theirs)) / 4
        if (index := first_index(is_finite & ~ours.isfinite())) is not None:
            numbers = f"{number_at(ours, index)}, not {number_at(theirs, index)}"
            fault = f"is not finite where {where}: {element(label, index)} is {numbers}"
            advice = "Look for a log or a quotient of 0, and for an exp or a square that overflows."
            raise Failure("values", fault, advice, case.described())
        if is_finite.any():
            progress.passed("values")


def check_values(case: Case, progress: Progress) -> None:
    """A module's parameters stay as they are, since the reference may have its own."""
    for label in [one for one in case.with_data if case.values[one].numel()][:_MOST_INPUTS]:
        for text, change in _HARD_VALUES.items():
            if case.values[label].ndim > 1 or "row" not in text:
                changed = case.with_values({label: on_host(case.values[label])})
                change(changed.values[label])
                _check_finite(changed, text.format(label), progress)
    progress.cannot_run("values", "no floating-point result could be compared at other values")
