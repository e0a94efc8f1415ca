"""Triton kernels with one planted bug each. Run it with TRITON_INTERPRET=1, or on a GPU.

Prints, as JSON, what check() says of each kernel and of its right twin: first with a declaration,
and then of a plain launcher.
"""

import json
import os

import torch
import triton
import triton.language as tl

from torchbridge import Signature, Spec
from torchbridge.testing import check

DEVICE = "cpu" if os.environ.get("TRITON_INTERPRET") == "1" else "cuda"
BUGS = "store_mask load_mask floor_grid row_stride column_stride offsets_in_int32 atomic in_place"


@triton.jit
def kernel(x, out, total, D, rows, columns, BUG: tl.constexpr, BLOCK: tl.constexpr):
    """Centres each row on its first block's maximum, and adds up all that it writes."""
    row, at = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    if BUG != "offsets_in_int32":
        row, at = row.to(tl.int64), at.to(tl.int64)
    start = x + row * (D if BUG == "row_stride" else rows)
    places = start + (at if BUG == "column_stride" else at * columns)
    values = tl.load(places) if BUG == "load_mask" else tl.load(places, at < D, -float("inf"))
    values -= tl.max(values)
    if BUG == "in_place":
        tl.store(places, values, at < D)
    tl.store(out + row * D + at, values, None if BUG == "store_mask" else at < D)
    tl.atomic_add(total, tl.sum(tl.where(at < D, values, 0)))


def launchers(bug):
    def launch(x, out, total):
        T, D = x.shape
        grid = T, D // 8 if bug == "floor_grid" else triton.cdiv(D, 8)
        kernel[grid](x, out, total, D, *x.stride(), bug, 8)

    def plain(x):
        out = torch.empty(x.shape, device=x.device)
        total = (torch.empty if bug == "atomic" else torch.zeros)((), device=x.device)
        launch(x, out, total)
        return out, total

    signature = Signature(
        x=Spec("float32", ("T", "D")),
        out=Spec(like="x", contiguous=True, allocate=True),
        total=Spec("float32", (), allocate=True, fill=None if bug == "atomic" else 0),
    )
    return signature(launch, tensors=True), plain


def verdict(function):
    try:
        return str(check(function, (torch.randn(3, 11, device=DEVICE),)))
    except AssertionError as error:
        return str(error)


if __name__ == "__main__":
    print(json.dumps({bug: [*map(verdict, launchers(bug))] for bug in ["none", *BUGS.split()]}))
