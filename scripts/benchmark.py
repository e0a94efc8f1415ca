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
from typing import Any

import races
import torch
from native_races import NATIVE, native_names
from races import Race

import torchbridge

ROUND_SECONDS = 0.002
RELEASE = tuple(map(int, torch.__version__.split(".")[:2]))
ERA = (RELEASE >= (2, 14)) + (RELEASE >= (2, 16))


class Bench:
    def __init__(self, rounds: int) -> None:
        self.rounds = rounds
        self.results: dict[str, dict[str, list[float]]] = {}
        self.names: dict[str, Any] = {}

    def time(self, statements: list[str]) -> list[list[float]]:
        """Each statement's nanoseconds in each round, the loop's own few included."""
        timers = [timeit.Timer(text, globals=self.names) for text in statements]
        calls = [max(1, int(ROUND_SECONDS * 50 / min(timer.repeat(3, 50)))) for timer in timers]
        times: list[list[float]] = [[] for _ in timers]
        for _ in range(self.rounds):
            for timer, count, found in zip(timers, calls, times, strict=True):
                found.append(timer.timeit(count) / count * 1e9)
        return times

    def race(self, title: str, entries: list[Race]) -> None:
        times = self.time([text for race in entries for text in (race.ours, race.peer)])
        print(f"\n| {title}; peer | ours, ns | peer, ns | times faster | floor |")
        print("|---|--|--|--|--|")
        for race, ours, peer in zip(entries, times[::2], times[1::2], strict=True):
            ratio, target = median(map(operator.truediv, peer, ours)), race.floors[ERA]
            self.results.setdefault(title.partition(",")[0], {})[race.label] = [
                median(ours),
                median(peer),
                ratio,
            ]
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


def sweep_and_weigh(bench: Bench) -> None:
    bench.sweep("rank", "view({})", {rank: torch.ones([2] * rank) for rank in range(9)})
    bench.sweep("elements", "view({})", {10**n: torch.empty(10**n) for n in range(0, 9, 2)})
    calls = {
        n: (races.same_shapes(n), [torch.ones(4, 5, 6) for _ in range(n)])
        for n in (1, 2, 4, 8, 16, 32)
    }
    bench.sweep("`bind` arguments", "{0}[0].bind(*{0}[1]).ptrs", dict(calls))
    fresh = [
        (first_sight(torchbridge.view), first_sight(bench.names["core"], -1))
        for _ in range(bench.rounds // 5 + 1)
    ]
    ours, peer = map(median, zip(*fresh, strict=True))
    print(f"\nA tensor never seen before: {ours:.0f} ns; cuda.core {peer:.0f} ns.")
    print(f"A view of rank 4: {view_bytes():.0f} bytes.")
    print(f"Import, after torch: {import_milliseconds():.0f} ms.")


def main() -> None:
    groups = ["views", "exchange", "signatures", "cuda", "native", "scaling"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--only", nargs="+", choices=groups, default=groups)
    parser.add_argument("--json", type=Path, help="also save the races, for scripts/chart.py")
    parser.add_argument("--build-dir", type=Path, help="keep the C and C++ peers here between runs")
    options = parser.parse_args()
    print(f"Python {platform.python_version()}, {torchbridge.build_info()}")
    bench, wanted = Bench(options.rounds), set(options.only)
    if wanted - {"cuda"}:
        bench.names |= races.cpu_names()
    if "native" in wanted:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
            bench.names |= native_names(options.build_dir or Path(directory))
    on_cpu = {
        "views": races.VIEWS,
        "exchange": races.EXCHANGE,
        "signatures": races.SIGNATURES,
        "native": NATIVE,
    }
    for group, entries in on_cpu.items():
        if group in wanted:
            bench.race(group, entries)
    if "cuda" in wanted and torch.cuda.is_available():
        bench.names |= races.cuda_names()
        bench.race(f"cuda, on {torch.cuda.get_device_name()}", races.CUDA)
    elif "cuda" in wanted:
        print("\nNo CUDA device: run this through scripts/stand_in.py for the host's cost.")
    if "scaling" in wanted:
        sweep_and_weigh(bench)
    if options.json:
        options.json.write_text(json.dumps({"torch": RELEASE, "groups": bench.results}))


if __name__ == "__main__":
    main()
