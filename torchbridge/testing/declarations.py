"""What a Signature says of a function: the sizes and layouts that fit, and what it allocates."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch

from .. import Spec, StridedView, to_torch
from .._native import SignatureBase
from .._operator import calls, other_kernels
from .._operator.definition import Definition, definitions
from .._signature import wrappers
from .._signature.decorator import Declared
from .._signature.rules import Parameter, Rules
from .._signature.signature import with_changed_specs
from .layouts import Array, Layout, Role
from .trees import nodes

Named = dict[str, Any]  # A call's arguments, by the names of the function's parameters.
ANY_DTYPE = [torch.float32, torch.float16, torch.bfloat16, torch.float64]


class Plan(NamedTuple):
    dims: Named
    arrays: dict[str, tuple[Array, Layout]]  # By label, in the declared order.


def _without_fill(_: str, spec: Spec) -> Named:
    return {"fill": None, "restrict": spec.restrict or spec.fill is not None}


class Kernel:
    """One declaration. An operator may have one for each type of device."""

    def __init__(self, declared: Declared, is_operator: bool, devices: Any = None) -> None:
        self.declared, self.rules, self.devices = declared, declared.rules, devices
        self.arguments = {one.name: one for one in self.rules.arguments}
        self._roles: dict[str, Role] = {}
        self.outputs = []  # The names of those that it returns.
        for name, one in self.arguments.items():
            self._roles[name] = "written" if one.spec.writes else "input"
            if one.spec.allocate:
                is_hidden = one.spec.scratch or (is_operator and one.counted_by is not None)
                self._roles[name] = "hidden" if is_hidden else "output"
            if one.spec.allocate and not one.spec.scratch:
                self.outputs.append(name)
        # Neither of these two writes anything, so that they only say what fits.
        self._as_declared = with_changed_specs(declared.signature, _without_fill)
        self._without_copies = with_changed_specs(self._as_declared, lambda *_: {"copy": False})

    def plan(self, named: Named, with_copies: bool = True) -> Plan:
        """Raises as a call would, if the arguments do not fit."""
        signature = self._as_declared if with_copies else self._without_copies
        passed = [p.name for p in self.rules.parameters if p.kind in ("array", "output", "scalar")]
        arrays = {}
        with torch.no_grad(), signature.bind(**{name: named.get(name) for name in passed}) as bound:
            for (name, spec, *_), views in zip(self.rules.arguments, bound.views, strict=True):
                for label, view in nodes(name, views, set()):
                    if not isinstance(view, StridedView):
                        continue
                    if (dtype := view.torch_dtype) is None:
                        raise ValueError(f"{name}: check() needs a dtype that torch has")
                    role, align = self._roles[name], spec.align
                    array = Array(label, name, dtype, view.shape, view.device, role, align)
                    arrays[label] = array, Layout(view.strides)
            return Plan(bound.dims, arrays)

    def sizes_in(self, dims: Named) -> Named:
        """Strides are left out."""
        in_shapes = {n for one in self.rules.arguments if one.shape for n in one.shape.names}
        scalars = {p.item for p in self.rules.parameters if p.kind == "scalar"}
        names = [d.name for i, d in enumerate(self.rules.dimensions) if i in in_shapes | scalars]
        return {name: dims[name] for name in names if name in dims}

    def dtypes_for(self, name: str) -> list[torch.dtype]:
        """Empty if any will do."""
        if (argument := self.arguments.get(name)) is None:
            return []
        models = [self.rules.arguments[i] for i in argument.dtype_like if i >= 0]
        if models and not argument.dtypes and models[-1] is not argument:
            return self.dtypes_for(models[-1].name)
        return [one.torch for one in argument.dtypes if one.torch is not None]

    def dtypes_to_try(self) -> list[torch.dtype]:
        """Those that a declared parameter `dtype` may have, and then those of the first input."""
        own = {~i for i, one in enumerate(self.rules.dimensions) if one.name == "dtype"}
        users = [name for name, one in self.arguments.items() if own & set(one.dtype_like)]
        first = min(self.rules.arguments, key=lambda one: one.spec.allocate).name
        chosen = [dtype for name in users for dtype in self.dtypes_for(name)]
        return chosen + (self.dtypes_for(first) or ANY_DTYPE)

    def numbers(self) -> set[int]:
        """Those in the conditions, since a size may have to be one or a multiple of one."""
        nodes = (node for one in self.rules.conditions for node in one.root.walk())
        return {node.value for node in nodes if node.kind == "number" and node.value > 1}

    def allows_long_array(self) -> bool:
        arguments = [one for one in self.rules.arguments if one.spec.index != "int32"]
        return any(one.shape is None or one.shape.names or one.shape.rest_at for one in arguments)

    def judge_of(self, names: Iterable[str]) -> Callable[[Named], bool]:
        """Says whether sizes fit. It takes them as optional scalars, and skips the other rules."""
        rules, taken = self.rules, set(names)
        places = {d.name: i for i, d in enumerate(rules.dimensions) if d.name in taken - {"dtype"}}
        conditions = tuple(
            one._replace(scope=0)
            for one in rules.conditions
            if set(one.names) <= set(places.values())
            and not any(node.kind.startswith("has ") for node in one.root.walk())
        )
        dimensions = tuple(d._replace(optional=True, scope=0) for d in rules.dimensions)
        parameters = tuple(Parameter(str(name), "scalar", i) for name, i in places.items())
        checker = SignatureBase(Rules(parameters, (), dimensions, conditions))

        def fits(sizes: Named) -> bool:
            try:
                return bool(checker.bind(**{n: v for n, v in sizes.items() if n in places}))
            except (TypeError, ValueError):
                return False

        return fits


def _own_tensor(value: Any) -> Any:
    """A bind marks what it would write, and that must not reach the caller's tensor."""
    if isinstance(value, torch.Tensor):
        return value.data.resolve_conj().resolve_neg().requires_grad_(value.requires_grad)
    try:
        return None if value is None else to_torch(value)
    except BufferError:  # It is read-only, or has a negative stride.
        return to_torch(value, copy=True)


class Declaration:
    """Of a decorated function or of an operator."""

    def __init__(self, function: Any, found: Named, by_torch_ops: bool) -> None:
        self._definition: Definition | None = found.get("definition")
        self.function, self.operator = function, None
        if definition := self._definition:
            definition.require_handles()
            self.name, self.operator = definition.name, definition.handles[""]
            bodies = [one.body for one in definition.versions]
            self.kernels = [Kernel(one.declared, True, one.devices) for one in bodies]
            if by_torch_ops:  # Only the function can be passed outputs.
                body = definition.versions[0].function
                self.function = calls.function_for(definition, definition.main, body)
        else:
            self.name, self.kernels = function.__qualname__, [Kernel(found["declared"], False)]
        self.own_heading = self.heading = inspect.signature(self.function)
        if definition and by_torch_ops:  # Its examples are in the order of the schema.
            self.heading = inspect.Signature(definition.main.parameters)

    @classmethod
    def find(cls, function: Any) -> "Declaration | None":
        if definition := definitions.get(str(function).removesuffix(".default").replace(".", "::")):
            return cls(function, {"definition": definition}, by_torch_ops=True)
        found = wrappers.closure_of(function)
        return cls(function, found, by_torch_ops=False) if found else None

    def reason_for_no_gradient(self) -> str | None:
        if (definition := self._definition) is None:
            return None if self.kernels[0].rules.gives_tensors else "it is not an operator"
        has_one = definition.formula or other_kernels.is_registered(definition, "", "Autograd")
        return None if has_one else "it has no backward function"

    def with_own_tensors(self, named: Named) -> Named:
        """Each declared array becomes a tensor, and each list of them a list."""
        named = dict(named)
        for name, argument in self.kernels[0].arguments.items():
            value = named.get(name)
            if argument.scope and isinstance(value, Iterable) and not hasattr(value, "shape"):
                named[name] = list(map(_own_tensor, value))
            elif value is not None:
                named[name] = _own_tensor(value)
        return named

    def kernel_for(self, named: Named) -> Kernel:
        if self._definition is None:
            return self.kernels[0]
        main = self._definition.main
        declared = self._definition.declared_for(*map(named.get, main.order + main.results))
        return next(one for one in self.kernels if one.declared is declared)

    def by_schema(self, named: Named) -> tuple[Sequence[Any], Named]:
        """The arguments as torch.ops takes them."""
        assert self._definition is not None
        main = self._definition.main
        values = calls.clean_arguments(self._definition, *map(named.get, main.order))
        spelled: tuple[Sequence[Any], Named] = main.call(lambda *a, **k: (a, k), *values)
        return spelled
