"""Takes one example through the checks, thoroughly or quickly. Either gives all of its arrays."""

import torch

from .cases import Case
from .compiling import check_compiled
from .gradients import check_against_others, check_gradients, start_training
from .layout_checks import LayoutChecks
from .layouts import Array
from .memory_checks import MemoryChecks
from .references import check_reference, check_values
from .report import Progress
from .streams import check_stream

Arrays = dict[str, Array]


def _arrays(memory: MemoryChecks) -> Arrays:
    results = {label: Array.like(one, label, label) for label, one in memory.first.results.items()}
    return memory.first.allocated | results | memory.case.arrays


def _check_forward(case: Case, progress: Progress) -> None:
    memory = MemoryChecks(case, progress)
    memory.check_patterns()
    if case.options.reference is None or case.subject.is_random:
        reason = "none was given" if case.options.reference is None else "it draws random numbers"
        progress.cannot_run("reference", reason)
        progress.cannot_run("values", reason.replace("none", "no reference"))
    elif (known := check_reference(case, memory.first, progress)) and not case.kernel:
        # The backward pass may well ignore their gradients.
        case.traits.uncompared = memory.first.results.keys() - known
    LayoutChecks(memory).check_all()
    if progress.wants("stream"):
        check_stream(memory, progress)


def check_thoroughly(case: Case, progress: Progress, compiles: bool) -> Arrays:
    """Every check. It learns the case's traits."""
    _check_forward(case, progress)
    memory = start_training(case, progress) or MemoryChecks(case, progress)
    if memory.case.trained:
        case.traits.trained = list(memory.case.trained)
        memory.check_patterns()
        LayoutChecks(memory).check_all()
        if progress.wants("gradient"):
            check_gradients(memory, progress)
    if compiles and progress.wants("compile"):
        with torch.compiler.set_stance("default"):
            check_compiled(memory, progress)
    case, arrays = memory.case, _arrays(memory)
    del memory  # Its results may be large.
    if case.options.reference and not case.subject.is_random and progress.wants("values"):
        check_values(case, progress)
    if "overflow" in progress.ran and (not case.kernel or case.kernel.allows_long_array()):
        progress.note(
            "overflow did not try a contiguous array of over 2**31 elements; a Signature refuses"
            " one with index='int32'"
        )
    return arrays


def check_quickly(case: Case, progress: Progress, turn: int) -> Arrays:
    """Two runs, each with any backward pass, and the reference or else finite differences."""
    trained = [label for label in case.traits.trained if label in case.values]
    memory = MemoryChecks(case.training(trained if progress.wants("gradient") else []), progress)
    LayoutChecks(memory).check_quickly(turn)
    if not case.subject.is_random:
        check_against_others(memory, progress)
    return _arrays(memory)
