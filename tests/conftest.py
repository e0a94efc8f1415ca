import gc

import pytest
import stand_in
import torch
from casters import native as native
from hypothesis import HealthCheck, settings
from support import ROOT, STRICT
from toolchain import build_extension

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=300,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def probe(tmp_path_factory):
    """An extension that exposes each entry of the C API, and native threads."""
    return build_extension(ROOT / "tests/native/probe.c", tmp_path_factory.mktemp("probe"), *STRICT)


@pytest.fixture
def quiet(capfd):
    """Fails the test if anything, C++ included, writes to stderr."""
    yield
    assert capfd.readouterr().err == ""


@pytest.fixture
def cuda():
    """An idle CUDA device, real or the stand-in's. There, using a dead handle fails the test."""
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA device, or the stand-in: scripts/stand_in.py")
    pytest.importorskip("cuda.bindings")
    misuses = stand_in.ACTIVE and stand_in.misuses()
    torch.cuda.synchronize()
    # Freeing an earlier test's tensor can record an event, on a stream that this one is capturing.
    gc.disable()
    yield
    gc.enable()
    for device in range(min(torch.cuda.device_count(), 2)):
        torch.cuda.synchronize(device)
    assert not stand_in.ACTIVE or stand_in.misuses() == misuses
