"""A plain C function works in place on a sliced tensor, through its view."""

import ctypes
import tempfile

import torch
from toolchain import EXAMPLES, compile_shared

import torchbridge

with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
    scale = ctypes.CDLL(str(compile_shared(EXAMPLES / "scale.c", directory))).scale
scale.argtypes = [ctypes.c_void_p, *[ctypes.c_int64] * 4, ctypes.c_float]
scale.restype = None

matrix = torch.ones(4, 6)
with torchbridge.view(matrix[1:3, ::2]) as v:
    print(v)
    scale(v.ptr, *v.shape, *v.strides, 10.0)
    v.mark_modified()
print(matrix)

expected = torch.ones(4, 6)
expected[1:3, ::2] = 10
assert torch.equal(matrix, expected)
