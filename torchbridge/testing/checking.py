"""check(): reads its arguments, and takes each example through the checks."""

import inspect
import numbers
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from .. import _native
from . import generated
from .cases import Case, Form, Options
from .compiling import check_compiled
from .gradients import GradientCheck
from .kernels import Subject
from .memory_checks import RANDOM, MemoryChecks
from .randomness import Randomness
from .references import ReferenceRaised, check_reference
from .report import CHECKS, Failure, Progress, Report, error_text
from .sizes import Picker, Sizes

# A dimension grows no further once its example has taken this long, or this much memory.
_MOST_SECONDS, _MOST_BYTES = 0.5, 2**21
_SHARES = 4  # Most sizes get only one in so many of the layouts, each time another.


def _check_case(
    case: Case, progress: Progress, is_thorough: bool = True, compiles: bool = False
) -> None:
    memory = MemoryChecks(case, progress)
    memory.check_plainest()
    if case.options.reference is None or case.subject.is_random:
        progress.cannot_run("reference", RANDOM if case.options.reference else "none was given")
    elif progress.wants("reference"):
        check_reference(case, memory.results, progress)
    memory.check_layouts((0, 1) if is_thorough else (progress.examples, _SHARES))
    if is_thorough and progress.wants("overflow"):
        memory.check_overflow()
    if is_thorough and progress.wants("stream"):
        memory.check_stream()
    labels, gradients = list(memory.results), GradientCheck(case, progress)
    del memory
    gradients.run(labels, is_thorough)
    if compiles and progress.wants("compile"):
        check_compiled(case, gradients.trained, progress)
    progress.examples += 1


def _case_of(subject: Subject, options: Options, example: Any) -> Case:
    """Raises ValueError if the example does not fit."""
    args = (
        example
        if isinstance(example, tuple | list)
        else ()
        if isinstance(example, Mapping)
        else (example,)
    )
    kwargs = dict(example) if isinstance(example, Mapping) else {}
    try:
        return Case(subject, options, subject.read(args, kwargs), Form(len(args), tuple(kwargs)))
    except (TypeError, ValueError, BufferError) as error:
        raise ValueError(
            f"the example does not fit the declaration of {subject.name}: {error}. An example is a"
            " tuple of a call's arguments, a dict of them, or a function that makes either"
        ) from None


def _raise(failure: Failure, case: Case, heading: str, sizes: str) -> None:
    last_line = f"{heading}: {sizes}" if sizes else ""
    raise AssertionError(failure.message(case.subject.name, last_line)) from failure.__cause__


def _in_words(sizes: Sizes) -> str:
    return ", ".join(f"{name}={value}" for name, value in sizes.items())


class _Sweep:
    """Takes an example that is a function through many sizes."""

    def __init__(
        self,
        subject: Subject,
        options: Options,
        progress: Progress,
        make: Callable[..., Any],
        picker: Picker,
    ) -> None:
        self._subject, self._options, self._progress = subject, options, progress
        self._make, self._picker, self._done = make, picker, set[object]()

    def _case(self, sizes: Sizes) -> Case:
        self._options.randomness.reset()
        try:
            example = self._make(**sizes)
        except Exception as error:
            raise ValueError(
                f"the function that makes the example raises {error_text(error)}"
            ) from error
        return _case_of(self._subject, self._options, example)

    def _start(self) -> Sizes:
        first = None
        for sizes in self._picker.starts():
            try:
                self._case(sizes)
            except ValueError as error:
                first = first or (sizes, error)
            else:
                return sizes
        if first is None:
            raise ValueError(
                f"check() found no small sizes that fit the conditions of {self._subject.name};"
                " pass an example with fixed sizes"
            )
        raise ValueError(f"for {_in_words(first[0]) or 'its only call'}, {first[1]}") from first[
            1
        ].__cause__

    def _shrink(self, failure: Failure, case: Case, sizes: Sizes) -> None:
        alone = Progress(set(CHECKS) - {failure.check})
        deadline = time.monotonic() + 10 * _MOST_SECONDS
        for name in sizes if failure.check != "compile" else ():
            for smaller in self._picker.smaller(sizes, name):
                if time.monotonic() > deadline:
                    break
                try:
                    _check_case(trial := self._case(smaller), alone)
                except Failure as found:
                    if found.check == failure.check:
                        failure, case, sizes = found, trial, smaller
                        break
                except ValueError:
                    continue
        _raise(failure, case, "The smallest sizes that show it", _in_words(sizes))

    def _try(self, sizes: Sizes, is_thorough: bool, is_first: bool = False) -> bool:
        """False if larger sizes would cost too much."""
        if (key := tuple(sizes.items())) in self._done:
            return True
        self._done.add(key)
        began = time.monotonic()
        try:
            case = self._case(sizes)
        except ValueError as error:
            self._progress.note(
                f"some sizes were left out, such as {_in_words(sizes)}: {error}".partition(
                    ". An example"
                )[0],
                "unfit",
            )
            return True
        try:
            _check_case(case, self._progress, is_thorough, compiles=is_first)
        except Failure as failure:
            self._shrink(failure, case, sizes)
        except ReferenceRaised as error:
            if is_first:
                raise
            self._progress.note(
                f"some sizes were left out, such as {_in_words(sizes)}: {error}", "reference"
            )
        return is_thorough or (
            time.monotonic() - began < _MOST_SECONDS and case.nbytes < _MOST_BYTES
        )

    def run(self) -> None:
        start, picker = self._start(), self._picker
        self._try(start, True, is_first=True)
        dtypes = (
            [start["dtype"], *(d for d in picker.dtypes if d != start["dtype"])]
            if "dtype" in start
            else [None]
        )
        for turn, dtype in enumerate(dtypes):
            own = start | ({"dtype": dtype} if dtype else {})
            self._try(own, True)
            for name in (one for one in start if one != "dtype"):
                # Each further dtype takes a third of the sizes.
                for sizes in list(picker.along(own, name))[turn % 3 :: 3 if turn else 1]:
                    is_edge = type(sizes[name]) is bool or sizes[name] in (1, ())
                    if not self._try(sizes, is_edge):
                        self._progress.note(
                            f"{name} went no further than {sizes[name]}, to save time and memory",
                            name,
                        )
                        break
        for sizes in picker.mixes(start):
            self._try(sizes, False)
        for sizes in picker.empties(start):  # Last, since an overrun may crash at a null pointer.
            self._try(sizes, False)


def _kinds_of_parameters(subject: Subject, make: Callable[..., Any]) -> dict[str, str]:
    known = {
        d.name: d.type
        for k in subject.kernels
        for d in k.rules.dimensions
        if d.name and d.type in ("int", "bool", "tuple")
    }
    known["dtype"] = "dtype"
    kinds = {}
    for name, p in inspect.signature(make).parameters.items():
        if (
            name in known
            and p.default is p.empty
            and p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
        ):
            kinds[name] = known[name]
        elif p.default is p.empty:
            raise ValueError(
                f"the example's function takes {p}, which the signature of {subject.name} does not"
                f" declare as a dimension; it may take {', '.join(known)}"
            )
    return kinds


def _check_example(subject: Subject, options: Options, progress: Progress, example: Any) -> None:
    if callable(example):
        picker = Picker(
            subject.kernels, _kinds_of_parameters(subject, example), options.randomness.seed
        )
        return _Sweep(subject, options, progress, example, picker).run()
    case = _case_of(subject, options, example)
    try:
        _check_case(case, progress, compiles=True)
    except Failure as failure:
        _raise(failure, case, "The example's sizes", case.sizes())


def _check_generated(subject: Subject, options: Options, progress: Progress) -> None:
    for kernel in subject.kernels:
        named = [one.device_type for one in kernel.rules.arguments if one.device_type]
        for device in kernel.devices or [next((one for one in named if one != "cpu"), "cpu")]:
            if device == "cpu" or torch.get_device_module(device).is_available():
                make, kinds = generated.generator_for(subject, kernel, device)
                _Sweep(
                    subject,
                    options,
                    progress,
                    make,
                    Picker([kernel], kinds, options.randomness.seed),
                ).run()
            else:
                progress.note(f"its kernel for {device} did not run, since there is no such device")
    if not progress.examples:
        raise ValueError(f"{subject.name} has no kernel for any device that is here")


def _parse_skip(skip: Any) -> list[str]:
    names = skip.replace(",", " ").split() if isinstance(skip, str) else list(skip or ())
    for name in names:
        if name not in CHECKS:
            raise ValueError(f"skip has {name!r}, which is not one of {', '.join(CHECKS)}")
    return names


def _parse_tolerance(value: Any, name: str) -> float | None:
    if value is not None and not (isinstance(value, numbers.Real) and float(value) >= 0):
        raise ValueError(f"{name} must be None or a number that is not negative, got {value!r:.50}")
    return None if value is None else float(value)


def check(
    function: Callable[..., Any],
    *examples: Any,
    reference: Callable[..., Any] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    skip: Iterable[str] = (),
    seed: int = 0,
) -> Report:
    """Tests that a decorated function or an operator keeps to its declaration.

    An example is a tuple of arguments, a dict of them, or a function that makes either. That
    function's parameters name dimensions, for which this picks sizes, or `dtype`. `reference`
    takes an example's arguments and returns the right outputs. `skip` names checks to leave out.

    Raises AssertionError for a bug in the kernel or its declaration, and ValueError for a wrong
    use of check() itself. Otherwise it returns a report of what ran.
    """
    subject, progress = Subject(function), Progress(_parse_skip(skip))
    if reference is not None and not callable(reference):
        raise ValueError("reference must be a function that takes an example's arguments")
    tolerances = _parse_tolerance(rtol, "rtol"), _parse_tolerance(atol, "atol")
    seed = _native.parse_int64(seed, "seed") % 2**63
    with Randomness(seed) as randomness, torch.inference_mode(False), torch.enable_grad():
        options = Options(reference, *tolerances, randomness)
        for example in examples:
            _check_example(subject, options, progress, example)
        if not examples:
            _check_generated(subject, options, progress)
    report = progress.report(subject.name)
    if not report.ran:
        raise ValueError(f"no check could run on {subject.name}; skip fewer of them")
    return report
