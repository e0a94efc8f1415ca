import os

import pytest
import torch

# Otherwise JAX takes three quarters of the GPU at its first use.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# As many hardware queues as there can be, so that each stream in a race gets its own.
os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")


def pytest_runtest_setup(item):
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def idle_device():
    torch.cuda.synchronize()
    yield
    torch.cuda.synchronize()
