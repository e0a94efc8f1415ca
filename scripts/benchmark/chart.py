"""Writes the figures in docs/benchmark.md, and its chart, from run.py's JSON files.

Pass one file for each torch release.
"""

import json
import re
import sys
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).resolve().parents[2] / "docs"
CHARTED = {
    "`view(t)`; cuda.core": "view(t), against cuda.core",
    "`view(t)`; tvm-ffi's `from_dlpack`": "view(t), against tvm-ffi",
    "`view(g, stream=h)`; cuda.core": "another stream (stand-in), against cuda.core",
    "`to_torch(a)`; `torch.from_dlpack(a)`": "to_torch, against torch.from_dlpack",
    "a decorated function; cuda.core's decorator": "a decorated function, against cuda.core's",
    "`bind`, then `ptrs`, `dims` and `stream`; asserts by hand": "bind, against asserts by hand",
    "RMSNorm with its output; the same by hand": "RMSNorm with its output, against by hand",
    "the operator; tvm-ffi in a `Library`": "an operator, against tvm-ffi in a Library",
    "the operator; `custom_op`": "an operator, against custom_op",
    "a checked C call; tvm-ffi": "a checked C call, against tvm-ffi",
}

runs = sorted(
    (json.loads(Path(name).read_text()) for name in sys.argv[1:]), key=lambda run: run["torch"]
)
releases = ["{}.{}".format(*run["torch"]) for run in runs]


def table(group: str) -> str:
    rows = [
        f"| torchbridge | Against | {' | '.join(releases)} | ns on {releases[-1]} |",
        f"|---|---|{'--:|' * (len(runs) + 1)}",
    ]
    for label, (nanoseconds, _, _) in runs[-1]["groups"][group].items():
        ratios = [run["groups"][group][label][2] for run in runs]
        cells = [f"{ratio:.{1 if ratio >= 10 else 2}f}" for ratio in ratios]
        rows.append(f"| {' | '.join([*label.split('; '), *cells])} | {nanoseconds:.0f} |")
    return "\n".join(rows)


def on_cpu_last(run: dict) -> list[dict]:
    """The operators' rows have the same labels on both devices."""
    return [run["groups"][name] for name in sorted(run["groups"], key="operators".__eq__)]


def draw() -> None:
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "torchbridge"}
    figure, axes = plt.subplots(figsize=(8, 5), layout="constrained")
    for place, (index, colour) in enumerate([(0, "#8c959f"), (-1, "#1f6feb")]):
        races = {k: v for group in on_cpu_last(runs[index]) for k, v in group.items()}
        positions = [row + (place - 0.5) * 0.4 for row in range(len(CHARTED))]
        widths = [races[label][2] for label in CHARTED]
        bars = axes.barh(positions, widths, 0.38, label=f"torch {releases[index]}", color=colour)
        axes.bar_label(bars, fmt="%.2f", padding=2)
    axes.set_yticks(range(len(CHARTED)), CHARTED.values())
    axes.invert_yaxis()
    axes.set_xlabel("times as fast; left of the line, torchbridge is the slower")
    axes.axvline(1, color="black", linewidth=0.6, zorder=0)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(DOCS / "benchmark.svg", metadata={"Date": None, "Creator": None})


page = DOCS / "benchmark.md"
marked = re.compile(r"^(<!-- (\w+) -->\n)(?:\|.*\n)*", re.MULTILINE)
page.write_text(marked.sub(lambda found: found[1] + table(found[2]) + "\n", page.read_text()))
draw()
