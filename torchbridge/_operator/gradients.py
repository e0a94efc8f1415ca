"""Decides which node a call needs, and makes it where the dispatcher cannot."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from .. import _native
from . import nodes, other_kernels
from .definition import Definition, lock
from .dispatch import call_operator, suffix_for, with_names
from .nodes import Node
from .overloads import packed, tensors_in
from .refusals import Refusal, has_gradients

_refusal = functools.cache(Refusal)  # Each makes a class.


def choose_node(
    name: str, formula: Node | None, obstacle: str, written: Mapping[str, Any], has_lists: bool
) -> Node:
    """The three rules, for any call in which autograd records and some argument requires grad.

    An `obstacle` says what keeps this call from having a gradient, whatever the formula.
    """
    if formula is not None and not obstacle:
        return formula
    reason = f"{name} has no gradient{obstacle}"
    if not obstacle:
        reason += "; declare one with @backward, or detach its inputs"
    for argument, value in written.items():
        if any(map(has_gradients, tensors_in([value]))):
            raise RuntimeError(
                f"{name} cannot write {argument} while autograd records and an argument requires"
                " grad. If the write needs no gradient, as for a cache, call it under"
                f" torch.no_grad(), or detach() each argument. If it needs one: {reason}"
            )
    return _refusal(name, reason, has_lists)


def node_for(
    definition: Definition, named: Mapping[str, Any], obstacle: str = "", suffix: str = ""
) -> Node:
    """For a call of the schema with that suffix. `named` may lack outputs that were not passed."""
    main = definition.main
    written = {one: named[one] for one in main.mutated + main.results if named.get(one) is not None}
    passed = [one for one in main.results if one in written]
    if passed and not obstacle:
        obstacle = f" if you pass {passed[0]}=; let the call allocate that, and declare @backward"
    elif suffix:
        obstacle = f" as {definition.name}{suffix}; call it by its own name"
    with lock:
        node = choose_node(definition.name, definition.formula, obstacle, written, main.has_lists)
        if node is definition.formula or not (obstacle or main.mutated):
            definition.apply_node = node.apply  # Any such call would get the same.
    return node


def has_other_gradient(definition: Definition, suffix: str) -> bool:
    """Whether torch.library has given it one that holds. A formula replaces an earlier one."""
    formula = None if suffix else definition.formula
    if formula is not None and formula.replaces:
        return False
    has_one = other_kernels.is_registered(definition, suffix, "Autograd")
    if has_one and formula is not None:
        raise RuntimeError(
            f"{definition.name} has one gradient from @backward and another from torch.library;"
            " keep only one, and restart Python"
        )
    return has_one


def run_with_node(definition: Definition, *inputs: Any) -> Any:
    """For the fast path, until the definition has the node."""
    return node_for(definition, with_names(definition, inputs)).apply(definition.run, *inputs)


class UnderTransform(RuntimeError):
    """Our kernel for autograd raises this, since torch.func takes no node from there."""

    def __init__(self, name: str, values: Sequence[Any]) -> None:
        super().__init__(
            f"torch.func can differentiate {name} only by @backward, and not through torch.ops or a"
            " saved graph; call the decorated function"
        )
        self.dtypes = [nodes.each_tensor(lambda one: one.dtype, value) for value in values]


def _cast(value: Any, dtype: Any) -> Any:
    if isinstance(dtype, list):
        return [_cast(*pair) for pair in zip(value, dtype, strict=True)]
    return value if dtype is None else value.to(dtype)


def _learned_number(definition: Definition, values: Sequence[Any]) -> str | None:
    """Torch.ops would take a tensor's value for a number, and drop its derivatives."""
    for name, value in zip(definition.main.order, values, strict=False):
        if definition.main.types[name].kind != "Tensor" and (numbers := tensors_in([value])):
            if _native.forward_mode_active():  # A node raises at a tangent of any transform.
                refusal = Refusal(definition.name, "")
                refusal.apply_anywhere(lambda *_: None, numbers, is_transformed=True)
            if nodes.requires_grad(numbers):
                return name
    return None


def _with_node(definition: Definition, run: nodes.Run, values: Sequence[Any], obstacle: str) -> Any:
    names, named = definition.main.results, with_names(definition, values)
    results = node_for(definition, named, obstacle).apply_anywhere(
        run, *values, is_transformed=True
    )
    outputs = zip(names, results if len(names) > 1 else [results], strict=False)
    # For an output that was passed, autograd returns an alias.
    return packed([new if named[name] is None else named[name] for name, new in outputs])


def call_from_outside(definition: Definition, *values: Any, is_compiled: bool | None = None) -> Any:
    """By torch.ops, with any node that could not be made inside the dispatcher."""
    run = functools.partial(call_operator, definition, is_compiled=is_compiled)
    number, tensors = _learned_number(definition, values), tensors_in(values)
    if not torch.is_grad_enabled() or not definition.handles:
        return run(*values)
    if number:
        remedy = f"pass {number}.detach(), or declare it with a Spec"
        obstacle = f" where it takes {number} as a plain number; {remedy}"
        return _with_node(definition, run, values, obstacle)
    if not _native.any_requires_grad(nodes.wrappers(tensors)):
        return run(*values)
    suffix = suffix_for(definition, with_names(definition, values))
    may_be_cast = not suffix and other_kernels.autocast_rule_applies(definition, tensors)
    if has_other_gradient(definition, suffix) or may_be_cast:
        # Only a call can show whether the node is ours to make, and how a rule casts its inputs.
        try:
            return run(*values)
        except UnderTransform as error:
            values = _cast(values, error.dtypes) if may_be_cast else values
    return _with_node(definition, run, values, "")
