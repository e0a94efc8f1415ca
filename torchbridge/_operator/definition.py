"""All that torch's dispatcher knows under one name."""

import functools
import itertools
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import torch

from .. import _native
from .._signature.fake import new_outputs
from .records import Body, kernel_record, operator_record
from .schemas import ListsAlone, Overload, packed

# torch.library registers under neither of these sets of keys, so other_kernels.py can tell its
# kernels from ours. The first serves every device, but no sparse tensor, which we refuse ourselves.
_PYTHON_KEYS = "CompositeExplicitAutogradNonFunctional", "SparseCPU", "SparseCUDA"
_BACKENDS = "CPU", "CUDA", "Meta", "XPU", "MPS", "XLA", "HPU", "PrivateUse1", "NestedTensor"
lock = threading.RLock()  # For any change to a definition.
_revisions = map(str, itertools.count())
kept_libraries: dict[object, torch.library.Library] = {}


class Version(NamedTuple):
    """One registration, for some types of device or for any."""

    body: Body
    owner: str

    def overlaps(self, other: "Version") -> bool:
        ours, theirs = self.body.devices, other.body.devices
        return ours is None or theirs is None or not set(ours).isdisjoint(theirs)

    def left_by(self, new: "Version") -> "Version | None":
        """One for any device replaces all the others, and is itself replaced only by another."""
        if new.body.devices is None:
            return None
        if self.body.devices is None:
            return self
        left = tuple(one for one in self.body.devices if one not in new.body.devices)
        return self._replace(body=self.body._replace(devices=left)) if left else None


def _allocate(name: str, suffix: str, /, *args: Any, **kwargs: Any) -> Any:
    definition = definitions[name]
    overload, main = definition.overloads[suffix], definition.main
    named = overload.named(args, kwargs)
    declared = definition.declared_for(*map(named.get, main.order + main.results))
    return packed(new_outputs(declared.rules, named, overload.results))


def _fake(name: str, suffix: str, /, *args: Any, **kwargs: Any) -> Any:
    """Torch keeps this for good, so it must not hold a definition that may yet fail."""
    definition = definitions[name]
    if not definition.was_traced_bare:
        has_gradient = definition.handles[""].has_kernel_for_dispatch_key(
            torch.DispatchKey.Autograd
        )
        definition.was_traced_bare = not has_gradient
    return _allocate(name, suffix, *args, **kwargs)


def _resolving(name: str, suffix: str, /, *args: Any, **kwargs: Any) -> Any:
    """As torch does for a pending negation, but that takes a written tensor to be returned too."""
    definition = definitions[name]
    overload = definition.overloads[suffix]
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


class Definition(_native.OperatorBase):
    """`overloads` and the other dicts go by what follows the name in a schema."""

    def __new__(cls, name: str, overloads: dict[str, Overload], tags: tuple[Any, ...]) -> Self:
        return super().__new__(cls, operator_record(name, overloads[""]))

    def __init__(self, name: str, overloads: dict[str, Overload], tags: tuple[Any, ...]) -> None:
        self.name, self.overloads, self.main, self.tags = name, overloads, overloads[""], tags
        self.first = self.main  # Its declaration may have implied a tag.
        self.versions: tuple[Version, ...] = ()  # The newest comes first.
        self.kernels: dict[str, _native.Kernel] = {}
        self.formula: Any = None
        self.autograd_keys: dict[str, tuple[str, ...]] = {}  # With our kernel for the gradient.
        self.was_traced_bare = False  # Before torch.library had given it a gradient.
        # Dynamo guards on the revision. The dependents' backward functions call this operator.
        self.revision = next(_revisions)
        self.dependents: set[Definition] = set()
        self.cpp_kernels: dict[tuple[str, str], bool] = {}  # For other_kernels.py.
        # csrc/operator/entry.cpp reads the formula and these three. None sends it to calls.py.
        self.plain_handle: Any = None  # The main one, if it takes the inputs just as they are.
        self.other_kernels: object = None
        self.recorder: Callable[..., Any] | None = None
        self._in_python: set[str] = set()
        self._libraries: dict[str, torch.library.Library] = {}

    def define(self) -> None:
        namespace, _, bare = self.name.partition("::")
        for job in "kernels", "fakes":
            self._libraries[job] = torch.library.Library(namespace, "FRAGMENT")
        for suffix, overload in self.overloads.items():
            name = self.name + suffix
            self._libraries["kernels"].define(bare + suffix + overload.schema, tags=self.tags)
            fake = functools.partial(_fake, self.name, suffix)
            torch.library.register_fake(
                name, fake, lib=self._libraries["fakes"], allow_override=True
            )
            for key in ("Conjugate", "Negative") if overload.mutated else ():
                self.implement(suffix, functools.partial(_resolving, self.name, suffix), key)
            if isinstance(overload, ListsAlone):
                self.implement(
                    suffix, functools.partial(_allocate, self.name, suffix), _PYTHON_KEYS[0]
                )
            else:
                self.kernels[suffix] = _native.Kernel(
                    kernel_record(self, name, overload, self.main)
                )

    def implement(self, suffix: str, kernel: Callable[..., Any], key: str, **options: bool) -> None:
        self._libraries["kernels"].impl(
            self.name + suffix, kernel, key, allow_override=True, **options
        )

    def add(self, new: Version, overloads: dict[str, Overload]) -> None:
        """`overloads` must have the same schemas. To replace a body drops the gradient."""
        is_native = not callable(new.body.function)
        for suffix in self.kernels.keys() - self._in_python:
            kernel = self.kernels[suffix]
            if not (is_native and overloads[suffix].can_be_boxed() and kernel.register_boxed()):
                for key in _PYTHON_KEYS:
                    self.implement(suffix, kernel.run, key)
                self._in_python.add(suffix)
        left = tuple(filter(None, (old.left_by(new) for old in self.versions)))
        bodies = (new.body, *(one.body for one in left))
        self.revise()
        # No interrupt can come between these.
        self.formula = self.formula if left == self.versions else None
        self.versions, self.overloads, self.main = (new, *left), overloads, overloads[""]
        self.set_bodies(bodies)

    @functools.cached_property
    def handles(self) -> dict[str, Any]:
        """Not before the registration is whole, since torch.ops would keep a dangling one."""
        namespace, _, bare = self.name.partition("::")
        operators = getattr(torch.ops, namespace)
        return {one: getattr(operators, bare + one).default for one in self.overloads}

    def require_handles(self) -> None:
        if not self.handles:
            raise RuntimeError(
                f"{self.name} has been registered again with another schema, or with other tags;"
                " use the function that this gave"
            )

    def set_autograd_kernel(self, suffix: str, kernel: Callable[..., Any]) -> None:
        keys = tuple(f"Autograd{backend}" for backend in _BACKENDS)
        keys += ("BackendSelect",) * self.overloads[suffix].hides_tensors  # Every call passes it.
        for key in keys:
            self.implement(suffix, kernel, key, with_keyset=True)
        self.autograd_keys[suffix], self.other_kernels = keys, None

    def revise(self) -> None:
        """Call it with the lock, before a change. Dynamo then compiles its users again."""
        self.recorder = None
        for one in self, *self.dependents:
            one.revision = next(_revisions)

    def withdraw(self) -> None:
        """Takes it out of the dispatcher. Torch undoes a library's work when that is freed."""
        if definitions.get(self.name) is self:
            # An operator with no registration left is freed, though its handles may be in use.
            kept_libraries[self] = self._libraries["fakes"]
            del definitions[self.name]
        self.handles, self.plain_handle, self.other_kernels = {}, None, None
        self.revise()
        for kernel in self.kernels.values():
            kernel.withdraw()
        self.kernels.clear()
        self._libraries.clear()


definitions: dict[str, Definition] = {}


def definition_of(operator: str) -> Definition | None:
    """By the name of any of its schemas."""
    for suffix in "", "_into", "_into_some", "_lists":
        found = definitions.get(operator.removesuffix(suffix))
        if found and operator.endswith(suffix) and suffix in found.overloads:
            return found
    return None
