"""All that torch's dispatcher knows under one name."""

import functools
import itertools
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, Self

import torch

from .. import _native
from .._signature.fake import new_outputs
from .overloads import Overload, packed
from .records import Body, kernel_record, operator_record

# torch.library registers under none of these keys, so other_kernels.py can tell its kernels from
# ours. The first serves every device, but no sparse tensor, which we refuse ourselves.
_BODY_KEYS = "CompositeExplicitAutogradNonFunctional", "SparseCPU", "SparseCUDA"
lock = threading.RLock()  # For any change to a definition.
_revisions = map(str, itertools.count())
kept_libraries: dict[object, torch.library.Library] = {}


class Version(NamedTuple):
    """One registration, for some types of device or for any."""

    body: Body
    function: Callable[..., Any]  # For an extension's kernels, it only shows how they are called.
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
    """Torch keeps this for good, so it must not hold a definition that may yet fail."""
    definition = definitions[name]
    overload, main = definition.overloads[suffix], definition.main
    named = overload.named(args, kwargs)
    declared = definition.declared_for(*map(named.get, main.order + main.results))
    return packed(new_outputs(declared.rules, named, overload.results))


def _resolved(value: Any, copies: list[tuple[torch.Tensor, torch.Tensor]]) -> Any:
    if isinstance(value, list | tuple):
        return [_resolved(item, copies) for item in value]
    if not isinstance(value, torch.Tensor) or not (value.is_conj() or value.is_neg()):
        return value
    lazy = value.detach()
    copies.append((lazy, plain := lazy.resolve_conj().resolve_neg()))
    return plain


def _resolving(name: str, suffix: str, /, *args: Any, **kwargs: Any) -> Any:
    """As torch does for a pending negation, but that takes a written tensor to be returned too."""
    definition = definitions[name]
    overload = definition.overloads[suffix]
    written: list[tuple[torch.Tensor, torch.Tensor]] = []
    values = [
        _resolved(value, written if one in overload.mutated else [])
        for one, value in overload.named(args, kwargs).items()
    ]
    result = overload.call(definition.handles[suffix], *values)
    for lazy, plain in written:
        lazy.copy_(plain)
    return result


def _refuse_torchscript(name: str, /, *args: Any, **kwargs: Any) -> NoReturn:
    raise RuntimeError(
        f"{name} writes a list of tensors, and TorchScript's tracer would lose that write; use"
        " torch.export"
    )


class Definition(_native.OperatorBase):
    """`overloads` and the other dicts go by what follows the name in a schema."""

    def __new__(cls, name: str, overloads: dict[str, Overload], tags: tuple[Any, ...]) -> Self:
        return super().__new__(cls, operator_record(name, overloads[""]))

    def __init__(self, name: str, overloads: dict[str, Overload], tags: tuple[Any, ...]) -> None:
        self.name, self.overloads, self.main, self.tags = name, overloads, overloads[""], tags
        self.first = self.main  # Its declaration may have implied a tag.
        self.versions: tuple[Version, ...] = ()  # The newest comes first.
        self.formula: Any = None
        # Dynamo guards on the revision. The dependents' backward functions call this operator.
        self.revision = next(_revisions)
        self.dependents: set[Definition] = set()
        self.cpp_kernels: dict[tuple[str, str], bool] = {}  # For other_kernels.py.
        # csrc/operator/entry.cpp reads these three. None sends it to calls.py.
        self.plain_handle: Any = None  # The main one, if it takes the inputs just as they are.
        self.other_kernels: object = None
        self.apply_node: Callable[..., Any] | None = None
        self._libraries: dict[str, torch.library.Library] = {}

    def define(self, suffix: str) -> _native.Kernel | None:
        """Returns the kernel that runs the body, if this schema has one."""
        namespace, _, bare = self.name.partition("::")
        if not self._libraries:
            for job in "kernels", "fakes":
                self._libraries[job] = torch.library.Library(namespace, "FRAGMENT")
        name, overload = self.name + suffix, self.overloads[suffix]
        self._libraries["kernels"].define(bare + suffix + overload.schema, tags=self.tags)
        allocate = functools.partial(_allocate, self.name, suffix)
        torch.library.register_fake(
            name, allocate, lib=self._libraries["fakes"], allow_override=True
        )
        if overload.mutated:
            for key in "Conjugate", "Negative":
                self.implement(suffix, functools.partial(_resolving, self.name, suffix), key)
        if any(overload.types[one].is_list for one in overload.mutated):
            self.implement(suffix, functools.partial(_refuse_torchscript, self.name), "Tracer")
        if suffix == "_lists":
            self.implement(suffix, allocate, _BODY_KEYS[0])
            return None
        kernel = _native.Kernel(kernel_record(self, name, overload, self.main))
        for key in _BODY_KEYS:
            self.implement(suffix, kernel.run, key)
        return kernel

    def implement(self, suffix: str, kernel: Callable[..., Any], key: str, **options: bool) -> None:
        self._libraries["kernels"].impl(
            self.name + suffix, kernel, key, allow_override=True, **options
        )

    def add(self, new: Version, overloads: dict[str, Overload]) -> None:
        """`overloads` must have the same schemas. To replace a body drops the gradient."""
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

    def revise(self) -> None:
        """Call it with the lock, before a change. Dynamo then compiles its users again."""
        self.apply_node = None
        for one in self, *self.dependents:
            one.revision = next(_revisions)

    def withdraw(self) -> None:
        """Takes it out of the dispatcher. Torch undoes a library's work when that is freed."""
        if definitions.get(self.name) is self:
            # An operator with no registration left is freed, though its handles may be in use.
            kept_libraries[self.revision] = self._libraries["fakes"]
            del definitions[self.name]
        self.handles, self.plain_handle, self.other_kernels = {}, None, None
        self.revise()
        self.versions, self.formula = (), None
        self.set_bodies(())
        self._libraries.clear()


definitions: dict[str, Definition] = {}


def definition_of(operator: str) -> Definition | None:
    """By the name of any of its schemas."""
    for suffix in "", "_into", "_into_some", "_lists":
        found = definitions.get(operator.removesuffix(suffix))
        if found and operator.endswith(suffix) and suffix in found.overloads:
            return found
    return None
