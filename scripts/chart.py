"""Draws docs/benchmark.svg from the JSON files of scripts/benchmark.py, one for each torch."""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

MAKE = "make a view; cuda.core"
BARS = [
    ("torchbridge, every check on", MAKE, 0, "#1f6feb"),
    ("tvm-ffi, no checks", "make a view; tvm-ffi, unchecked", 1, "#b1bac4"),
    ("cuda.core", MAKE, 1, "#57606a"),
]

runs = sorted(
    (json.loads(Path(name).read_text()) for name in sys.argv[1:]), key=lambda r: r["torch"]
)
plt.rcParams["svg.fonttype"] = "none"
figure, axes = plt.subplots(figsize=(7, 3.2), layout="constrained")
for place, (label, race, side, colour) in enumerate(BARS):
    positions = [group + (place - 1) * 0.27 for group in range(len(runs))]
    heights = [run["races"][race][side] for run in runs]
    axes.bar_label(axes.bar(positions, heights, 0.25, label=label, color=colour), fmt="%.0f")
axes.set_xticks(range(len(runs)), ["torch {}.{}".format(*run["torch"]) for run in runs])
axes.set_ylabel("ns to make a view (lower is better)")
axes.spines[["top", "right"]].set_visible(False)
figure.legend(loc="outside upper center", ncols=3, frameon=False)
figure.savefig(
    Path(__file__).parent.parent / "docs/benchmark.svg", metadata={"Date": None, "Creator": None}
)
