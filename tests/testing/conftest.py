import pytest
import torch


@pytest.fixture(autouse=True)
def same_examples():
    """Some verdicts depend on an example's values."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        yield
