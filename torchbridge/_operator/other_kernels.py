"""The kernels that anyone else has registered under an operator's name."""

import functools
import itertools

import torch

from .definition import Definition, lock
from .overloads import Overload
from .records import key_text

_BACKENDS = "CPU", "CUDA", "Meta", "XPU", "MPS", "XLA", "HPU", "PrivateUse1", "NestedTensor"
_FOR_ANY_DEVICE = "Autograd", "ADInplaceOrView", "BackendSelect", "CompositeExplicitAutograd"


def our_autograd_keys(overload: Overload) -> list[str]:
    """These leave the key "Autograd" to torch.library.register_autograd."""
    keys = [f"Autograd{backend}" for backend in _BACKENDS]
    # A write must be counted in inference mode too, and an optional list gives the call no keys.
    if overload.mutated or any(one.is_list and one.optional for one in overload.types.values()):
        keys.append("ADInplaceOrView")
    return keys


def ask_dispatcher(definition: Definition, suffix: str, key: str) -> bool:
    """Exact, but it costs as much as a call."""
    if not hasattr(torch.DispatchKey, key):
        return False
    handle = definition.handles[suffix]
    return bool(handle.has_kernel_for_dispatch_key(getattr(torch.DispatchKey, key)))


def is_registered(definition: Definition, suffix: str, key: str) -> bool:
    """Those from Python are looked for afresh, and those from C++ only the first time."""
    if (from_python := getattr(torch.library, "_impls", None)) is None:
        return ask_dispatcher(definition, suffix, key)
    if key_text(definition.name + suffix, key) in from_python:
        return True
    if (suffix, key) not in definition.cpp_kernels:
        definition.cpp_kernels[suffix, key] = ask_dispatcher(definition, suffix, key)
    return definition.cpp_kernels[suffix, key]


def autocast_rule_applies(definition: Definition, tensors: list[torch.Tensor]) -> bool:
    return any(
        is_registered(definition, "", f"Autocast{kind.upper()}") and torch.is_autocast_enabled(kind)
        for kind in {one.device.type for one in tensors}
    )


def rivals(definition: Definition, suffixes: list[str], keys: list[str]) -> tuple[str, ...] | None:
    """What Python could register under these keys, or None where C++ has a kernel for one."""
    pairs = [
        (suffix, key)
        for suffix, key in itertools.product(suffixes, keys)
        if key not in our_autograd_keys(definition.overloads[suffix])
    ]
    for pair in pairs:
        is_registered(definition, *pair)
    if not definition.handles or any(map(definition.cpp_kernels.get, pairs)):
        return None
    return tuple(key_text(definition.name + suffix, key) for suffix, key in pairs)


def _rows(definition: Definition, has_outputs: bool, device_type: str) -> object:
    suffixes = [suffix for suffix in definition.handles if bool(suffix) == has_outputs]
    rows: list[object] = [
        (rivals(definition, suffixes, [device_type.upper(), *_FOR_ANY_DEVICE]), None)
    ]
    for kind in {"cpu", device_type}:  # Autocast goes by any tensor, and not by the call's device.
        keys = rivals(definition, suffixes, [f"Autocast{kind.upper()}"])
        rows.append((keys, functools.partial(torch.is_autocast_enabled, kind)))
    return tuple(rows)


def list_other_kernels(definition: Definition) -> object:
    """Tells the fast path what to look for in each call.

    There is a tuple of rows for the CPU and one for CUDA, and the same two for a call that is
    passed an output. A row has some rivals(). It then has None, or a function that says whether
    such a kernel would now run.
    """
    with lock:
        cases = itertools.product((False, True), ("cpu", "cuda"))
        table = definition.other_kernels = tuple(_rows(definition, *case) for case in cases)
    return table
