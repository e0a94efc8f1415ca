"""Compares the kernel with the caller's reference."""

import contextlib
import inspect
from typing import Any

import numpy as np
import torch

from .. import _native
from .cases import Case, Tensors, on_host, own_results
from .kernels import Named
from .report import Failure, Progress, error_text
from .tolerances import is_inexact


class ReferenceRaised(ValueError):
    pass


def in_float64(values: Tensors) -> Tensors:
    def wide(one: torch.Tensor) -> torch.Tensor:
        return one.to(torch.complex128 if one.is_complex() else torch.float64)

    return {k: wide(one) if is_inexact(one.dtype) else one for k, one in values.items()}


def _spelled(case: Case, named: Named) -> tuple[list[Any], Named]:
    """As the example was written, if the reference takes that, and else by its own names."""
    reference, parameters = case.options.reference, case.subject.heading.parameters
    assert reference is not None
    in_order: list[Any] = []
    by_name = dict(named)
    for name, p in parameters.items():
        in_order += named[name] if p.kind is p.VAR_POSITIONAL else [named.get(name)]
        by_name |= named[name] if p.kind is p.VAR_KEYWORD else {}
    args = in_order[len(case.subject.bound_to) :][: case.form.positional]
    kwargs = {name: by_name[name] for name in case.form.keywords}
    try:
        heading = inspect.signature(reference)
    except ValueError:  # Torch's own functions have none, and other names for their parameters.
        return [*args, *(named[name] for name in parameters if name in kwargs)], {}
    known = case.dims | by_name
    own = list(heading.parameters)
    rest = {name: known[name] for name in own[len(args) :] if name in known and name not in kwargs}
    needed = {
        n: v for n, v in rest.items() if heading.parameters[n].default is inspect.Parameter.empty
    }
    inputs = [named[name] for name in parameters if name in kwargs]
    forms: tuple[tuple[list[Any], Named], ...] = (
        (args, kwargs | needed),
        ([], {n: known[n] for n in own if n in known}),
        ([*args, *inputs], {}),
    )
    for form in forms:
        with contextlib.suppress(TypeError):
            heading.bind(*form[0], **form[1])
            if any(form) or not (args or kwargs):
                return form
    raise ValueError(
        f"the reference takes {heading}, but must take the example's arguments, which are for"
        f" {case.subject.name}{case.subject.heading}"
    )


def _by_label(case: Case, named: Named, returned: Any, labels: list[str]) -> dict[str, Any]:
    arguments = [one for one in case.kernel.rules.arguments if not one.spec.scratch]
    outputs = [one for one in arguments if one.spec.allocate]
    written = [one for one in arguments if one.spec.writes and not one.spec.allocate]
    if own := [label for label in labels if label not in case.arrays]:
        found = own_results(returned)
        if found.keys() != set(own):
            raise ValueError(f"the reference must return what the function does: {', '.join(own)}")
        return found | case.results_in(named, [None] * len(outputs))
    is_one_list = [bool(one.scope) for one in outputs or written] == [True]
    is_several = isinstance(returned, tuple | list) and not is_one_list
    values = list(returned) if is_several else [] if returned is None else [returned]
    if not values and all(
        named[one.name] is not None
        or one.name not in {case.arrays[k].argument.name for k in labels}
        for one in outputs
    ):
        values = [named[one.name] for one in outputs]
    if len(values) == len(outputs) + len(written):
        named = named | {
            one.name: new for one, new in zip(written, values[len(outputs) :], strict=True)
        }
    elif len(values) != len(outputs):
        wanted = ", ".join(one.name for one in outputs or written)
        raise ValueError(
            f"the reference returned {len(values)} results, but must return {wanted}; it may"
            " give None for one that should not be compared"
        )
    try:
        return case.results_in(named, values[: len(outputs)])
    except (IndexError, TypeError):
        raise ValueError(
            "the reference must return a list with each item of a list of outputs"
        ) from None


def call_reference(case: Case, inputs: Tensors, labels: list[str]) -> dict[str, Any]:
    """On the given inputs, which it may write. `labels` are those of the kernel's results."""
    arrays: dict[str, Any] = dict(inputs)
    for label, array in case.arrays.items():
        given = case.named.get(array.argument.name)
        if given is not None and label not in arrays:
            arrays[label] = torch.zeros(array.shape, dtype=array.dtype, device=array.device)
        if isinstance(
            given[array.item] if given is not None and array.item is not None else given, np.ndarray
        ):
            arrays[label] = _native.view(arrays[label]).numpy()
    named = case.arguments(arrays)
    args, kwargs = _spelled(case, named)
    case.options.randomness.reset()
    try:
        returned = case.options.reference(*args, **kwargs)  # type: ignore[misc]
    except Exception as error:
        raise ReferenceRaised(f"the reference raises {error_text(error)}") from error
    return _by_label(case, named, returned, labels)


def copies_on_device(case: Case, values: Tensors) -> Tensors:
    return {k: on_host(one).to(case.arrays[k].device) for k, one in values.items()}


def _expected(case: Case, values: Tensors, labels: list[str]) -> Tensors:
    found = call_reference(case, copies_on_device(case, values), labels)
    try:
        return {label: on_host(one) for label, one in found.items()}
    except (TypeError, BufferError) as error:
        raise ValueError(f"the reference must return arrays: {error}") from None


def note_if_too_small(
    case: Case,
    name: str,
    found: torch.Tensor,
    expected: torch.Tensor,
    steps: int,
    progress: Progress,
) -> None:
    # A few elements can be small by chance.
    if expected.numel() > 32 and case.tolerance.would_pass_zeros(found.dtype, expected, steps):
        progress.note(f"{name} is so small that zeros would pass; give a lower atol", name)


def check_reference(case: Case, results: Tensors, progress: Progress) -> None:
    expected = _expected(case, case.values, list(results))
    if results and not expected:
        raise ValueError("the reference returned nothing to compare; return the kernel's outputs")
    exact: Tensors | None = None
    for label, rough in expected.items():
        note_if_too_small(case, label, results[label], rough, 1, progress)
        if case.tolerance.difference(label, results[label], rough, steps=1) is None:
            continue
        if exact is None:
            exact = {}
            with contextlib.suppress(ValueError):
                exact = _expected(case, in_float64(case.values), list(results))
        if text := case.tolerance.difference_from_either(
            label, results[label], rough, exact.get(label), 1
        ):
            advice = (
                "Look at the kernel's arithmetic. If this is only rounding, pass rtol= and atol=."
            )
            arrays = [case.arrays[k].describe(one) for k, one in list(case.plainest.items())[:4]]
            raise Failure("reference", f"disagrees with the reference: {text}", advice, arrays)
    for label in results.keys() - expected.keys():
        name = case.arrays[label].argument.name
        progress.note(f"the reference gives nothing for {name}, so that was not compared")
    if any(one.numel() for one in expected.values()):
        progress.passed("reference")
    progress.cannot_run("reference", "there was no element to compare")
