"""Builds nms.cpp, row_sums.c and matmul.cpp, and calls them."""

import tempfile

import numpy as np
import torch
from toolchain import EXAMPLES, build_extension

# Windows cannot delete a library that is loaded.
with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
    nms = build_extension(EXAMPLES / "nms.cpp", directory).nms
    row_sums = build_extension(EXAMPLES / "row_sums.c", directory).row_sums
    matmul = build_extension(EXAMPLES / "matmul.cpp", directory).matmul

boxes = torch.tensor([[0.0, 0, 4, 4], [1, 0, 4, 4], [5, 5, 6, 6]])
kept = nms(boxes, torch.tensor([0.8, 0.9, 0.1]), threshold=0.5)
print(kept)
assert kept.tolist() == [1, 2]

matrix = torch.arange(12.0).reshape(3, 4).T
print(row_sums(matrix))
assert torch.equal(row_sums(matrix), matrix.sum(1))

out = torch.empty(4, 3, dtype=torch.float64)
matmul(matrix.double(), np.eye(3)[::-1], out)
print(out)
assert torch.equal(out, matrix.double().flip(1))
