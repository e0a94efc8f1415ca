"""Eight threads on shared tensors, views and signatures; native deleters; fork; a busy exit."""

import argparse
import contextlib
import ctypes
import faulthandler
import gc
import os
import random
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from torchbridge import Signature, Spec, StridedView, from_blob, to_torch, view

ROOT = Path(__file__).resolve().parents[2]
sys.path += [str(ROOT / "tests/support"), str(ROOT / "examples")]
from capsules import consume, deleter_call  # noqa: E402
from toolchain import FREE_THREADED, build_extension  # noqa: E402

SHARED, LENGTH, VALUE = 4, 64, 7.0
with tempfile.TemporaryDirectory() as directory:
    probe = build_extension(ROOT / "tests/native/probe.c", directory)
made: list[None] = []
freed: list[None] = []
signature = Signature(a=Spec(shape="N"), b=Spec(shape="N"))


def new_tensor() -> torch.Tensor:
    """Its deleter spoils the values, so a use after free shows as a wrong one."""
    memory = np.full(LENGTH, VALUE)

    def spoil(_: int) -> None:
        memory.fill(-1)
        freed.append(None)

    made.append(None)
    return from_blob(memory.ctypes.data, LENGTH, dtype="float64", deleter=spoil)


tensors = [new_tensor() for _ in range(SHARED)]
views = [view(tensor) for tensor in tensors]
bounds = [signature.bind(tensor, tensor) for tensor in tensors]


@contextlib.contextmanager
def tolerating_others() -> Iterator[None]:
    """Another thread may have released a shared object, or put a read-only view in its place."""
    try:
        yield
    except BufferError as error:
        if "released" not in str(error) and "read-only" not in str(error):
            raise


def check(array: object) -> None:
    time.sleep(0)  # Lets another thread release what this came from.
    assert (np.asarray(array) == VALUE).all()


@signature
def kernel(a: StridedView, b: StridedView, slot: int, *, N: int, **unused: int) -> None:
    assert N == LENGTH
    check(b)
    views[slot] = a  # Another thread may release it before this call ends.
    time.sleep(0)


def race(rng: random.Random, i: int) -> None:
    """Too brief to overlap by chance, so each thread repeats them on the same two objects."""
    match rng.randrange(6):
        case 0:
            views[i].release()
            views[i] = view(tensors[i])
        case 1:
            bounds[i].release()
            bounds[i] = signature.bind(tensors[i], tensors[i - 1])
        case 2:
            v = views[i]
            assert v.ptr and (v.shape, v.strides, v.dtype) == ((LENGTH,), (1,), "float64")
            assert torch.is_tensor(v.exporting_obj)
        case 3:
            bound = bounds[i]
            assert all(bound.ptrs) and bound.dims == {"N": LENGTH} and bound.key
        case 4:
            assert bounds[i].views[0].numpy()[-1] == VALUE
        case 5:
            assert memoryview(views[i].view(shape=[2, -1]))[1, 1] == VALUE


def step(rng: random.Random) -> None:
    i = rng.randrange(SHARED)
    match rng.randrange(12):
        case 0:
            views[i] = view(tensors[i], readonly=rng.random() < 0.2)
        case 1:
            views[i].release()
        case 2 if not FREE_THREADED:  # Without the GIL, torch lets nobody read during this.
            tensors[i].data = new_tensor()
        case 3:
            check(rng.choice([np.from_dlpack, memoryview, np.asarray, view])(views[i]))
        case 4:
            check(to_torch(views[i], copy=views[i].readonly))
        case 5:
            header = consume(views[i].__dlpack__(max_version=(1, 3)))
            check(ctypes.c_double.from_address(header.tensor.data))
            probe.on_thread(*deleter_call(header))
        case 6:
            found, release = probe.acquire(tensors[i], 0)
            check(ctypes.c_double.from_address(found["data"]))
            probe.on_thread(*release)
        case 7:
            bound = signature.bind(tensors[i], views[i - 1])
            for ptr in bound.ptrs:
                check(ctypes.c_double.from_address(ptr))
        case 8:
            cycle = [view(tensors[i])]
            cycle.append(cycle)
        case 9:
            # More forms of call than a decorated function remembers.
            kernel(tensors[i], views[i - 1], i, **{f"unused{rng.randrange(24)}": 0})
        case 10:
            tensors[i] = new_tensor()
        case 11:
            for _ in range(50):
                with tolerating_others():
                    race(rng, 0)


def work(seed: int, steps: int) -> None:
    rng = random.Random(seed)
    for _ in range(steps):
        with tolerating_others():
            step(rng)


def fork_and_work() -> None:
    exported = view(tensors[0]).numpy()
    child = os.fork()
    if child == 0:
        check(exported)
        work(99, 200)
        sys.exit(0)  # A whole exit, with the parent's exports alive.
    assert os.waitpid(child, 0)[1] == 0


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=100_000, help="for each thread")
steps = parser.parse_args().steps
faulthandler.enable()
sys.setswitchinterval(1e-5)
with ThreadPoolExecutor(8) as pool:
    list(pool.map(work, range(8), [steps] * 8))
assert not (FREE_THREADED and sys._is_gil_enabled())
for _ in range(3):
    fork_and_work()

tensors.clear()
views.clear()
bounds.clear()
gc.collect()
assert len(made) == len(freed), (len(made), len(freed))
print(f"8 threads of {steps} steps: {len(made)} allocations, each freed once")

alive = [np.from_dlpack(view(new_tensor())), to_torch(view(new_tensor()))]
for delay in range(1, 500_000, 2500):
    probe.on_thread(*deleter_call(consume(view(new_tensor()).__dlpack__())), delay)
