"""Compiles c_kernels.c and loads it with ctypes, which takes a view wherever it takes a pointer."""

import ctypes
import tempfile
from ctypes import c_float, c_int64, c_void_p

from toolchain import EXAMPLES, compile_shared

with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
    library = ctypes.CDLL(str(compile_shared(EXAMPLES / "c_kernels.c", directory)))

library.rmsnorm.argtypes = [*[c_void_p] * 3, *[c_int64] * 3, c_float]
library.silu_and_multiply.argtypes = [*[c_void_p] * 2, *[c_int64] * 2]
library.rotate.argtypes = [*[c_void_p] * 2, *[c_int64] * 4]
