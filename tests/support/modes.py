"""The settings and subclasses under which a view must still be exact."""

import contextlib

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode


class PassingMode(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        return func(*args, **(kwargs or {}))


class CopyingMode(TorchFunctionMode):
    """Answers every call for a resolved copy of the tensor."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        with contextlib.suppress(Exception):
            if getattr(func, "__name__", "") != "__get__":
                args = [x.clone() if isinstance(x, torch.Tensor) else x for x in args]
        return func(*args, **(kwargs or {}))


class PassingDispatchMode(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return func(*args, **(kwargs or {}))


MODES = {
    "plain": contextlib.nullcontext,
    "no_grad": torch.no_grad,
    "inference": torch.inference_mode,
    "default device": lambda: torch.device("meta"),
    "function mode": PassingMode,
    "copying mode": CopyingMode,
    "dispatch mode": PassingDispatchMode,
}
in_every_mode = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)


class Plain(torch.Tensor):
    pass


class Overriding(torch.Tensor):
    def _lie(self, *args, **kwargs):
        return 0

    is_neg = is_conj = data_ptr = stride = size = storage_offset = untyped_storage = _lie
    __dlpack__ = __dlpack_device__ = _lie
    shape = dtype = is_nested = property(_lie)
    __dlpack_c_exchange_api__ = None


class Lying(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        return False


class Refusing(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        raise NotImplementedError


class Dispatching(torch.Tensor):
    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise NotImplementedError


for_every_subclass = pytest.mark.parametrize(
    "subclass", [torch.nn.Parameter, Plain, Overriding, Lying, Refusing, Dispatching]
)


def as_subclass(tensor, subclass):
    return torch.Tensor._make_subclass(subclass, tensor)
