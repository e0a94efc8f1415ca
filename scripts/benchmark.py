"""Times torchbridge beside its peers in one process, and prints Markdown tables.

Each figure is the median of many short rounds. The two sides of a race run back to back in each
round, and their ratio is taken there, so that a slow spell of the machine cancels out.
"""

import argparse
import json
import operator
import platform
import subprocess
import sys
import tempfile
import time
import timeit
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import torch
from cuda.core.utils import StridedMemoryView

import torchbridge

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "examples"))
from toolchain import build_extension  # noqa: E402

ROUND_SECONDS = 0.002
READ = "v.ptr; v.shape; v.strides; v.dtype"
RELEASE = tuple(map(int, torch.__version__.split(".")[:2]))
# Targets come in threes: torch 2.11 to 2.13, 2.14 and 2.15, and 2.16 on.
ERA = (RELEASE >= (2, 14)) + (RELEASE >= (2, 16))


class Race(NamedTuple):
    label: str
    ours: str
    peer: str
    targets: tuple[float | None, float | None, float | None] = (None, None, None)


def core_views(*names: str) -> str:
    return "; ".join(f"v = core({name}, -1); {READ}" for name in names)


VIEWS = [
    Race("make a view; cuda.core", "view(t)", "core(t, -1)", (1.2, 1.8, 3)),
    Race("make and read; cuda.core", f"v = view(t); {READ}", core_views("t"), (1.4, 2, 3)),
    Race("make a view; tvm-ffi, unchecked", "view(t)", "tvm_from_dlpack(t)", (1, 1, 1)),
    Race("make a view; `t.__dlpack__()`", "view(t)", "t.__dlpack__()"),
    Race("make a view; torch's `to_dlpack`", "view(t)", "to_dlpack(t)"),
    Race("make a view; an empty C call", "view(t)", "empty(t)"),
    Race("`Parameter`; cuda.core", "view(parameter)", "core(parameter, -1)"),
    Race("`readonly=True`; cuda.core", "view(t, readonly=True)", "core(t, -1)"),
]
EXCHANGE = [
    Race("`np.from_dlpack` of a view; of `t`", "from_dl(view(t))", "from_dl(t)", (2, 3, 4)),
    Race("`to_torch(a)`; `torch.from_dlpack`", "to_torch(a)", "torch_from_dl(a)", (2, 2, 2)),
    Race("`to_torch(a)`; `torch.from_numpy`", "to_torch(a)", "from_numpy(a)", (1, 1, 1)),
    Race("`view(t).numpy()`; `t.numpy()`", "view(t).numpy()", "t.numpy()", (1, 1, 1)),
]
KERNELS = [
    Race("`bind().ptrs`; cuda.core", "reads.bind(t, u, w).ptrs", core_views(*"tuw"), (1.5, 2, 4)),
    Race("the same with `writes`; cuda.core", "writes.bind(t, u, w).ptrs", core_views(*"tuw")),
    Race("checked C call; nanobind", "checked(t, u, w)", "nanobind(t, u, w)", (8, 10, 20)),
    Race("checked C call; tvm-ffi", "checked(t, u, w)", "tvm_call(t, u, w)", (None, None, 1)),
    Race("unchecked C call; tvm-ffi", "unchecked(t, u, w)", "tvm_call(t, u, w)", (1.3,) * 3),
]
GPU = [
    Race("CUDA view; CPU view", "view(g)", "view(t)", (1 / 1.3,) * 3),
    Race("CUDA view; cuda.core", "view(g)", "core(g, -1)"),
    Race("cross-stream; `__dlpack__`", "view(g, stream=s)", "g.__dlpack__(stream=h)", (2, 2, 2)),
    Race("by handle; `__dlpack__`", "view(g, stream=h)", "g.__dlpack__(stream=h)", (2, 2, 2)),
    Race("cross-stream; cuda.core", "view(g, stream=h)", "core(g, h)"),
]


class Bench:
    def __init__(self, rounds: int) -> None:
        self.rounds = rounds
        self.results: dict[str, list[float]] = {}
        self.names: dict[str, Any] = {
            "view": torchbridge.view,
            "core": StridedMemoryView.from_any_interface,
            "t": torch.ones(4, 5, 6),
        }

    def time(self, statements: list[str]) -> list[list[float]]:
        """Each statement's nanoseconds in each round, the loop's own few included."""
        timers = [timeit.Timer(text, globals=self.names) for text in statements]
        calls = [max(1, int(ROUND_SECONDS * 50 / min(timer.repeat(3, 50)))) for timer in timers]
        times: list[list[float]] = [[] for _ in timers]
        for _ in range(self.rounds):
            for timer, count, found in zip(timers, calls, times, strict=True):
                found.append(timer.timeit(count) / count * 1e9)
        return times

    def race(self, title: str, races: list[Race]) -> None:
        times = self.time([text for race in races for text in (race.ours, race.peer)])
        print(f"\n| {title}; peer | ours, ns | peer, ns | times faster | target |")
        print("|---|--|--|--|--|")
        for race, ours, peer in zip(races, times[::2], times[1::2], strict=True):
            ratio, target = median(map(operator.truediv, peer, ours)), race.targets[ERA]
            self.results[race.label] = [median(ours), median(peer), ratio]
            verdict = f"{target:.2g} {'met' if ratio >= target else 'MISSED'}" if target else ""
            costs = f"{median(ours):.0f} | {median(peer):.0f}"
            print(f"| {race.label} | {costs} | {ratio:.2f} | {verdict} |")

    def sweep(self, title: str, statement: str, cases: dict[Any, object]) -> None:
        self.names |= {f"case_{key}": case for key, case in cases.items()}
        times = self.time([statement.format(f"case_{key}") for key in cases])
        print(f"\n| {title} | {' | '.join(map(str, cases))} |\n|---|{'--|' * len(cases)}")
        print(f"| ns | {' | '.join(f'{median(costs):.0f}' for costs in times)} |")


def first_sight(call: Callable[..., object], *extra: object) -> float:
    """Nanoseconds for a tensor that nothing has looked at before."""
    tensors = [torch.ones(4, 5, 6) for _ in range(1000)]
    start = time.perf_counter_ns()
    for tensor in tensors:
        call(tensor, *extra)
    return (time.perf_counter_ns() - start) / len(tensors)


def view_bytes() -> float:
    tensor, views = torch.ones(2, 3, 4, 5), [None] * 1000
    tracemalloc.start()
    views[:] = (torchbridge.view(tensor) for _ in range(len(views)))
    used, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return used / len(views)


def import_milliseconds() -> float:
    program = (
        "import time, torch; start = time.perf_counter(); import torchbridge;"
        "print((time.perf_counter() - start) * 1e3)"
    )
    return min(float(subprocess.check_output([sys.executable, "-c", program])) for _ in range(3))


def signature(count: int, writes: bool = False) -> torchbridge.Signature:
    shape = ("A", "B", "C")
    specs = [
        torchbridge.Spec("float32", shape, contiguous=True, align=16, writes=writes and last)
        for last in [False] * (count - 1) + [True]
    ]
    return torchbridge.Signature(**{f"x{i}": spec for i, spec in enumerate(specs)})


def cpu_peers(directory: str) -> dict[str, object]:
    import nanobind
    import tvm_ffi.testing

    root = Path(nanobind.include_dir()).parent
    borrows = build_extension(HERE / "peers/borrows.c", directory)
    ndarrays = build_extension(
        HERE / "peers/ndarrays.cpp",
        directory,
        *(str(root / "src/nb_combined.cpp"), "-DNDEBUG", "-O3", "-fvisibility=hidden"),
        *("-fno-strict-aliasing", f"-I{root}/include", f"-I{root}/ext/robin_map/include"),
    )
    return {
        "empty": borrows.empty,
        "checked": borrows.checked,
        "unchecked": borrows.unchecked,
        "nanobind": ndarrays.take,
        "tvm_from_dlpack": tvm_ffi.from_dlpack,
        "tvm_call": tvm_ffi.get_global_func("testing.nop"),
        "to_dlpack": torch.utils.dlpack.to_dlpack,
        "from_dl": np.from_dlpack,
        "torch_from_dl": torch.from_dlpack,
        "from_numpy": torch.from_numpy,
    }


def run_on_cpu(bench: Bench) -> None:
    with tempfile.TemporaryDirectory() as directory:
        bench.names |= cpu_peers(directory)
    bench.names |= {
        "to_torch": torchbridge.to_torch,
        "u": torch.ones(4, 5, 6),
        "w": torch.ones(4, 5, 6),
        "a": np.ones((4, 5, 6), np.float32),
        "parameter": torch.nn.Parameter(torch.ones(4, 5, 6)),
        "reads": signature(3),
        "writes": signature(3, writes=True),
    }
    bench.race("View", VIEWS)
    bench.race("Exchange", EXCHANGE)
    bench.race("Three arguments", KERNELS)
    bench.sweep("rank", "view({})", {rank: torch.ones([2] * rank) for rank in range(9)})
    bench.sweep("elements", "view({})", {10**n: torch.empty(10**n) for n in range(0, 9, 2)})
    calls = {
        n: (signature(n), [torch.ones(4, 5, 6) for _ in range(n)]) for n in (1, 2, 4, 8, 16, 32)
    }
    bench.sweep("`bind` arguments", "{0}[0].bind(*{0}[1]).ptrs", dict(calls))
    bench.sweep("checked C arguments", "checked(*{}[1])", dict(calls))
    fresh = [
        (first_sight(torchbridge.view), first_sight(bench.names["core"], -1))
        for _ in range(bench.rounds // 5 + 1)
    ]
    ours, peer = map(median, zip(*fresh, strict=True))
    print(f"\nA tensor never seen before: {ours:.0f} ns; cuda.core {peer:.0f} ns.")
    print(f"A view of rank 4: {view_bytes():.0f} bytes (target: under 400).")
    print(f"Import, after torch: {import_milliseconds():.0f} ms (target: under 50).")


def run_on_gpu(bench: Bench) -> None:
    stream = torch.cuda.Stream()
    bench.names |= {"g": torch.ones(4, 5, 6, device="cuda"), "s": stream, "h": stream.cuda_stream}
    bench.race(torch.cuda.get_device_name(), GPU)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=150)
    parser.add_argument("--gpu", action="store_true", help="time CUDA views instead")
    parser.add_argument("--json", type=Path, help="also save the races, for scripts/chart.py")
    options = parser.parse_args()
    print(f"Python {platform.python_version()}, {torchbridge.build_info()}")
    bench = Bench(options.rounds)
    (run_on_gpu if options.gpu else run_on_cpu)(bench)
    if options.json:
        options.json.write_text(json.dumps({"torch": RELEASE, "races": bench.results}))


if __name__ == "__main__":
    main()
