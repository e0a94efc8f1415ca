"""Writes the table in docs/torch-names.md from torchbridge/_names.py."""

import re
from pathlib import Path

from torchbridge._names import USES

PAGE = Path(__file__).resolve().parents[2] / "docs/torch-names.md"


def current_page() -> str:
    rows = ["| For | Names in `torch` | Without one of them |", "|---|---|---|"]
    for purpose, use in USES.items():
        names = ", ".join(f"`{name}`" for name in use.names.split())
        rows.append(f"| {purpose} | {names} | {use.otherwise or 'An error names it.'} |")
    return re.sub(r"(?m)(^\|.*\n)+", "\n".join(rows) + "\n", PAGE.read_text("utf-8"))


if __name__ == "__main__":
    PAGE.write_text(current_page(), "utf-8")
