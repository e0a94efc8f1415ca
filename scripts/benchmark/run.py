"""Times torchbridge beside its peers in one process, and prints Markdown tables."""

import argparse
import importlib
import json
import platform
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from statistics import median

import torch
from timing import RELEASE, Bench

import torchbridge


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
    import races

    bench.names |= races.cpu_names()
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


def race_on_the_cpu(bench: Bench, group: str, build_dir: Path) -> None:
    import native_races
    import races

    bench.names |= races.cpu_names()
    is_native = group in ("native", "cpp_operators")
    if is_native:
        bench.names |= native_races.native_names(build_dir)
    bench.race(group, getattr(native_races if is_native else races, group.upper()))


def race_on_cuda(bench: Bench, group: str) -> None:
    if not torch.cuda.is_available():
        print(f"\nSkipped {group}: no CUDA device. scripts/stand_in.py gives the host's cost.")
        return
    module = importlib.import_module("races" if group == "cuda" else "launch_races")
    bench.names |= module.cuda_names()
    bench.race(f"{group}, on {torch.cuda.get_device_name()}", module.CUDA)


def main() -> None:
    groups = [
        "views",
        "exchange",
        "signatures",
        "parameters",
        "operators",
        "launch",
        "cuda",
        "cuda_source",
        "native",
        "cpp_operators",
        "scaling",
        "warm_start",
        "check_times",
    ]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--only", nargs="+", choices=groups, default=groups)
    parser.add_argument("--json", type=Path, help="also save the races, for chart.py")
    parser.add_argument("--build-dir", type=Path, help="keep the C and C++ peers here between runs")
    options = parser.parse_args()
    print(f"Python {platform.python_version()}, {torchbridge.build_info()}")
    bench = Bench(options.rounds)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        build_dir = options.build_dir or Path(directory)
        build_dir.mkdir(parents=True, exist_ok=True)
        for group in options.only:
            try:
                if group == "scaling":
                    sweep_and_weigh(bench)
                elif group in ("warm_start", "check_times"):
                    importlib.import_module(group).run()
                elif group in ("parameters", "operators"):
                    importlib.import_module(f"{group[:-1]}_races").run(bench)
                elif group == "cuda_source":
                    importlib.import_module("source_races").run(bench, build_dir)
                elif group in ("launch", "cuda"):
                    race_on_cuda(bench, group)
                else:
                    race_on_the_cpu(bench, group, build_dir)
            except ModuleNotFoundError as error:
                print(f"\nSkipped {group}: {error.name} is not installed.")
    if options.json:
        options.json.write_text(json.dumps({"torch": RELEASE, "groups": bench.results}))


if __name__ == "__main__":
    main()
