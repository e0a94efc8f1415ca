"""check(): reads its arguments, and the parameters of each example that is a function."""

import inspect
import numbers
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch

from .._operator.schemas import literal_choices
from . import generated
from .cases import Case, Options, Traits
from .declarations import ANY_DTYPE, Kernel
from .examples import check_thoroughly
from .gradients import NO_AUTOGRAD_KERNEL
from .randomness import Randomness
from .report import CHECKS, Failure, Progress, Report, Unfit
from .sizes import TUPLES, Picker, Sizes, is_size
from .subjects import Subject, is_module
from .sweeps import Sweep

_Given = dict[str, list[Any]]
_VALUES = {"int": None, "tuple": TUPLES, "bool": (False, True)}


def _picker(kernels: Sequence[Kernel], kinds: dict[str, Any], given: _Given) -> Picker:
    """A kind is "int", "tuple", "bool", "dtype", or a list of choices."""
    values: dict[str, Sequence[Any] | None] = {}
    for name, kind in kinds.items():
        if kind == "dtype":
            kind = [one for kernel in kernels for one in kernel.dtypes_to_try()] or ANY_DTYPE
        values[name] = given.get(name) or (
            _VALUES[kind] if isinstance(kind, str) else [*dict.fromkeys(kind)]
        )
    options = [
        name
        for name, kind in kinds.items()
        if kind not in ("int", "tuple") or not all(map(is_size, given.get(name, ())))
    ]
    judges = [kernel.judge_of(kinds) for kernel in kernels]

    def fits(sizes: Sizes) -> bool:
        return not judges or any(judge(sizes) for judge in judges)

    for name in kinds.keys() & given.keys():
        if unfit := [one for one in given[name] if not fits({name: one})]:
            raise ValueError(f"sizes has {name}={unfit[0]!r}, which the declaration does not allow")
    listed = {*given, *options} - ({"dtype"} - given.keys())
    numbers = {one for kernel in kernels for one in kernel.numbers()}
    return Picker(values, options, listed, fits, numbers)


def _kinds_of_parameters(
    subject: Subject, make: Callable[..., Any], given: _Given
) -> dict[str, Any]:
    kernels = subject.declaration.kernels if subject.declaration else []
    declared = {d.name: d.type for one in kernels for d in one.rules.dimensions if d.name}
    known = {name: kind for name, kind in declared.items() if kind in _VALUES} | {"dtype": "dtype"}
    kinds: dict[str, Any] = {}
    for name, p in inspect.signature(make).parameters.items():
        if p.kind not in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY):
            raise ValueError(f"the example's function takes {p}; give each size a plain parameter")
        choices = literal_choices(p.annotation, make)
        if not choices and p.default is not p.empty and name not in given:
            continue
        choices = choices or subject.choices_of(name)
        if p.annotation in (bool, "bool") or choices:
            kinds[name] = choices or "bool"
        elif name in known or name in given:
            kinds[name] = known.get(name, "int")
        elif name == "device" or p.annotation not in (p.empty, int, "int"):
            raise ValueError(
                f"the example's function takes {p}, which is no size; give it a default, or give"
                " its values in sizes="
            )
        elif not kernels:
            kinds[name] = "int"
        else:
            raise ValueError(
                f"the example's function takes {p}, which the signature of {subject.name} does not"
                f" declare as a dimension; it may take {', '.join(known)}, or what sizes= names"
            )
    return kinds


def _sweeps(
    subject: Subject, examples: Sequence[Any], given: _Given, progress: Progress
) -> list[Any]:
    """For each example that is a function, or for each device if there is no example at all."""
    kernels = subject.declaration.kernels if subject.declaration else []
    found = [
        (kernels, one, _kinds_of_parameters(subject, one, given))
        for one in examples
        if _is_maker(one)
    ]
    if not examples:
        found = [([kernel], *made) for kernel, made in generated.generators(subject, progress)]
    names = list(dict.fromkeys(name for *_, kinds in found for name in kinds))
    if unknown := [name for name in given if name not in names]:
        raise ValueError(
            f"sizes has {unknown[0]!r}, but no example is a function with that parameter"
            + (f"; it may have {', '.join(names)}" if names else "")
        )
    return [(make, _picker(some, kinds, given)) for some, make, kinds in found]


def _is_maker(example: Any) -> bool:
    return callable(example) and not is_module(example)


def _check_fixed(subject: Subject, options: Options, progress: Progress, example: Any) -> None:
    try:
        case = Case(subject, options, example, Traits())
        sizes = case.kernel.sizes_in(case.dims) if case.kernel else {}
        check_thoroughly(case, progress, compiles=True)
    except Failure as failure:
        raise failure.as_error(subject.name, "The example's sizes", sizes) from failure.__cause__
    except Unfit as error:
        raise ValueError(
            f"{error}. An example is a tuple of a call's arguments, a dict of them, or a function"
            " that makes either"
        ) from error.__cause__
    progress.finish_example(sizes)


def _parse_skip(skip: Any) -> list[str]:
    names = skip.replace(",", " ").split() if isinstance(skip, str) else _listed(skip or ())
    for name in names:
        if name not in CHECKS:
            raise ValueError(f"skip has {name!r}, which is not one of {', '.join(CHECKS)}")
    return names


def _listed(values: Any) -> list[Any]:
    values = values.tolist() if hasattr(values, "tolist") else values
    is_one = isinstance(values, str) or not isinstance(values, Iterable)
    return [values] if is_one else list(values)


def _parse_size(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_parse_size, value))
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        return value
    return int(value)


def _parse_sizes(sizes: Any) -> _Given:
    if not isinstance(sizes, Mapping | None):
        raise ValueError(f"sizes must be a dict such as {{'D': [64, 65]}}, got {sizes!r:.50}")
    given = {name: list(map(_parse_size, _listed(some))) for name, some in (sizes or {}).items()}
    if empty := [name for name, values in given.items() if not values]:
        raise ValueError(f"sizes has no value for {empty[0]}; give one, or leave that name out")
    return given


def _parse_tolerance(value: Any, name: str) -> float | None:
    if value is not None and not (isinstance(value, numbers.Real) and float(value) >= 0):
        raise ValueError(f"{name} must be None or a number that is not negative, got {value!r:.50}")
    return None if value is None else float(value)


def check(
    function: Callable[..., Any],
    *examples: Any,
    reference: Callable[..., Any] | None = None,
    writes: Iterable[str | int] = (),
    sizes: Mapping[str, Iterable[Any]] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    skip: Iterable[str] = (),
    seed: int = 0,
) -> Report:
    """Tests a function of tensors, an operator or a module for memory, layout and gradient bugs.

    An example is a tuple of arguments, a dict of them, or a function that makes either. This picks
    sizes for that function's parameters, and `sizes` replaces the values of any. `reference` takes
    an example's arguments and returns the right results. `writes` has the arguments that the
    function may write, by name or position. `skip` names checks to leave out.

    Raises AssertionError for a bug in the function or its declaration, and ValueError for a wrong
    use of check() itself. Otherwise it returns a report of what ran.
    """
    subject, progress = Subject(function, writes), Progress(_parse_skip(skip))
    if reference is not None and not callable(reference):
        raise ValueError("reference must be a function that takes an example's arguments")
    if not isinstance(seed, numbers.Integral):
        raise ValueError(f"seed must be an int, got {seed!r:.50}")
    tolerances = _parse_tolerance(rtol, "rtol"), _parse_tolerance(atol, "atol")
    sweeps = _sweeps(subject, examples, _parse_sizes(sizes), progress)
    with (
        Randomness(int(seed) % 2**63) as randomness,
        torch.inference_mode(False),
        torch.enable_grad(),
        warnings.catch_warnings(),
        # So many layouts would use up a compiled function's recompilations for good.
        torch.compiler.set_stance("force_eager"),
    ):
        warnings.filterwarnings("error", NO_AUTOGRAD_KERNEL)
        options = Options(reference, *tolerances, randomness)
        for example in examples:
            if not _is_maker(example):
                _check_fixed(subject, options, progress, example)
        for make, picker in sweeps:
            Sweep(subject, options, make, picker).run(progress)
    if not sweeps and not subject.declaration:
        progress.note("only the example's own sizes were tried; a function of sizes gets many")
    report = progress.report(subject.name)
    if not report.ran:
        reasons = "; ".join(f"{name}: {text}" for name, text in report.not_run.items())
        raise ValueError(f"no check could run on {subject.name}; {reasons}")
    return report
