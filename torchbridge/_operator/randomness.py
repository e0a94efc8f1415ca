"""Under vmap, a kernel that draws random numbers would draw once for the whole batch."""

import functools
from contextvars import ContextVar
from typing import Any

import torch

from . import other_kernels
from .definition import Definition
from .overloads import tensors_in

# A rule still runs under vmap, and answers for the calls that it makes.
_is_in_rule = ContextVar("is_in_rule", default=False)


def _batch_levels(values: Any) -> int:
    return max(
        (torch.func.debug_unwrap(one).dim() - one.dim() for one in tensors_in(values)), default=0
    )


def _check(definition: Definition, suffix: str, args: Any) -> None:
    name = definition.name + suffix
    if not other_kernels.is_registered(definition, suffix, "FuncTorchBatched"):
        raise RuntimeError(
            f"{name} draws random numbers, and vmap cannot tell how to batch those; give it a rule"
            " with torch.library.register_vmap, or call it outside vmap"
        )
    # Torch's own draw, of no numbers, is batched where each item should get its own.
    if _batch_levels(args) < _batch_levels([torch.rand(0, device="cpu")]):
        raise RuntimeError(
            f"{name} would draw once for the whole batch, since vmap calls its rule only for a"
            " batched argument; pass one, or use randomness='same'"
        )


def _under_vmap(
    definition: Definition, suffix: str, keys: Any, /, *args: Any, **kwargs: Any
) -> Any:
    if not _is_in_rule.get():
        _check(definition, suffix, args)
    keys -= torch.DispatchKeySet(torch.DispatchKey.FuncTorchVmapMode)
    token = _is_in_rule.set(True)
    try:
        return definition.handles[suffix].redispatch(keys, *args, **kwargs)
    finally:
        _is_in_rule.reset(token)


def is_random(definition: Definition) -> bool:
    return torch.Tag.nondeterministic_seeded in definition.tags


def guard_vmap(definition: Definition, suffix: str) -> None:
    kernel = functools.partial(_under_vmap, definition, suffix)
    definition.implement(suffix, kernel, "FuncTorchVmapMode", with_keyset=True)
