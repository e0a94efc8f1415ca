"""These tests run on a GPU. All but those that need a kernel also run on the stand-in."""

import os

import pytest

# Otherwise JAX takes three quarters of the GPU at its first use.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# As many hardware queues as there can be, so that each stream in a race gets its own.
os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")


@pytest.fixture(autouse=True)
def on_a_device(cuda):
    """Every test here takes the `cuda` fixture."""
