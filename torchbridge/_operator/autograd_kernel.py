"""The kernel that every operator has for autograd, which serves torch.ops and so every graph."""

import functools
from typing import Any

import torch
from torch import DispatchKey, DispatchKeySet

from .. import _native
from . import nodes, other_kernels
from .definition import Definition
from .dispatch import call_overload
from .gradients import UnderTransform, has_other_gradient, node_for
from .overloads import packed, tensors_in
from .refusals import has_tangent

# We have no kernel for this key, so it leads to whatever would run without ours.
_HAND_OVER = DispatchKeySet(DispatchKey.AutogradOther)
_AUTOGRAD = (
    _HAND_OVER
    | DispatchKeySet(DispatchKey.AutogradFunctionality)
    | DispatchKeySet(DispatchKey.AutogradNestedTensor)
)


class _Kernel:
    """csrc/operator/kernel.cpp calls it if a call may have a derivative, or others take part."""

    def __init__(self, definition: Definition, suffix: str, body: _native.Kernel | None) -> None:
        self._definition, self._suffix, self._body = definition, suffix, body
        # Both go by a call's keys, as a number. If those lead straight to the body, the extension
        # runs that itself, unless one of the rivals is registered.
        self.rivals: dict[int, tuple[str, ...]] = {}
        self._keys_below: dict[int, DispatchKeySet] = {}

    def _learn(self, keys: DispatchKeySet) -> None:
        ours, below = _AUTOGRAD, keys
        overload = self._definition.overloads[self._suffix]
        if "ADInplaceOrView" in other_kernels.our_autograd_keys(overload):
            ours |= DispatchKeySet(DispatchKey.ADInplaceOrView)
        while (below - ours).raw_repr() != below.raw_repr():
            below -= DispatchKeySet(below.highestPriorityTypeId())
        next_key = below.highestPriorityTypeId().name
        if self._body and next_key in ("CPU", "CUDA"):
            rivals = other_kernels.rivals(self._definition, [self._suffix], [next_key, "Autograd"])
            if rivals is not None:
                self.rivals[keys.raw_repr()] = rivals
        self._keys_below[keys.raw_repr()] = below

    def _go_on(self, keys: int, /, *values: Any) -> Any:
        definition, overload = self._definition, self._definition.overloads[self._suffix]
        rivals = self.rivals.get(keys)
        if self._body and rivals and not _native.any_is_registered(rivals):
            return overload.call(self._body.run, *values)
        if overload.mutated:
            named, stock = overload.named(values, {}), torch.Tensor.__torch_dispatch__
            written = tensors_in([named[name] for name in overload.mutated])
            # The body sees only what such a tensor holds, but autograd has saved the wrapper.
            wrappers = [one for one in written if type(one).__torch_dispatch__ is not stock]
            torch.autograd.graph.increment_version(wrappers)
            # A trace has such tensors, and torch cannot compile a write that returns a list.
            if wrappers and overload.returns_list and "_lists" in definition.overloads:
                named |= dict.fromkeys(overload.results)
                call_overload(definition, "_into_some", named)
                return packed([named[name] for name in overload.results])
        handle = definition.handles[self._suffix]
        return overload.call(functools.partial(handle.redispatch, self._keys_below[keys]), *values)

    def __call__(self, keys: DispatchKeySet, /, *args: Any, **kwargs: Any) -> Any:
        definition, overload = self._definition, self._definition.overloads[self._suffix]
        if (number := keys.raw_repr()) not in self._keys_below:
            self._learn(keys)
        values, go_on = overload.values_of(args, kwargs), functools.partial(self._go_on, number)
        if _native.forward_mode_active() and has_tangent(tensors_in(args)):
            nodes.refuse_forward_mode(definition.name)
        if not (torch.is_grad_enabled() and _native.any_requires_grad(args)):
            return go_on(*values)
        if has_other_gradient(definition, self._suffix) and not keys.has(DispatchKey.AutogradOther):
            others = self._keys_below[number] | _HAND_OVER
            return definition.handles[self._suffix].redispatch(others, *args, **kwargs)
        node = node_for(definition, overload.named(values, {}), suffix=self._suffix)
        if _native.may_be_transformed() and list(nodes.wrappers(tensors_in(args))):
            raise UnderTransform(definition.name, values)
        return node.apply(go_on, *values)


def install(definition: Definition, suffix: str, body: _native.Kernel | None) -> None:
    in_python = _Kernel(definition, suffix, body)
    if body is None:
        kernel = functools.partial(_native.call_uncompiled, in_python)
    else:
        kernel = functools.partial(body.run_at_autograd, in_python.rivals, in_python)
    for key in other_kernels.our_autograd_keys(definition.overloads[suffix]):
        definition.implement(suffix, kernel, key, with_keyset=True)


def drop_other_gradient(definition: Definition) -> None:
    """After a redefinition. Torch can replace a kernel, but not remove one."""
    if other_kernels.ask_dispatcher(definition, "", "Autograd"):
        kernel = functools.partial(_native.call_uncompiled, _Kernel(definition, "", None))
        definition.implement("", kernel, "Autograd", with_keyset=True)
