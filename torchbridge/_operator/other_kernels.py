"""The kernels that anyone else has registered under an operator's name."""

import functools
import itertools

import torch

from .._names import find
from .definition import Definition, lock
from .records import key_text

_FOR_ANY_DEVICE = "Autograd", "ADInplaceOrView", "BackendSelect", "CompositeExplicitAutograd"


def _is_ours(definition: Definition, suffix: str, key: str) -> bool:
    return key in definition.autograd_keys.get(suffix, ())


def ask_dispatcher(definition: Definition, suffix: str, key: str) -> bool:
    """Exact, but it costs as much as a call. A boxed kernel of ours may have the last key."""
    if key == "CompositeExplicitAutograd" or not hasattr(torch.DispatchKey, key):
        return False
    handle = definition.handles[suffix]
    return bool(handle.has_kernel_for_dispatch_key(getattr(torch.DispatchKey, key)))


def is_registered(definition: Definition, suffix: str, key: str) -> bool:
    """Those from Python are looked for afresh, and those from C++ only the first time."""
    if _is_ours(definition, suffix, key):
        return False
    if (from_python := find("library._impls")) is None:
        return key == "CompositeExplicitAutograd" or ask_dispatcher(definition, suffix, key)
    if key_text(definition.name + suffix, key) in from_python:
        return True
    if (suffix, key) not in definition.cpp_kernels:
        definition.cpp_kernels[suffix, key] = ask_dispatcher(definition, suffix, key)
    return definition.cpp_kernels[suffix, key]


def has_gradient(definition: Definition, suffix: str, device_type: str) -> bool:
    backend = "Meta" if device_type == "meta" else device_type.upper()
    return any(is_registered(definition, suffix, f"Autograd{one}") for one in ("", backend))


def autocast_rule_applies(definition: Definition, suffix: str, device_type: str) -> bool:
    has_rule = is_registered(definition, suffix, f"Autocast{device_type.upper()}")
    return has_rule and torch.is_autocast_enabled(device_type)


def _row(definition: Definition, suffixes: list[str], keys: list[str]) -> tuple[str, ...] | None:
    pairs = [pair for pair in itertools.product(suffixes, keys) if not _is_ours(definition, *pair)]
    for pair in pairs:
        is_registered(definition, *pair)
    if not definition.handles or any(map(definition.cpp_kernels.get, pairs)):
        return None
    return tuple(key_text(definition.name + suffix, key) for suffix, key in pairs)


def _rows(definition: Definition, has_outputs: bool, device_type: str) -> object:
    suffixes = [suffix for suffix in definition.handles if bool(suffix) == has_outputs]
    backend = device_type.upper()
    rows: list[object] = [
        (_row(definition, suffixes, [backend, f"Autograd{backend}", *_FOR_ANY_DEVICE]), None)
    ]
    for kind in {"cpu", device_type}:  # Autocast goes by any tensor, and not by the call's device.
        keys = _row(definition, suffixes, [f"Autocast{kind.upper()}"])
        rows.append((keys, functools.partial(torch.is_autocast_enabled, kind)))
    return tuple(rows)


def list_other_kernels(definition: Definition) -> object:
    """Tells the fast path what to look for in each call.

    There is a tuple of rows for the CPU and one for CUDA, and the same two for a call that is
    passed an output. A row has the keys under which Python could register a kernel, or None where
    C++ has one. It then has None, or a function that says whether such a kernel would now run.
    """
    with lock:
        cases = itertools.product((False, True), ("cpu", "cuda"))
        table = definition.other_kernels = tuple(_rows(definition, *case) for case in cases)
    return table
