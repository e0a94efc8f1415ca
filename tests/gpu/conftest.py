"""These tests run on a GPU. All but those that need a kernel also run on the stand-in."""

import os

import host_cuda
import pytest
import torch

# Otherwise JAX takes three quarters of the GPU at its first use.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# As many hardware queues as there can be, so that each stream in a race gets its own.
os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")


@pytest.fixture(autouse=True)
def on_a_device(cuda):
    """Every test here takes the `cuda` fixture."""


@pytest.fixture
def kernels_run(monkeypatch, tmp_path_factory):
    """Those of Signature.cuda, also on the stand-in."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cuda_cache"))
    host_cuda.install(monkeypatch.setattr)


@pytest.fixture
def hopper():
    if torch.cuda.get_device_capability(0) < (9, 0):
        pytest.skip("needs a device of sm_90 or later")
