"""compile(): what a call would compile, for tensors that need have no data."""

import re
from typing import Any, NamedTuple

import torch

from .. import _dtypes
from .._signature import fake, symbolic
from .._signature.expressions import Expression, Node
from . import loader
from .launches import Launch
from .program import Call, Program, State

# Where there is no GPU to ask. These are an H100's.
_ARCH, _MULTIPROCESSORS = "sm_90", 132


class CompiledLaunch(NamedTuple):
    name: str
    log: str
    ptx: str


def _device_for(values: list[Any]) -> int | None:
    for one in values:
        if isinstance(one, torch.Tensor) and one.is_cuda:
            return one.device.index
    return torch.cuda.current_device() if torch.cuda.is_available() else None


def _parse_arch(arch: object) -> str:
    if not (found := re.fullmatch(r"(?:sm_?)?(\d{1,2})\.?(\d)[af]?", str(arch).strip())):
        raise ValueError(f"arch must name a GPU's architecture, as 'sm_90' does, got {arch!r:.50}")
    return f"sm_{found[1]}{found[2]}"


def _row(dtype: object) -> _dtypes.DType | None:
    return _dtypes.parse_dtype(dtype) if isinstance(dtype, torch.dtype) else None


class _Evaluator:
    def __init__(self, program: Program, named: dict[str, Any]) -> None:
        self._program, self._named = program, named
        self.plan = fake.plan_on_meta(program.rules, named)

    def _address(self, index: int) -> int:
        """Less that of the storage, which an allocator aligns."""
        array, argument = self.plan.arrays.get(index), self._program.rules.arguments[index]
        if array is None or array.is_new:
            return 0
        tensor = self._named[argument.name]
        offset = int(tensor.storage_offset() * tensor.element_size())
        return 0 if argument.spec.copy and offset % argument.spec.align else offset

    def _leaf(self, node: Node) -> Any:
        if node.kind == "multiprocessors":
            device = _device_for(list(self._named.values()))
            return _MULTIPROCESSORS if device is None else loader.multiprocessors(device)
        if node.kind == "address":
            return self._address(node.value)
        if node.kind == "itemsize":
            array = self.plan.arrays.get(node.value)
            return array.dtype.itemsize if array else None
        return self.plan.leaf(node)

    def value(self, launch: Launch, expression: Expression) -> int:
        start = f"{self._program.name}: {launch.kernel} needs {expression.text}, which"
        try:
            number = symbolic.evaluate(expression.root, self._leaf, bool)
        except ArithmeticError as error:
            raise ValueError(f"{start} {error}") from None
        if number is None:
            raise ValueError(f"{start} depends on an argument that is None")
        return int(number)

    def state(self, launch: Launch) -> State:
        if not self.value(launch, launch.condition):
            return State.NOT_CHOSEN
        return State.RUNS if all(self.value(launch, one) for one in launch.grid) else State.EMPTY


def compile_call(program: Program, named: dict[str, Any], arch: object) -> list[CompiledLaunch]:
    if arch is None:
        device = _device_for(list(named.values()))
        arch = _ARCH if device is None else loader.architecture(device)
    rules, evaluator = program.rules, _Evaluator(program, named)
    arrays, scalars = evaluator.plan.arrays, evaluator.plan.scalars
    states = list(map(evaluator.state, program.launches))
    running = [one for k, one in enumerate(program.launches) if states[k] == State.RUNS]
    call = Call(
        [_row(arrays[i].dtype) if i in arrays else None for i in range(len(rules.arguments))],
        [_row(scalars.get(i)) for i in range(len(rules.dimensions))],
        states,
        [evaluator.value(launch, one) for launch in running for one in launch.template_values],
    )
    request, compiled, _, unwritten = program.check(call, _parse_arch(arch))
    for index, message in unwritten:
        if index in arrays and 0 not in arrays[index].shape:
            raise ValueError(f"{program.name}: {message}")
    if compiled is None:
        return []
    log = program.source.with_paths(compiled.log)
    return [CompiledLaunch(one.instantiation, log, compiled.ptx) for one in request.kernels]
