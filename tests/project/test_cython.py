import re
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from support import ROOT, code_in, run_python, tensor_of
from toolchain import build_extension

import torchbridge

pytest.importorskip("Cython")
pytestmark = pytest.mark.usefixtures("quiet")
PACKAGE = Path(torchbridge.__file__).parent
SOURCE = ROOT / "tests/native/cimports.pyx"
HOST, NOWHERE = {"type": 1, "id": 0}, {"type": 77, "id": 0}


def translate(source, output, check=True):
    """Cython finds the declarations on sys.path, with no -I."""
    return run_python("-m", "cython", "-3", "-Werror", source, "-o", output, check=check)


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    """Also holds the manual's example, so that one build serves both."""
    folder = tmp_path_factory.mktemp("cython")
    (example,) = code_in(ROOT / "docs/building.md", "cython")
    example = re.sub(r"\bapi\b", "manuals_api", example)
    (folder / SOURCE.name).write_text(SOURCE.read_text() + example)
    translate(folder / SOURCE.name, folder / "cimports.c")
    return build_extension(folder / "cimports.c", folder, "-Werror")


def test_all_of_the_header_is_declared_and_every_entry_is_called():
    header = re.sub(r"(?s)/\*.*?\*/", "", (PACKAGE / "include/torchbridge.h").read_text())
    declarations = re.sub("#.*", "", (PACKAGE / "__init__.pxd").read_text())
    names, entries = r"(?i)\btorchbridge_\w+", r"(?m)^  \w[\w *]* \(\*(\w+)\)\("
    missing = set(re.findall(names, header)) ^ set(re.findall(names, declarations))
    assert missing == {"TORCHBRIDGE_H"}
    called = set(re.findall(r"\bapi\.(\w+)", SOURCE.read_text()))
    assert set(re.findall(entries, header.partition("struct torchbridge_api")[2])) == called


def test_the_entries_work(module):
    t = torch.zeros(6)
    assert module.version(1) == (1, 2)
    assert module.describe(t, False) == module.describe(t, True) == (t.data_ptr(), "float32", [6])
    module.fill(t[::2], 3)
    assert (t.tolist(), t._version) == ([3, 0] * 3, 1)
    assert (module.current_stream(HOST), module.visit(HOST)) == (0, False)
    assert module.has_handle(t)
    assert module.dltensor_data(t) == t.data_ptr()
    new, address = module.allocate_array(5)
    assert (new.shape, new.data_ptr()) == ((5,), address)
    assert torch.equal(module.doubled(module.declare(b"N > 1"), t.numpy()), 2 * t)


def test_the_entries_for_lists_and_counts_work(module):
    assert module.long_ones([torch.ones(3), np.ones(1), torch.ones(2)], 3).tolist() == [3, 2]


def test_an_operator(module):
    count_up, out = module.define_counter(b"in_cython::count_up"), torch.zeros(5, dtype=torch.int64)
    count_up(out)
    assert (out.tolist(), out._version) == ([0, 1, 2, 3, 4], 1)
    with pytest.raises(RuntimeError, match="^nothing to count$"):
        count_up(out[:0])
    with pytest.raises(LookupError, match="^too little to count$"):
        count_up(out[:1])


def test_the_manuals_example(module):
    matrix = torch.arange(12.0).view(3, 4)
    assert module.total(matrix[:, 1]) == module.total(matrix.numpy()[::-1, 1]) == 15
    with pytest.raises(ValueError, match="x: expected rank 1"):
        module.total(matrix)


def test_cython_owns_what_the_entries_return(module):
    x, signature, deleted = np.ones(2, "f4"), module.declare(b"N > 1"), module.deleted()
    before = sys.getrefcount(x), sys.getrefcount(signature)
    for make in (module.allocate, module.wrap, lambda size: module.allocate_array(size)[0]):
        made = weakref.ref(make(4))
        assert made() is None
    output = weakref.ref(module.doubled(signature, x))
    assert (output(), module.deleted()) == (None, deleted + 1)
    assert (sys.getrefcount(x), sys.getrefcount(signature)) == before


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda m: m.version(7), ImportError, r"C API 1\.7"),
        (lambda m: m.describe(3, False), TypeError, "not an array"),
        (lambda m: m.describe(3, True), TypeError, "not an array"),
        (lambda m: m.fill(np.ones(2), 0), ValueError, "source: expected dtype float32"),
        (lambda m: m.allocate(-1), ValueError, "negative size"),
        (lambda m: m.allocate_array(-1), ValueError, "negative size"),
        (lambda m: m.wrap(-1), ValueError, "negative size"),
        (lambda m: m.current_stream(NOWHERE), ValueError, "device type 77"),
        (lambda m: m.visit(NOWHERE), ValueError, "device type 77"),
        (lambda m: m.has_handle(3), TypeError, "expected a torch.Tensor"),
        (lambda m: m.dltensor_data(tensor_of(torch.uint4, 2)), BufferError, "no name"),
        (lambda m: m.declare(b"M > 1"), ValueError, "M"),
        (lambda m: m.doubled(m.declare(b"N > 1"), torch.ones(1)), ValueError, "N > 1 does not"),
        (lambda m: m.doubled(m.declare(b"N > 1"), torch.ones(2), b"M"), ValueError, "no dimension"),
        (lambda m: m.long_ones([torch.ones(2)] * 2, 1), ValueError, "room for 1 rows"),
        (lambda m: m.misuse("commit", 3), TypeError, "pending"),
        (lambda m: m.misuse("bound_outputs", 3), TypeError, "BoundArguments"),
        (lambda m: m.misuse("unbind", 3), TypeError, "BoundArguments"),
    ],
)
def test_every_failure_raises(call, error, message, module):
    with pytest.raises(error, match=message):
        call(module)


def test_cython_refuses_calls_that_need_the_gil(tmp_path):
    calls = [
        "api.current_stream(device, &pointer)",
        "api.commit(NULL, 0)",
        "api.enter_device(device, &pointer)",
        "api.leave_device(pointer)",
        "api.as_dltensor(NULL, pointer)",
        "torchbridge_import()",
    ]
    source = tmp_path / "unsafe.pyx"
    source.write_text(
        "from torchbridge cimport *\n"
        "cdef void f(const torchbridge_api* api, torchbridge_device device, void* pointer)"
        " noexcept nogil:\n" + "".join(f"    {call}\n" for call in calls)
    )
    errors = translate(source, tmp_path / "unsafe.c", check=False).stderr
    refused = re.findall(r"unsafe.pyx:(\d+):\d+: Calling gil-requiring function", errors)
    assert sorted(map(int, refused)) == [*range(3, 3 + len(calls))]
