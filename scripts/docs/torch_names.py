"""Writes the table in docs/torch-names.md from torchbridge/_names.py."""

import re
from pathlib import Path

from torchbridge._names import USES

PAGE = Path(__file__).resolve().parents[2] / "docs/torch-names.md"
# For any other use, an error names what is missing.
OTHERWISE = {
    "the import": "The import fails.",
    "torch's release": "The package's metadata gives it.",
    "telling ROCm from CUDA": "The names of torch's libraries tell.",
    "holding a tensor's memory": "The shims hold it, more slowly.",
    "noticing a mode": "A view takes the route for modes.",
    "knowing subclasses": "A subclass is known by its own attributes and class names.",
    "the wording of a refusal": "The tensor is still refused, in more general words.",
    "knowing that no tracer runs": "Without one of the first two, views are slower.",
    "noticing TorchScript": "Either one serves.",
    "noticing make_fx": "A warning names it.",
    "an operator's fast path": "Every call goes to `torch.ops`.",
    "keeping Dynamo out of a kernel": "Without the first, each call is slower.",
    "filling new memory": "`empty_strided` serves every output on the CPU.",
    "changing device by the shims": "Python changes it.",
    "CUDA's stream objects": "`Stream.native_handle` serves.",
    "telling the allocator of a stream": "Torch's operator serves.",
    "torch before 2.16": "Later releases do not need them.",
    "named tensors": "Such a release has no named tensors.",
}


def current_page() -> str:
    rows = ["| For | Names in `torch` | Without one of them |", "|---|---|---|"]
    uses = {purpose: USES[purpose].split() for purpose in OTHERWISE}
    others = {name for purpose in USES.keys() - uses.keys() for name in USES[purpose].split()}
    uses["operators, new memory, writes, devices and streams"] = sorted(others, key=str.swapcase)
    for purpose, use in uses.items():
        names = ", ".join(f"`{name}`" for name in use)
        rows.append(f"| {purpose} | {names} | {OTHERWISE.get(purpose, 'An error names it.')} |")
    return re.sub(r"(?m)(^\|.*\n)+", "\n".join(rows) + "\n", PAGE.read_text("utf-8"))


if __name__ == "__main__":
    PAGE.write_text(current_page(), "utf-8")
