"""Draws docs/benchmark.svg from the JSON files of scripts/benchmark.py, one for each torch."""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

BARS = [
    ("cuda.core", "make a view; cuda.core", "#1f6feb"),
    ("tvm-ffi, which checks nothing", "make a view; tvm-ffi, unchecked", "#8c959f"),
]

runs = sorted(
    (json.loads(Path(name).read_text()) for name in sys.argv[1:]), key=lambda r: r["torch"]
)
plt.rcParams["svg.fonttype"] = "none"
figure, axes = plt.subplots(figsize=(7, 3.2), layout="constrained")
for place, (label, race, colour) in enumerate(BARS):
    positions = [group + (place - 0.5) * 0.38 for group in range(len(runs))]
    heights = [run["races"][race][2] for run in runs]
    axes.bar_label(
        axes.bar(positions, heights, 0.36, label=f"against {label}", color=colour), fmt="%.2f"
    )
axes.set_xticks(range(len(runs)), ["torch {}.{}".format(*run["torch"]) for run in runs])
axes.set_ylabel("times faster to make a view")
axes.axhline(1, color="black", linewidth=0.6, zorder=0)
axes.spines[["top", "right"]].set_visible(False)
figure.legend(loc="outside upper center", ncols=3, frameon=False)
figure.savefig(
    Path(__file__).parent.parent / "docs/benchmark.svg", metadata={"Date": None, "Creator": None}
)
