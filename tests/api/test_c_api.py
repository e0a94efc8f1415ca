import ctypes
import re
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from capsules import Producer, new_capsule, pointer_in
from modes import as_subclass, for_every_subclass, in_every_mode
from support import ROOT, STRICT, TORCH_DTYPES, tensor_of
from toolchain import build_extension, compile_shared

import torchbridge

CPU = (1, 0)
HEADER = (Path(torchbridge.get_include()) / "torchbridge.h").read_text()
DTYPES = {
    name.lower(): int(code) | int(bits) << 8 | int(lanes) << 16
    for name, code, bits, lanes in re.findall(r"DGE_(\w+) = \w+\((\d+), (\d+), (\d+)\)", HEADER)
}


@pytest.mark.parametrize("dtype", TORCH_DTYPES, ids=str)
@pytest.mark.parametrize("flags", [0, 1, 2, 4, 5, 6])
def test_a_borrow_agrees_with_torch(dtype, flags, probe, quiet):
    t = tensor_of(dtype, 4, 6)[1:, ::2]
    assert probe.describe(t, flags) == {
        "data": t.data_ptr(),
        "stream": 0,
        "device": CPU,
        "dtype": DTYPES.get(str(dtype).removeprefix("torch."), 0),
        "itemsize": dtype.itemsize,
        "readonly": flags & probe.READONLY,
        "shape": (3, 3),
        "strides": (6, 2),
    }


def test_a_borrow_of_any_array_is_released(probe):
    producer, array = Producer((2,), (-1,), byte_offset=4), np.ones([1] * 20)
    before = sys.getrefcount(array)
    assert probe.describe(array, 0)["shape"] == array.shape
    assert probe.describe(producer, 0)["strides"] == (-1,)
    assert (producer.deleted, sys.getrefcount(array)) == (1, before)


def test_only_the_unchecked_flag_skips_checks(probe, quiet):
    negative = torch.tensor([1j]).conj().imag
    assert probe.describe(negative, probe.UNCHECKED)["data"] == negative.data_ptr()
    with pytest.raises(BufferError, match="to_dense"):
        probe.describe(torch.eye(2).to_sparse(), probe.UNCHECKED)
    with pytest.raises(TypeError, match="not an array"):
        probe.describe(3, probe.UNCHECKED)
    with pytest.raises(ValueError, match="unknown flags 0x8"):
        probe.describe(negative, 9)


def test_writes(probe):
    t = torch.ones(3)
    for wrong, message in ((b"ab", "read-only"), (t.expand(2, 3), "overlap")):
        with pytest.raises(ValueError, match=message):
            probe.describe(wrong, probe.WRITES)
    assert t._version == 0
    probe.describe(t, probe.WRITES)
    assert t._version == 1


@pytest.mark.parametrize("flags", [0, 1, 4])
def test_an_acquired_array_owns_its_memory_until_any_thread_releases_it(flags, probe):
    producer = Producer()
    t = torchbridge.to_torch(producer)
    found, release = probe.acquire(t, flags)
    t.data = torch.zeros(9)
    del t
    assert (found["data"], producer.deleted) == (producer.address, 0)
    probe.on_thread(*release)
    assert producer.deleted == 1


@pytest.mark.filterwarnings("ignore:.*experimental")
@pytest.mark.parametrize("name", DTYPES)
def test_allocate(name, probe):
    t = probe.allocate(DTYPES[name], CPU, (2, 3))
    assert (t.dtype, t.shape, t.stride()) == (getattr(torch, name), (2, 3), (3, 1))
    assert t.untyped_storage().resizable()


@pytest.mark.parametrize(
    ("dtype", "device", "shape", "error", "message"),
    [
        (0, CPU, (1,), ValueError, "names no dtype"),
        (DTYPES["int8"], (77, 0), (1,), ValueError, "device type 77"),
        (DTYPES["int8"], (2, 99), (1,), BufferError, "no device cuda:99"),
        (DTYPES["int8"], CPU, (-1,), ValueError, "negative size"),
        (DTYPES["int8"], CPU, (2**40, 2**40), ValueError, "overflow"),
        (DTYPES["int8"], CPU, (1,) * 65, ValueError, "64 dimensions"),
    ],
)
def test_allocate_and_wrap_refuse(dtype, device, shape, error, message, probe, quiet):
    before = probe.deleted()
    with pytest.raises(error, match=message):
        probe.allocate(dtype, device, shape)
    with pytest.raises(error, match=message):
        probe.wrap(4096, dtype, device, shape, None, True)
    assert probe.deleted() == before


@pytest.mark.parametrize("counted", [True, False])
def test_wrap(counted, probe):
    memory, before = np.arange(6, dtype="f4"), probe.deleted()
    t = probe.wrap(memory.ctypes.data, probe.FLOAT32, CPU, (3, 2), (1, 3), counted)
    assert (t.tolist(), probe.deleted()) == ([[0, 3], [1, 4], [2, 5]], before)
    del t
    assert probe.deleted() == before + counted


def test_the_host_has_no_stream(probe):
    assert probe.current_stream(CPU) == 0
    with pytest.raises(ValueError, match="device type 77"):
        probe.current_stream((77, 0))


def shim(name, handle):
    result = ctypes.c_int64()
    # Windows does not search a library's dependencies for a name.
    library = "torch_cpu.dll" if sys.platform == "win32" else torchbridge._native.__file__
    function = getattr(ctypes.CDLL(library), name)
    assert function(ctypes.c_void_p(handle), ctypes.byref(result)) == 0
    return result.value


@in_every_mode
@for_every_subclass
def test_a_handle_is_the_tensor_itself(subclass, mode, probe):
    conjugate = torch.ones(5, dtype=torch.complex64).conj()
    t = as_subclass(conjugate, subclass)
    alive = weakref.ref(t)
    with mode():
        release, handle = probe.tensor_handle(t)
    del t
    assert alive() is not None
    assert shim("aoti_torch_get_data_ptr", handle) == conjugate.data_ptr()
    assert shim("aoti_torch_get_numel", handle) == 5
    probe.on_thread(release, handle)
    assert alive() is None


def test_only_a_tensor_has_a_handle(probe):
    with pytest.raises(TypeError, match="expected a torch.Tensor, got ndarray"):
        probe.tensor_handle(np.ones(2))


def test_the_layouts_are_frozen(tmp_path):
    assert compile_shared(ROOT / "tests/native/frozen_layout.c", tmp_path, *STRICT).exists()
    table = pointer_in(torchbridge._C_API, b"torchbridge._C_API")
    assert (ctypes.c_uint32 * 4).from_address(table)[:] == [1, 2, 232, 0]


def test_dlpack_is_declared_as_the_standard_has_it(tmp_path):
    includes = "-isystem", str(Path(torch.__file__).parent / "include"), f"-I{ROOT}/csrc"
    source = ROOT / "tests/native/dlpack_layout.cpp"
    assert compile_shared(source, tmp_path, *includes, *STRICT).exists()


def test_a_table_that_is_too_old(tmp_path):
    with pytest.raises(ImportError, match=r"needs torchbridge's C API 1\.7, .* has 1\.2; upgrade"):
        build_extension(ROOT / "tests/native/probe.c", tmp_path, "-DTORCHBRIDGE_TARGET_MINOR=7")


def test_a_table_of_another_major_version(tmp_path, monkeypatch):
    table, name = (ctypes.c_uint32 * 4)(2, 5, 16, 0), b"torchbridge._C_API"
    monkeypatch.setattr(torchbridge, "_C_API", new_capsule(ctypes.addressof(table), name, None))
    with pytest.raises(ImportError, match=r"C API 1\.0, .* has 2\.5"):
        build_extension(ROOT / "tests/native/probe.c", tmp_path)
