"""Each gives a library that can use the GPU, or skips the test and says why."""

import pytest


def cupy_on_gpu():
    cupy = pytest.importorskip("cupy", exc_type=ImportError)
    if not cupy.is_available():
        pytest.skip("CuPy finds no CUDA device")
    return cupy


def numba_on_gpu():
    cuda = pytest.importorskip("numba.cuda", exc_type=ImportError)
    if not cuda.is_available():
        pytest.skip("Numba has no CUDA support here")
    return cuda


def jax_on_gpu():
    jax = pytest.importorskip("jax", exc_type=ImportError)
    if jax.default_backend() != "gpu":
        pytest.skip("JAX has no CUDA build here")
    return jax.numpy
