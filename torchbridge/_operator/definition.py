"""All that torch's dispatcher knows under one name."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch

from .. import _native
from . import caches
from .dispatch import Dispatch, tensors_in
from .overloads import ListsAlone, Overload

_BACKENDS = "CPU", "CUDA", "XPU", "MPS"
_KEY_NAMES = [f"{kind}{backend}" for kind in ("", "Autograd", "Autocast") for backend in _BACKENDS]
_KEYS = {
    name: key
    for name in [*_KEY_NAMES, "AutogradMeta", "ADInplaceOrView", "BackendSelect"]
    if (key := getattr(torch.DispatchKey, name, None)) is not None
}
_FOR_AUTOGRAD = [name for name in _KEYS if name.startswith("Autograd")]


class Version(NamedTuple):
    """One registration, for some types of device or for any."""

    devices: tuple[str, ...] | None
    overloads: dict[str, Overload]
    body: object  # The function, or the capsule of an extension's kernels.

    def serves(self, device: str) -> bool:
        return self.devices is None or device in self.devices

    def left_by(self, new: "Version") -> "Version":
        if self.devices is None:
            return self if new.devices else self._replace(devices=())
        return self._replace(devices=tuple(one for one in self.devices if not new.serves(one)))


def _fake(name: str, suffix: str, /, *args: Any, **kwargs: Any) -> Any:
    """Torch keeps this for good, so it must not hold a definition that may yet fail."""
    definition = definitions[name]
    overload = definition.version_for([*args, *kwargs.values()]).overloads[suffix]
    return overload.fake(overload.named(args, kwargs))


def _traced_fake(name: str, suffix: str, /, *args: Any, **kwargs: Any) -> Any:
    definitions[name].note_trace()
    return _fake(name, suffix, *args, **kwargs)


def _resolving(name: str, suffix: str, /, *args: Any, **kwargs: Any) -> Any:
    """As torch does for a pending negation, but that takes a written tensor to be returned too."""
    definition = definitions[name]
    overload = definition.versions[0].overloads[suffix]
    named, write_back = overload.named(args, kwargs), []

    def resolved(value: Any, is_written: bool) -> Any:
        if isinstance(value, list | tuple):
            return [resolved(item, is_written) for item in value]
        if not isinstance(value, torch.Tensor) or not (value.is_conj() or value.is_neg()):
            return value
        lazy = value.detach()
        plain = lazy.resolve_conj().resolve_neg()
        write_back.extend([(lazy, plain)] * is_written)
        return plain

    values = [resolved(named[one], one in overload.mutated) for one in overload.order]
    result = overload.call(definition.handles[suffix], values)
    for lazy, plain in write_back:
        lazy.copy_(plain)
    return result


class Definition:
    """Dropping one withdraws it, which is safe only before anyone has a handle from torch.ops."""

    def __init__(self, name: str, overloads: dict[str, Overload], tags: tuple[Any, ...]) -> None:
        self.name, self.tags = name, tags
        self.schemas = {suffix: overload.schema for suffix, overload in overloads.items()}
        self.versions: tuple[Version, ...] = ()  # The newest comes first.
        self.formula: Any = None
        self.traces = 0  # Since its compiled code was last dropped.
        self._has_foreign_gradient = False
        # For csrc/operator/short_way.cpp, and the state of autocast that it was last decided in.
        self.short_way: tuple[bool, Any] | None = None
        self.decided_in: bool | None = None
        self.natives: dict[str, _native.Operator] = {}
        self.boxed: set[str] = set()
        namespace, _, bare = name.partition("::")
        self.library = torch.library.Library(namespace, "FRAGMENT")
        for suffix, overload in overloads.items():
            self._define(bare, suffix, overload)
        self._own_kernels = {(s, key): self._kernel(s, key) for s in overloads for key in _KEYS}

    @functools.cached_property
    def handles(self) -> dict[str, Any]:
        """Not before the registration is whole, since torch.ops would keep a dangling one."""
        namespace, _, bare = self.name.partition("::")
        operators = getattr(torch.ops, namespace)
        return {suffix: getattr(operators, bare + suffix).default for suffix in self.schemas}

    @functools.cached_property
    def dispatch(self) -> Dispatch:
        return Dispatch(self.versions[0].overloads, self.handles)

    def _define(self, bare: str, suffix: str, overload: Overload) -> None:
        name = self.name + suffix
        self.library.define(bare + suffix + overload.schema, tags=self.tags)
        fake = functools.partial(_traced_fake, self.name, suffix)
        torch.library.register_fake(name, fake, lib=self.library, allow_override=True)
        for key in ("Conjugate", "Negative") if overload.mutated else ():
            self.library.impl(name, functools.partial(_resolving, self.name, suffix), key)
        if isinstance(overload, ListsAlone):
            return self._implement(name, functools.partial(_fake, self.name, suffix))
        native = self.natives[suffix] = _native.Operator(overload.record(name))
        if overload.can_be_boxed() and native.install():
            self.boxed.add(suffix)
        else:
            self._implement(name, native.run)

    def _implement(self, name: str, kernel: Callable[..., Any]) -> None:
        self.library.impl(name, kernel, "CompositeExplicitAutograd", allow_override=True)

    def add(self, new: Version) -> None:
        """It replaces those for its devices, and one for any device replaces them all."""
        left = [old.left_by(new) for old in self.versions]
        versions = (new, *(old for old in left if old.devices != ()))
        pairs = [
            (native, tuple(v.overloads[suffix].body(v.body, v.devices) for v in versions))
            for suffix, native in self.natives.items()
        ]
        self._forget_compiled_code()
        try:
            self.versions = versions
            _native.Operator.serve(*pairs)
        except KeyboardInterrupt:
            self.versions = versions
            _native.Operator.serve(*pairs)
            raise

    def set_formula(self, formula: Any, kernel: Callable[..., Any]) -> None:
        """`kernel` must serve every later formula too."""
        self._forget_compiled_code()
        is_first, self.formula = self.formula is None, formula
        self.short_way = self.decided_in = None
        if is_first or self.has_foreign_kernel("", _FOR_AUTOGRAD):
            self.library.impl(self.name, kernel, "Autograd", with_keyset=True, allow_override=True)
            self._own_kernels |= {("", key): self._kernel("", key) for key in _FOR_AUTOGRAD}

    def version_for(self, values: Sequence[Any]) -> Version:
        types = (tensor.device.type for tensor in tensors_in(values))
        device = next((kind for kind in types if kind != "cpu"), "cpu")
        return next((v for v in self.versions if v.serves(device)), self.versions[0])

    def _kernel(self, suffix: str, key: str) -> str | None:
        """Says where it was registered."""
        try:
            return repr(torch.library.get_kernel(self.name + suffix, _KEYS[key]))
        except RuntimeError:
            return None

    def has_foreign_kernel(self, suffix: str, keys: Iterable[str] = _KEYS) -> bool:
        return any(self._kernel(suffix, key) != self._own_kernels[suffix, key] for key in keys)

    def has_foreign_gradient(self, suffix: str, device: torch.device) -> bool:
        key = "Autograd" + {"meta": "Meta"}.get(device.type, device.type.upper())
        return self.has_foreign_kernel(suffix, [key if key in _KEYS else "AutogradCPU"])

    def decide_on_short_way(self) -> None:
        """It stays shut where someone else's Python could run under it."""
        if (in_autocast := _native.may_be_in_autocast()) is not self.decided_in:
            is_shut = any(map(self.has_foreign_kernel, self.schemas))
            self.short_way = (
                None if is_shut else (in_autocast, self.formula and self.formula.record)
            )
            self.decided_in = in_autocast

    def note_trace(self) -> None:
        self.traces += 1
        if self._has_foreign_gradient != self.has_foreign_kernel("", ["AutogradCPU"]):
            self._has_foreign_gradient = not self._has_foreign_gradient
            caches.forget_kernels(self.handles[""])
        # All of them, since a backward pass is traced only after the cache has been searched.
        caches.stamp(tuple(one.identity() for one in list(definitions.values())))

    def identity(self) -> tuple[Any, ...]:
        """All that compiled code depends on."""
        signatures = tuple(one.overloads[""].declared.signature for one in self.versions)
        gradients = self.formula is not None, self._has_foreign_gradient
        return self.name, self.schemas[""], self.tags, signatures, gradients

    def _forget_compiled_code(self) -> None:
        if self.traces:
            torch.compiler.reset()
            caches.forget_kernels(self.handles[""])
            self.traces = 0


definitions: dict[str, Definition] = {}


def owner_of(operator: str) -> tuple[Definition, str] | None:
    """With what follows that definition's name."""
    for suffix in "", "_into", "_into_some", "_lists":
        found = (
            definitions.get(operator.removesuffix(suffix)) if operator.endswith(suffix) else None
        )
        if found and suffix in found.schemas:
            return found, suffix
    return None
