"""The kernels that anyone else has registered under an operator's name."""

import itertools

import torch

from .._names import find
from .definition import AUTOGRAD_KEYS, Definition
from .schemas import key_text, tensors_in

_FOR_ANY_DEVICE = "Autograd", "ADInplaceOrView", "BackendSelect", "CompositeExplicitAutograd"


def _is_ours(definition: Definition, suffix: str, key: str) -> bool:
    return not suffix and definition.has_autograd_kernel and key in AUTOGRAD_KEYS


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


def _keys(definition: Definition, is_passed: bool, device_type: str) -> list[tuple[str, str]]:
    """All that a call could reach. Autocast goes by any tensor, and not by the call's device."""
    backends = {"CPU", device_type.upper()}
    keys = [device_type.upper(), f"Autograd{device_type.upper()}", *_FOR_ANY_DEVICE]
    keys += [f"Autocast{backend}" for backend in backends]
    suffixes = [suffix for suffix in definition.overloads if bool(suffix) == is_passed]
    return [pair for pair in itertools.product(suffixes, keys) if not _is_ours(definition, *pair)]


def _tell_fast_path(definition: Definition) -> None:
    """It then asks would_run() only if Python has registered a kernel under one of these keys."""
    groups = [_keys(definition, passed, kind) for passed in (False, True) for kind in ("cpu", "cuda")]
    for pair in itertools.chain(*groups):
        is_registered(definition, *pair)
    if not any(definition.cpp_kernels.values()):
        texts = [[key_text(definition.name + suffix, key) for suffix, key in one] for one in groups]
        definition.set_other_keys(tuple(map(tuple, texts)))
    definition.has_told_fast_path = True


def would_run(definition: Definition, *values: object) -> bool:
    """For a call on the CPU or on CUDA."""
    if not definition.handles:
        return True
    if not definition.has_told_fast_path:
        _tell_fast_path(definition)
    device_type = "cuda" if any(one.is_cuda for one in tensors_in(values)) else "cpu"
    return any(
        autocast_rule_applies(definition, suffix, key.removeprefix("Autocast").lower())
        if key.startswith("Autocast")
        else is_registered(definition, suffix, key)
        for suffix, key in _keys(definition, len(values) > len(definition.main.order), device_type)
    )
