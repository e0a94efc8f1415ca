import pytest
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
