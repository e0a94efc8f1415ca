"""The outputs and copies of csrc/contract/plans.cpp, for sizes that may be symbolic."""

from dataclasses import replace
from typing import Any, NoReturn

import torch

from . import symbolic
from .expressions import Node
from .rules import Argument, Pattern
from .symbolic import Array, guarded, surely
from .traced_checks import MOST_CHOICES, Checker


class Planner(Checker):
    device_of_lists: Any = None  # The first that is not the CPU.

    def _members(self, scope: int, field: str) -> list[int]:
        """Those whose spec has this field, in the order that they are planned in."""
        all = self.rules.arguments
        found = [i for i, one in enumerate(all) if one.scope == scope and getattr(one.spec, field)]
        return sorted(found, key=lambda i: all[i].depth)

    def _fail_unknown(self, i: int, what: str, why: str) -> NoReturn:
        self.fail(i, f"its {what} is unknown, since {why}; pass that, or the output itself")

    def _non_negative(self, i: int, pattern: Pattern, item: Node, value: Any) -> Any:
        node = pattern.expressions[item.value].root if item.kind == "expression" else item
        if value is None:
            self._fail_unknown(i, "size", self.explain(node))
        if surely(value < 0):
            source = self.explain(node) or value
            self.fail(i, f"an output cannot have a negative size or stride: {source}")
        return value

    def _shape(self, i: int) -> tuple[Any, ...]:
        argument = self.rules.arguments[i]
        if (pattern := argument.shape) is None:
            if (model := self.first_present(argument.shape_like)) is None:
                self._fail_unknown(i, "size", f"{self.label(argument.shape_like[0])} is None")
            return self.arrays[model].shape
        rest = ()
        if pattern.rest_name is not None:
            if (rest := self.values.get(pattern.rest_name)) is None:  # type: ignore[assignment]
                self._fail_unknown(i, "size", self.explain(Node("name", pattern.rest_name)))
            for size in rest:
                self._non_negative(i, pattern, Node("name", pattern.rest_name), size)
        shape = [
            self._non_negative(i, pattern, item, self.value_of(pattern, item, bool))
            for item in pattern.items
        ]
        return (*shape[: pattern.rest_at or 0], *rest, *shape[pattern.rest_at or 0 :])

    def _plan_strides(self, i: int) -> None:
        argument, array = self.rules.arguments[i], self.arrays[i]
        shape, ndim, pattern = array.shape, len(array.shape), argument.strides
        strides: list[Any] = self.strides_like_model(i, guarded) or [None] * ndim
        span: Any = 1
        if pattern and symbolic.admits(pattern, ndim) and not argument.spec.contiguous:
            rest = None if pattern.rest_name is None else self.values.get(pattern.rest_name)
            if rest is not None and len(rest) == ndim - len(pattern.items):
                strides[symbolic.rest_of(pattern, ndim)] = [
                    None if surely(s < 0) else s for s in rest
                ]
            for axis, item in symbolic.spread(pattern, ndim):
                if (stride := self.value_of(pattern, item, bool)) is None:
                    continue
                strides[axis] = self._non_negative(i, pattern, item, stride)
                node = pattern.expressions[item.value].root if item.kind == "expression" else item
                if node.kind in ("number", "if") and guarded(stride == 1):
                    span = torch.sym_max(span, shape[axis])
        for axis in symbolic.fastest_first(argument.order, ndim):
            if strides[axis] is None:
                strides[axis], span = span, span * torch.sym_max(shape[axis], 1)
            else:
                span = torch.sym_max(span, strides[axis] * shape[axis])
        self.arrays[i] = replace(array, strides=tuple(strides), is_new=True)

    def _device(self, argument: Argument) -> torch.device:
        devices = [array.device for array in self.arrays.values()] + [self.device_of_lists]
        if any(device and device.type == "meta" for device in devices):
            return torch.device("meta")
        if argument.device_type == "cpu":
            return torch.device("cpu")
        if argument.device_index is not None:
            return torch.device(argument.device_type, argument.device_index)
        if self.leader:
            return torch.device(self.leader[1])
        shared = next((one for one in devices if one and one.type != "cpu"), torch.device("cpu"))
        if argument.device_type in ("", shared.type):
            return shared
        return torch.empty_strided((), (), device=argument.device_type).device  # The current one.

    def _plan_output(self, i: int) -> None:
        argument = self.rules.arguments[i]
        dtype, text = self.model_dtype(argument)
        if dtype is None and len(argument.dtypes) != 1:
            self._fail_unknown(i, "dtype", "all that it is like is None")
        if dtype is not None and argument.dtypes and all(dtype != d.torch for d in argument.dtypes):
            self.fail(i, f"expected dtype {argument.dtypes_text}, got {text}")
        dtype = argument.dtypes[0].torch if dtype is None else dtype
        self.arrays[i] = Array(dtype, self._shape(i), (), self._device(argument))
        self._plan_strides(i)
        self.check_argument(i)

    def is_wanted(self, i: int, is_passed: bool) -> bool:
        argument = self.rules.arguments[i]
        if not (wanted := argument.wanted):
            return True
        if (holds := self.evaluate(wanted, bool)) is not None and bool(holds != 0):
            return True
        if not is_passed:
            return False
        raise ValueError(
            f"{argument.name}: this output exists only where {wanted.text}, but"
            f" {self.explain(wanted.root)}; leave it out"
        )

    def _has_its_layout(self, i: int) -> bool | None:
        argument, array, judge = self.rules.arguments[i], self.arrays[i], self.chooser
        verdicts = [self.is_packed(i, judge)]
        if argument.order_like:
            like = self.strides_like_model(i, judge)
            verdicts.append(None if like is None else array.has_strides(like, judge))
        if (pattern := argument.strides) and symbolic.admits(pattern, len(array.shape)):
            wanted: list[Any] = [None] * len(array.shape)
            for axis, item in symbolic.spread(pattern, len(array.shape)):
                is_known = item.kind == "number" or not self.unused
                if is_known and not array.is_stride_unused(axis, judge):
                    wanted[axis] = self.value_of(pattern, item, judge)
            verdicts.append(array.has_strides(wanted, judge))
        return False if False in verdicts else None if None in verdicts else True

    def _plan_copy(self, i: int) -> None:
        argument, array = self.rules.arguments[i], self.arrays[i]
        is_chosen = (
            argument.choice is not None
            and self.copies >> min(argument.choice, MOST_CHOICES - 1) & 1
        )
        fits = not is_chosen and self._has_its_layout(i)
        is_concrete = all(type(n) is int for n in (*array.shape, *array.strides))
        if not fits and not self.is_exact and not (fits is False and is_concrete):
            # No output depends on it, so its layout is not worth a guard.
            self.maybe_copied.add(i)
            for name in argument.strides.given_names if argument.strides else ():
                self.doubt(name)
            return
        if not fits:
            self._plan_strides(i)
        self.check_layout(i)

    def _attempt(self, scope: int) -> None:
        for i in sorted(self.arrays):
            if self.rules.arguments[i].scope == scope:
                self.check_argument(i)
        for i in self._members(scope, "copy"):
            if i in self.arrays:
                self._plan_copy(i)
        self.check_relations(scope)
        outputs = self._members(scope, "allocate")
        for i in outputs:
            is_wanted = i in self.lists if scope else self.is_wanted(i, i in self.arrays)
            if is_wanted and i not in self.arrays:
                self._plan_output(i)
        if outputs:
            self.check_relations(scope)

    def solve_layouts(self, scope: int) -> "Planner":
        """The first mix of choices that passes, as in the real call."""
        all = self.rules.arguments
        choices = sum(one.choice is not None for one in all if one.scope == scope)
        most_unused, fault = 0, None
        for copies in range(2 ** min(choices, MOST_CHOICES)):
            own_strides = 0
            while own_strides < 2 ** min(most_unused, MOST_CHOICES):
                attempt: Planner = self.fork()
                attempt.own_strides, attempt.copies, attempt.unused = own_strides, copies, 0
                try:
                    attempt._attempt(scope)
                except ValueError as error:
                    fault = fault if own_strides else error
                else:
                    return attempt
                most_unused, own_strides = max(most_unused, attempt.unused), own_strides + 1
        raise fault or AssertionError
