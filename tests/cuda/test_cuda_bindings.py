"""The driver seam against the real cuda.bindings, with no GPU."""

import inspect
import re

import pytest
import torch
from cuda.bindings import driver as real
from fake_driver import FakeDriver
from support import ROOT, STRICT, run_quietly
from toolchain import compile_shared

from torchbridge import _driver


def test_the_double_has_the_real_modules_names_and_parameters():
    used = set(re.findall(r"\bcu[A-Z]\w+", inspect.getsource(_driver)))
    assert used == {
        name[1:] for name in vars(FakeDriver) if name.startswith("_cu") and name[3].isupper()
    }
    for name in used:
        ours = list(inspect.signature(getattr(FakeDriver, "_" + name)).parameters)[1:]
        assert ours == list(inspect.signature(getattr(real, name)).parameters)


def test_without_cuda_bindings_or_a_driver():
    program = """
        import sys, torch, torchbridge
        from capsules import Producer
        v = torchbridge.view(Producer(device_type=2, device_id=99), stream=0xA0000)
        sys.modules["cuda.bindings"] = None
        for _ in range(2):
            try:
                v.__dlpack__(stream=1)
            except (ImportError, BufferError) as error:
                print(type(error).__name__, error)
            del sys.modules["cuda.bindings"]
    """
    missing, no_driver = run_quietly(program).splitlines()
    assert re.match("ImportError .*pip install cuda-bindings", missing)
    assert re.match("BufferError the CUDA driver .*stream=-1", no_driver)


@pytest.mark.skipif(torch.cuda.is_available(), reason="the real driver would be loaded instead")
def test_every_call_passes_through_the_real_bindings(tmp_path):
    library = compile_shared(
        ROOT / "tests/native/libcuda.c", tmp_path, *STRICT, "-Wl,-soname,libcuda.so.1"
    )
    program = f"""
        import ctypes, pytest
        from torchbridge import _driver
        ctypes.CDLL({str(library)!r}, ctypes.RTLD_GLOBAL)
        driver = _driver.load()
        assert [driver.locate(0x100 + kind) for kind in (1, 2, 6)] == [(3, 1), (2, 1), (13, 1)]
        with pytest.raises(BufferError, match="knows no memory"):
            driver.locate(0x100)
        with pytest.raises(BufferError, match="different captures"):
            driver.wait(0, 0xF0000, 0x1E0000, True)
        driver.wait(0, 1, 0xA0000, False)
        driver.wait(0, 0xF0000, 0xF0010, False)
        driver.synchronize(0, 2)
    """
    assert run_quietly(program).splitlines() == [
        *("create 2 in c0", "record e0 on 1", "a0000 waits for e0 0"),
        *("create 2 in c1", "record e0 on f0000", "f0010 waits for e0 0"),
        "host waits for 2",
    ]
