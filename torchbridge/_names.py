"""Torch's Python names that the import and views use. Torch promises its shims, and not these."""

import importlib
import inspect
import re
from types import ModuleType
from typing import Any

import torch

# By use. Each name follows "torch.". docs/torch-names.md says what happens without one.
USES = {
    "the import": "Tensor nn.Parameter device dtype",
    "torch's release": "__version__",
    "telling ROCm from CUDA": "version.hip",
    "holding a tensor's memory": (
        "Tensor.untyped_storage UntypedStorage UntypedStorage.data_ptr UntypedStorage.__len__"
    ),
    "noticing a mode": "overrides.has_torch_function",
    "knowing subclasses": (
        "Tensor.__torch_dispatch__ utils.dlpack.ReadOnlyTensorWrapper nn.parameter.is_lazy"
    ),
    "the wording of a refusal": (
        "Tensor.is_nested Tensor.is_mkldnn Tensor.is_quantized Tensor.is_meta Tensor.layout"
        " Tensor.device UntypedStorage.filename func.debug_unwrap"
    ),
    "knowing that no tracer runs": (
        "fx.Tracer.trace jit.ONNXTracedModule.forward jit.trace jit.trace_module"
    ),
    "noticing TorchScript": "Tensor.numel jit.is_tracing",
    "noticing make_fx": "fx.experimental.proxy_tensor.get_proxy_mode",
    "an operator's fast path": (
        "autograd.forward_ad._current_level autograd.profiler._is_profiler_enabled library._impls"
        " Tensor.is_cpu Tensor.is_cuda"
    ),
    "knowing what needs a gradient": "Tensor.requires_grad",
    "keeping Dynamo out of a kernel": "compiler.is_dynamo_compiling compiler.disable",
    "declared writes": "autograd.graph.increment_version",
    "a tensor's plain alias": "Tensor.detach",
    "foreign device memory, and ROCm's streams": "Tensor.__dlpack_c_exchange_api__",
    "filling new memory": "are_deterministic_algorithms_enabled",
    "complex or filled outputs": "empty_strided",
    "pinned, widely aligned or side-stream memory": (
        "empty empty_strided Tensor.data_ptr Tensor.untyped_storage UntypedStorage.nbytes"
        " Tensor.as_strided Tensor.detach Tensor.set_"
    ),
    "is_device_accessible": "Tensor.is_pinned",
    "copies": "empty Tensor.view Tensor.shape Tensor.dtype Tensor.flip Tensor.copy_"
    " Tensor.requires_grad Tensor.stride",
    "fills": ("Tensor.fill_ Tensor.zero_ Tensor.view Tensor.dtype Tensor.shape full finfo empty"),
    "copies on another stream": "cuda.stream Tensor.device Tensor.record_stream",
    "starting CUDA": "cuda.device_count cuda.init",
    "changing device by the shims": "accelerator.current_accelerator",
    "changing device": "get_device_module cuda.current_device cuda.set_device",
    "stream objects": "Stream Stream.device Stream.device_index cpu.Stream",
    "CUDA's stream objects": "cuda.Stream cuda.Stream.cuda_stream",
    "native stream handles": "accelerator.current_stream Stream.native_handle",
    "work on another stream": (
        "cuda.get_allocator_backend cuda.current_stream cuda.default_stream cuda.ExternalStream"
        " cuda.Stream.cuda_stream cuda.Stream.stream_id cuda.Stream.wait_stream"
    ),
    "telling the allocator of a stream": "Tensor.record_stream",
    "calls that no mode may answer": (
        "DispatchKeySet DispatchKey.CPU DispatchKey.CUDA UntypedStorage empty Tensor.set_"
        " ops.aten.as_strided.default.redispatch ops.aten.view.dtype.redispatch"
        " ops.aten.record_stream.default.redispatch"
    ),
    "torch before 2.16": (
        "Tensor.is_neg Tensor.is_conj Tensor.is_nested Tensor.storage_offset Tensor.dtype"
        " Tensor.__torch_function__ nn.Parameter.__torch_function__ UntypedStorage.filename"
        " library.get_kernel ops.aten.is_set_to.default.redispatch"
    ),
    "named tensors": "Tensor.names Tensor.rename",
}


class MissingName(RuntimeError, BufferError):
    """Also a BufferError, which is how a caller expects a view or a copy to be refused."""


_found: dict[str, Any] = {}
_complete: set[str] = set()


def find(name: str, absent: Any = None) -> Any:
    if name not in _found:
        path, _, last = name.rpartition(".")
        parent = find(path) if path else torch
        try:
            _found[name] = getattr(parent, last)
        except (AttributeError, ImportError):
            if not isinstance(parent, ModuleType):
                return absent
            try:
                _found[name] = importlib.import_module(f"torch.{name}")
            except ImportError:
                return absent
    return _found[name]


def release() -> str:
    if version := find("__version__"):
        return str(version)
    return str(importlib.import_module("importlib.metadata").version("torch"))


def release_number() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", release())[:2]))


def complaint(use: str) -> str | None:
    """None where torch has every name for this use."""
    for name in USES[use].split():
        if find(name) is None:
            return (
                f"torch {release()} has no torch.{name}, which torchbridge needs for {use};"
                " upgrade torchbridge, or use an earlier torch"
            )
    return None


def require(use: str) -> None:
    if use not in _complete:
        if reason := complaint(use):
            raise MissingName(reason)
        _complete.add(use)


def find_for(use: str, name: str) -> Any:
    """For the extension, which takes a use's names all together or not at all."""
    return None if complaint(use) else find(name)


def code_of(name: str) -> Any:
    """Dynamo wraps some functions once it is imported."""
    return getattr(inspect.unwrap(find(name)), "__code__", None)
