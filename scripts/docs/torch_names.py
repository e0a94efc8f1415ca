"""Writes the tables in docs/torch-names.md from torchbridge/_names.py."""

import re
from collections import defaultdict
from pathlib import Path

from torchbridge._names import USES

PAGE = Path(__file__).resolve().parents[2] / "docs/torch-names.md"
# For any other use, an error names what is missing.
FALLBACKS = {
    "the import": "The import fails.",
    "torch's release": "It is read from the package's metadata.",
    "telling ROCm from CUDA": "The names of torch's libraries decide.",
    "holding a tensor's memory": "The stable ABI holds it, more slowly.",
    "noticing a mode": "Every view is made as if a mode were on.",
    "knowing subclasses": "A subclass is recognised by its attributes and class names.",
    "the wording of a refusal": "The tensor is still refused, with a more general message.",
    "knowing that no tracer runs": "Without one of the first two, views are slower.",
    "noticing TorchScript": "Either one is enough.",
    "noticing make_fx": "A warning gives the missing name.",
    "an operator's fast path": "Every call goes to `torch.ops`.",
    "keeping Dynamo out of a kernel": "Without the first, each call is slower.",
    "filling new memory": "`empty_strided` allocates every output on the CPU.",
    "changing device by the shims": "The device is changed from Python.",
    "CUDA's stream objects": "`Stream.native_handle` is used.",
    "telling the allocator of a stream": "Torch's operator of that name is used.",
    "torch before 2.16": "Later releases do not need them.",
    "named tensors": "Such a release has no named tensors.",
}
MOST_IN_A_ROW = 8


def listed(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def rows_for(use: str) -> list[str]:
    """A long list gets a row for each module or class."""
    if len(names := USES[use].split()) <= MOST_IN_A_ROW:
        return [f"| {use} | `torch` | {listed(names)} |"]
    groups = defaultdict(list)
    for name in sorted(names):
        owner, _, rest = name.partition(".")
        groups[f"torch.{owner}" if rest else "torch"].append(rest or name)
    return [
        f"| {'' if place else use} | `{owner}` | {listed(groups[owner])} |"
        for place, owner in enumerate(sorted(groups))
    ]


def current_page() -> str:
    with_fallback = ["| Used for | Names in `torch` | Without one of them |", "|---|---|---|"]
    for use, fallback in FALLBACKS.items():
        with_fallback.append(f"| {use} | {listed(USES[use].split())} | {fallback} |")
    required = ["| Used for | In | Names |", "|---|---|---|"]
    required += [row for use in USES if use not in FALLBACKS for row in rows_for(use)]
    tables = iter([with_fallback, required])
    return re.sub(
        r"(?m)(^\|.*\n)+", lambda _: "\n".join(next(tables)) + "\n", PAGE.read_text("utf-8")
    )


if __name__ == "__main__":
    PAGE.write_text(current_page(), "utf-8")
