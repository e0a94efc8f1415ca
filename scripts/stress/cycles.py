"""Views, exports, imports and refusals in a loop: memory stays flat, reference counts unchanged."""

import argparse
import contextlib
import gc
import os
import random
import sys
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch

from torchbridge import Signature, Spec, StridedView, from_blob, to_torch, view

# The smallest leak, 16 bytes in one step, comes to several times this over ten million cycles.
GROWTH_LIMIT = 2**20

tensor, array, data = torch.ones(4, 5, 6), np.ones((4, 5)), bytearray(16)
storage, backwards, high_rank = tensor.untyped_storage(), array[::-1], torch.ones([1] * 12)
negative, freed = torch.tensor([1j]).conj().imag, torch.ones(8)
freed.untyped_storage().resize_(0)
sparse, bits = torch.eye(2).to_sparse(), torch.ones(4, dtype=torch.uint8).view(torch.uint4)
interface = SimpleNamespace(__array_interface__=array.__array_interface__)
over_data = np.ndarray(4, np.float32, buffer=data)
producer = SimpleNamespace(__dlpack__=array.__dlpack__, __dlpack_device__=array.__dlpack_device__)
signature = Signature(a=Spec("float32", ("A", "B", None), writes=True), b=Spec(shape=("A", "B")))


def read(v: StridedView) -> object:
    return v.ptr, v.shape, v.strides, v.dtype, v.torch_dtype, v.exporting_obj


def refused(call: Callable[[], object]) -> Callable[[], None]:
    def step() -> None:
        with contextlib.suppress(BufferError, TypeError, ValueError):
            call()
            raise AssertionError("this was to be refused")

    return step


def deleter(ptr: int) -> None:
    assert ptr == array.ctypes.data


def bind() -> object:
    with signature.bind(tensor, b=array) as bound:
        return bound.ptrs, bound.dims, bound.key, bound.views


STEPS: list[Callable[[], object]] = [
    lambda: read(view(tensor)),
    lambda: read(view(high_rank, readonly=True)),
    lambda: read(view(view(array)).view(dtype="uint8")),
    lambda: (view(data).release(), read(view(interface))),
    lambda: (view(tensor).numpy(), memoryview(view(tensor)), view(tensor).__array_interface__),
    lambda: (view(tensor).__dlpack__(), np.from_dlpack(view(high_rank))),
    lambda: read(view(array.__dlpack__(max_version=(1, 0)))),
    lambda: (view(over_data[1:]).numpy(), to_torch(producer), view(producer).__dlpack__()),
    lambda: (to_torch(array), view(bits).to_torch()),
    lambda: to_torch(backwards, copy=True),
    lambda: from_blob(array.ctypes.data, 4, dtype="float64", owner=array, deleter=deleter),
    bind,
    refused(lambda: view(negative)),
    refused(lambda: view(freed)),
    refused(lambda: view(sparse)),
    refused(lambda: view(deleter)),
    refused(lambda: view(tensor, readonly="no")),
    refused(lambda: view(tensor).view(shape={4, 30})),
    refused(lambda: view(bits).__dlpack__()),
    refused(lambda: to_torch(backwards.__dlpack__())),
    refused(lambda: from_blob(0, 4, dtype="float64", owner=array, deleter=deleter)),
    refused(lambda: signature.bind(tensor, data)),
]
WATCHED = [tensor, array, data, storage, backwards, high_rank, negative, freed, sparse, bits]
WATCHED += [over_data, producer]
WATCHED += [interface, signature, deleter, StridedView, torch.float32, tensor.numpy().dtype]


def run(cycles: int) -> tuple[int, list[int]]:
    """Resident bytes and reference counts afterwards."""
    choose = random.Random(0).choice
    for _ in range(cycles):
        choose(STEPS)()
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE"), [sys.getrefcount(thing) for thing in WATCHED]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--cycles", type=int, default=10_000_000)
cycles = parser.parse_args().cycles
memory_before, counts_before = run(20_000)
memory_after, counts_after = run(cycles)
growth = memory_after - memory_before
print(f"{cycles} cycles: resident memory grew by {growth} bytes")
assert counts_after == counts_before, (counts_before, counts_after)
assert growth < GROWTH_LIMIT
