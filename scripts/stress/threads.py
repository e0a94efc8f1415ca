"""Eight threads on shared tensors and views; deleters from native threads; fork; a busy exit."""

import argparse
import ctypes
import faulthandler
import gc
import os
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from torchbridge import Signature, Spec, from_blob, to_torch, view

ROOT = Path(__file__).resolve().parents[2]
sys.path += [str(ROOT / "tests/support"), str(ROOT / "examples")]
from capsules import consume, deleter_call  # noqa: E402
from toolchain import build_extension  # noqa: E402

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


def check(array: object) -> None:
    time.sleep(0)  # Lets another thread release what this came from.
    assert (np.asarray(array) == VALUE).all()


def step(rng: random.Random) -> None:
    i = rng.randrange(SHARED)
    match rng.randrange(9):
        case 0:
            views[i] = view(tensors[i], readonly=rng.random() < 0.2)
        case 1:
            views[i].release()
        case 2:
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


def work(seed: int, steps: int) -> None:
    rng = random.Random(seed)
    for _ in range(steps):
        try:
            step(rng)
        except BufferError as error:
            if "released" not in str(error) and "read-only" not in str(error):
                raise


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
for _ in range(3):
    fork_and_work()

tensors.clear()
views.clear()
gc.collect()
assert len(made) == len(freed), (len(made), len(freed))
print(f"8 threads of {steps} steps: {len(made)} allocations, each freed once")

alive = [np.from_dlpack(view(new_tensor())), to_torch(view(new_tensor()))]
for delay in range(1, 500_000, 2500):
    probe.on_thread(*deleter_call(consume(view(new_tensor()).__dlpack__())), delay)
