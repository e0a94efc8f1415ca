"""Arithmetic on sizes and strides that may be symbolic, as csrc/contract does it on numbers."""

import functools
import importlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch

from .expressions import ARITHMETIC, COMPARISONS, DIVISIONS, Node
from .rules import Pattern

# Says whether a condition is known to hold. `bool` is one too, which raises where data decides.
Judge: TypeAlias = Callable[[Any], bool]


@functools.cache
def _symbolic_shapes() -> Any:
    """It loads SymPy, which an operator that is never traced should not wait for."""
    return importlib.import_module("torch.fx.experimental.symbolic_shapes")


def surely(condition: Any) -> bool:
    """Adds no guard."""
    return bool(_symbolic_shapes().statically_known_true(condition))


def guarded(condition: Any) -> bool:
    """For this trace, which then serves only sizes that agree. False where data decides."""
    return bool(_symbolic_shapes().guard_or_false(condition))


def decide(judge: Judge, condition: Any) -> bool | None:
    return True if judge(condition) else False if judge(torch.sym_not(condition)) else None


class Undecided(Exception):
    """Of a test that the judge cannot tell, or a name that may or may not have a value."""


def _apply(kind: str, judge: Judge, a: Any, b: Any) -> Any:
    if kind in COMPARISONS:
        if (verdict := decide(judge, COMPARISONS[kind](a, b))) is None:
            raise Undecided
        return int(verdict)
    if kind in DIVISIONS and surely(b == 0):
        raise ZeroDivisionError("divides by zero")
    if kind in DIVISIONS and judge is surely and not surely(b != 0):
        raise Undecided
    if kind == "cdiv" and not isinstance(a + b, int) and surely(b > 0):
        return (a + b - 1) // b
    result = {**ARITHMETIC, "min": torch.sym_min, "max": torch.sym_max}[kind](a, b)
    if type(result) is int and not -(2**63) <= result < 2**63:
        raise OverflowError("overflows int64")
    return result


def _next_power_of_2(judge: Judge, least: Any) -> int:
    """So a trace serves the sizes between two powers."""
    for exponent in range(63):
        if judge(least <= 2**exponent):
            if exponent and not judge(least > 2 ** (exponent - 1)):
                raise Undecided
            return 1 << exponent
    if judge(least > 2**62):
        raise OverflowError("overflows int64")
    raise Undecided


def _work_out(node: Node, leaf: Callable[[Node], Any], judge: Judge) -> Any:
    if not node.operands:
        value = node.value if node.kind == "number" else leaf(node)
        multiply = functools.partial(_apply, "*", judge)
        return functools.reduce(multiply, value, 1) if isinstance(value, tuple) else value
    if node.kind == "if":
        if (test := _work_out(node.operands[0], leaf, judge)) is None:
            return None
        return _work_out(node.operands[1 if _apply("!=", judge, test, 0) else 2], leaf, judge)
    if node.kind == "next_power_of_2":
        least = _work_out(node.operands[0], leaf, judge)
        return None if least is None else _next_power_of_2(judge, least)
    values: list[Any] = []
    if node.kind in ("and", "or"):
        for operand in node.operands:
            values.append(value := _work_out(operand, leaf, judge))
            is_last = len(values) == len(node.operands) and all(v is not None for v in values)
            if is_last or (
                value is not None and _apply("!=", judge, value, 0) == (node.kind == "or")
            ):
                return value
        return None
    fault = None  # It counts only once every name has proved to be known.
    for operand in node.operands:
        try:
            values.append(_work_out(operand, leaf, judge))
        except ArithmeticError as error:
            fault = fault or error
    if any(value is None for value in values):
        return None
    if fault:
        raise fault
    return _apply(node.kind, judge, *values)


def evaluate(node: Node, leaf: Callable[[Node], Any], judge: Judge) -> Any:
    """None where a name is unknown, or the judge cannot tell. May raise ArithmeticError."""
    try:
        return _work_out(node, leaf, judge)
    except Undecided:
        return None


@dataclass(frozen=True)
class Array:
    dtype: Any
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    device: Any
    is_new: bool = False

    def is_stride_unused(self, axis: int, judge: Judge) -> bool | None:
        tests = [self.shape[axis] <= 1, *(size == 0 for size in self.shape)]
        verdicts = [decide(judge, test) for test in tests]
        return True if True in verdicts else None if None in verdicts else False

    def has_strides(self, strides: Sequence[Any], judge: Judge) -> bool | None:
        """An item of None is free."""
        verdict: bool | None = True
        for axis, (found, wanted) in enumerate(zip(self.strides, strides, strict=True)):
            if wanted is None or surely(found == wanted):
                continue
            unused = self.is_stride_unused(axis, judge)
            same = unused or decide(judge, found == wanted)
            if same is False and unused is False:
                return False
            verdict = verdict if same else None
        return verdict

    def overlaps_itself(self, judge: Judge) -> bool:
        """Where the axes with shorter strides reach as far as one step."""
        taken = [a for a in range(len(self.shape)) if self.is_stride_unused(a, judge) is False]
        for axis in taken:
            step = self.strides[axis]
            shorter = (a for a in taken if a != axis and judge(self.strides[a] <= step))
            if judge(step <= sum(self.strides[a] * (self.shape[a] - 1) for a in shorter)):
                return True
        return False


def spread(pattern: Pattern, ndim: int) -> Iterator[tuple[int, Node]]:
    """Each single item, with its axis."""
    extra = ndim - len(pattern.items)
    for k, item in enumerate(pattern.items):
        yield (k if pattern.rest_at is None or k < pattern.rest_at else k + extra), item


def rest_of(pattern: Pattern, ndim: int) -> slice:
    start = pattern.rest_at or 0
    return slice(start, start + ndim - len(pattern.items))


def admits(pattern: Pattern, ndim: int) -> bool:
    return ndim == len(pattern.items) or (pattern.rest_at is not None and ndim > len(pattern.items))


def fastest_first(order: str, ndim: int) -> list[int]:
    backwards = list(range(ndim - 1, -1, -1))
    if order == "channels_last" and ndim > 1:
        return [1, *backwards[:-2], 0]
    return backwards[::-1] if order == "F" else backwards


def packed(shape: Sequence[Any], order: Sequence[int]) -> list[Any]:
    strides: list[Any] = [None] * len(shape)
    span = 1
    for axis in order:
        strides[axis], span = span, span * torch.sym_max(shape[axis], 1)
    return strides


def packed_like(shape: Sequence[Any], model: Array, judge: Judge) -> list[Any] | None:
    """As torch.empty_like orders the model. None where the judge cannot tell."""
    order = fastest_first("C", len(shape))
    for step in range(len(order)):
        at = step
        for before in reversed(range(step)):
            (a, m), (b, n) = (
                (model.strides[order[k]], model.shape[order[k]]) for k in (before, at)
            )
            if judge(a == 0) or judge(b == 0):
                continue
            if judge(a < b):
                break
            is_slower = judge(a > b) or (decide(judge, m > n) if judge(a == b) else None)
            if is_slower is None and judge is surely:
                return None
            if is_slower:
                order[before], order[at], at = order[at], order[before], before
    strides = packed(shape, order)
    # Torch keeps even the unused strides of a model that is packed.
    is_same = all(surely(a == b) for a, b in zip(shape, model.shape, strict=True))
    return list(model.strides) if is_same and model.has_strides(strides, judge) else strides
