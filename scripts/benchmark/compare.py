"""Shows what each bridge makes of tensors whose memory does not hold their values.

It prints the first rows of the README's table. Nothing is read through a pointer that is wrong.
"""

import contextlib
import ctypes
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
import tvm_ffi
from cuda.core.utils import StridedMemoryView
from native_races import nanobind_peer

import torchbridge

Bridge = Callable[[torch.Tensor], int]


class Wrapper(torch.Tensor):
    @classmethod
    def __torch_dispatch__(cls, *_: object, **__: object) -> object:
        raise NotImplementedError


def negated(address_of: Bridge) -> str:
    tensor = torch.tensor([1 + 2j]).conj().imag
    value = ctypes.c_float.from_address(address_of(tensor)).value
    return "works" if value == tensor.item() else "wrong sign"


def shrunk(address_of: Bridge) -> str:
    tensor = torch.ones(1024)
    tensor.untyped_storage().resize_(16)
    return "out of bounds" if address_of(tensor) else "null pointer"


def wrapped(address_of: Bridge) -> str:
    tensor = torch.Tensor._make_wrapper_subclass(Wrapper, (4,))
    return "wrong pointer" if address_of(tensor) else "null pointer"


def outcome(case: Callable[[Bridge], str], bridge: Bridge) -> str:
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(Exception):
        return case(bridge)
    return "raises"


with tempfile.TemporaryDirectory() as directory:
    ndarrays = nanobind_peer(Path(directory))
bridges: dict[str, Bridge] = {
    "torchbridge": lambda tensor: torchbridge.view(tensor).ptr,
    "`data_ptr()`": lambda tensor: tensor.data_ptr(),
    "cuda.core": lambda tensor: StridedMemoryView.from_any_interface(tensor, -1).ptr,
    "tvm-ffi": lambda tensor: tvm_ffi.from_dlpack(tensor).data_ptr(),
    "nanobind": ndarrays.address_of,
}
cases = {
    "`z.conj().imag`": negated,
    "storage shrunk in place": shrunk,
    "a wrapper subclass, such as `DTensor`": wrapped,
}
print(f"| torch {torch.__version__} | {' | '.join(bridges)} |\n|---|{'---|' * len(bridges)}")
for label, case in cases.items():
    print(f"| {label} | {' | '.join(outcome(case, bridge) for bridge in bridges.values())} |")
