"""Writes the figures in docs/benchmark.md, and its chart, from run.py's JSON files.

Pass one file for each torch release. The page chooses its own rows: a table follows a comment that
names some groups of races, and each row's first two cells are a race's label.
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
    "`to_torch(a)`; `torch.from_dlpack(a)`": "to_torch, against torch.from_dlpack",
    "a decorated function; cuda.core's decorator": "a decorated function, against cuda.core's",
    "a Python operator; `custom_op`": "a Python operator, against custom_op",
    "a Python operator; tvm-ffi in a `Library`": "a Python operator, against tvm-ffi in a Library",
    "a C++ operator; `STABLE_TORCH_LIBRARY`": "a C++ operator, against the stable ABI",
    "a C++ operator; `TORCH_LIBRARY`": "a C++ operator, against TORCH_LIBRARY",
}

runs = sorted(
    (json.loads(Path(name).read_text()) for name in sys.argv[1:]), key=lambda run: run["torch"]
)
releases = ["{}.{}".format(*run["torch"]) for run in runs]


def races_in(run: dict, groups: list[str]) -> dict[str, list[float]]:
    return {label: race for name in groups for label, race in run["groups"][name].items()}


def table(found: re.Match[str]) -> str:
    rows = [
        f"| torchbridge | Against | {' | '.join(releases)} |",
        f"|---|---|{'--:|' * len(runs)}",
    ]
    for row in found["table"].splitlines()[2:]:
        sides = row.strip("| ").split(" | ")[:2]
        races = [races_in(run, found["groups"].split())["; ".join(sides)] for run in runs]
        cells = [f"{ratio:.{1 if ratio >= 10 else 2}f}" for _, _, ratio in races]
        rows.append(f"| {' | '.join([*sides, *cells])} |")
    return "\n".join([found["comment"], *rows, ""])


def draw() -> None:
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "torchbridge"}
    figure, axes = plt.subplots(figsize=(8, 5), layout="constrained")
    for place, (index, colour) in enumerate([(0, "#8c959f"), (-1, "#1f6feb")]):
        races = races_in(
            runs[index], [name for name in runs[index]["groups"] if "cuda" not in name]
        )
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
marked = re.compile(r"^(?P<comment><!-- (?P<groups>[\w ]+) -->)\n(?P<table>(?:\|.*\n)+)", re.M)
page.write_text(marked.sub(table, page.read_text()))
draw()
