"""Moves each tensor that a function gets from torch into a buffer with guards."""

import functools
import inspect
import math
import os
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.operator_schemas import get_signature_for_torch_op
from torch.utils._python_dispatch import TorchDispatchMode

from .._operator.overloads import tensors_in
from .buffers import HUGE, LARGE, Buffer, Patterns, is_plain, pattern, write
from .layouts import Array, Layout

OVERLOAD = type(torch.ops.aten.add.Tensor)
_EMPTY = "empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"
MOST_COMPUTED = 1000  # A loop in Python could make any number of them.
_OUR_FILES = (
    os.path.join(os.path.dirname(torch.__file__), ""),
    os.path.join(os.path.dirname(os.path.dirname(__file__)), ""),
    "<torchbridge",
)


class NoRoom(MemoryError):
    """Torch was asked to touch all the memory that huge strides span."""


@functools.cache
def parameters_of(operator: Any) -> dict[str, bool]:
    """Each name in its schema, and whether that is written."""
    try:
        found: Any = get_signature_for_torch_op(operator, return_schemas=True)
    except (NameError, AttributeError, SyntaxError):  # It has a type that fx does not know.
        return {}
    return {one.name: one.is_write for one in found[1][0].arguments}


def storage_of(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _name_of(operator: Any) -> str:
    return str(operator.name().partition("::")[2].partition(".")[0])


def _callers_line() -> str:
    frame = inspect.currentframe()
    while frame and frame.f_code.co_filename.startswith(_OUR_FILES):
        frame = frame.f_back
    return f" at {os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}" if frame else ""


def _touches_all(name: str, args: Sequence[Any]) -> bool:
    tensors = tensors_in(args)
    if name.endswith("_scatter"):  # These copy the whole storage.
        return tensors[0].untyped_storage().nbytes() > HUGE
    if name in (*_EMPTY, "set_") or (name == "copy_" and args[0].is_set_to(args[1])):
        return False
    sizes = [one for one in args if name.endswith("zeros") and isinstance(one, list)]
    return any(math.prod(one) > HUGE for one in sizes + [one.shape for one in tensors])


class Blanks(TorchDispatchMode):
    """While an example is made, this fills new memory, so that it is known and can be told."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if func.namespace == "aten" and _name_of(func) in _EMPTY and is_plain(result):
            write(result, pattern(result.dtype, LARGE))
        return result


class Allocations(TorchDispatchMode):
    """For one run. `planned` has the outputs and scratch memory that a declaration names."""

    supports_higher_order_operators = True

    def __init__(self, patterns: Patterns, planned: Sequence[Array], has_huge: bool) -> None:
        super().__init__()
        self._patterns, self._planned, self._has_huge = patterns, list(planned), has_huge
        self._freed: list[int] = []
        self._operator = ""  # The one whose kernel is running.
        self.buffers: dict[int, Buffer] = {}  # Those that may be in use, by their addresses.
        self.arrays: dict[str, Array] = {}  # By label.
        self.stray_write: tuple[tuple[Array, Layout], str] | None = None
        self.written: set[int] = set()  # The storages that an operator's schema says it writes.
        self.has_new_memory = self.draws = False
        self.computed = 0  # The number of tensors that came with their values.

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs, name = kwargs or {}, _name_of(func)
        tensors = tensors_in([*args, *kwargs.values()])
        if not isinstance(func, OVERLOAD) or not all(map(is_plain, tensors)) or func.is_view:
            return func(*args, **kwargs)
        # Attention has that tag whether or not it has dropout.
        self.draws |= torch.Tag.nondeterministic_seeded in func.tags and "attention" not in name
        # For add_ and the like the version counter decides, since they also serve .data.
        if func.namespace != "aten" or name.startswith("_") or not name.endswith("_"):
            parameters = parameters_of(func)
            for key, value in (dict(zip(parameters, args, strict=False)) | kwargs).items():
                if parameters.get(key):
                    self.written.update(map(storage_of, tensors_in([value])))
        if func.namespace != "aten":
            result = self._run_kernel(func, args, kwargs, tensors)
        elif self._has_huge and _touches_all(name, args):
            raise NoRoom(f"{func} would touch all of that memory")
        else:
            result = func(*args, **kwargs)
        is_new = func.namespace == "aten" and name in _EMPTY
        return self._guarded(result, name, is_new, set(map(storage_of, tensors)))

    def _run_kernel(self, func: Any, args: Any, kwargs: Any, tensors: list[torch.Tensor]) -> Any:
        """A mode is off inside an operator. So this enters it again, and goes on from below it."""
        devices = {one.device.type for one in tensors}
        if not devices or not devices <= {"cpu", "cuda"}:
            return func(*args, **kwargs)
        key = torch.DispatchKey.CUDA if "cuda" in devices else torch.DispatchKey.CPU
        outer, self._operator = self._operator, func.name()
        try:
            with self:
                return func.redispatch(torch.DispatchKeySet(key), *args, **kwargs)
        finally:
            self._operator = outer

    def _label(self, tensor: torch.Tensor, source: str) -> str:
        if source == "empty_strided" and self._planned and self._planned[0].shape == tensor.shape:
            return self._planned.pop(0).label
        inside = f" in {self._operator}" if self._operator else ""
        return f"the tensor from {source}(){inside}{_callers_line()}"

    def _guarded(self, result: Any, source: str, is_new: bool, old: set[int]) -> Any:
        if isinstance(result, tuple | list):
            return type(result)([self._guarded(one, source, is_new, old) for one in result])
        if not is_plain(result) or not result.numel() or result.is_conj() or result.is_neg():
            return result
        storage = result.untyped_storage()
        count = storage.nbytes() // result.itemsize
        # Torch's allocator made it if it can be resized.
        if storage.data_ptr() in old or not storage.resizable() or not 0 < count < HUGE:
            return result
        self.computed += not is_new
        is_pinned = result.is_cpu and torch.cuda.is_initialized() and result.is_pinned()
        if is_pinned or (not is_new and self.computed > MOST_COMPUTED):
            return result
        while self._freed:
            self._check(self.buffers.pop(self._freed.pop()))
        label = self._label(result, source)
        self.arrays[label] = array = Array.like(result, label, label)
        buffer = Buffer(array._replace(shape=(count,)), Layout((1,)), len(self.arrays) + 7)
        patterns = self._patterns.of(label)
        buffer.fill(pattern(result.dtype, patterns.start), patterns.guards)
        tensor = buffer.tensor()
        if not is_new:
            tensor.copy_(result.as_strided([count], [1], 0))
        self.has_new_memory |= is_new
        self.buffers[buffer.address] = buffer
        weakref.finalize(tensor.untyped_storage(), self._freed.append, buffer.address)
        return tensor.as_strided_(result.shape, result.stride(), result.storage_offset())

    def _check(self, buffer: Buffer) -> None:
        if (device := buffer.array.device).type != "cpu":
            torch.get_device_module(device).synchronize(device)
        if not self.stray_write and (place := buffer.stray_write()):
            self.stray_write = (buffer.array, buffer.layout), place

    def finish(self) -> None:
        for buffer in self.buffers.values():
            self._check(buffer)
        self.buffers.clear()
