"""Operators whose kernels are in C++ or C."""

import copy
import gc
import inspect
import pickle
import re
import shutil
import sys
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from casters import NATIVE
from operators import names, no_fast_path
from support import ROOT, STRICT, run_quietly
from toolchain import build_extension, compile_shared, import_library
from torch import ones

from torchbridge import Signature, Spec

pytestmark = pytest.mark.usefixtures("quiet")


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def test_it_is_the_same_kind_of_function_as_from_python(native):
    f = native.report
    assert inspect.isfunction(f)
    assert str(inspect.signature(f)) == (
        "(x, bias=None, step=2, limit=None, eps=1e-06, flag=False, size=(2, 3), dtype=torch.int8,"
        " facts=None, blank=None)"
    )
    assert (f.__name__, f.__module__) == ("report", "native_operators")
    assert f.__doc__.startswith("The torch operator small::report. It is declared as:\n")
    assert "\n    eps=float\n" in f.__doc__ and "False" not in f.__doc__
    assert pickle.loads(pickle.dumps(f)) is copy.deepcopy(f) is f


def test_the_binary_needs_nothing_of_torch(native):
    assert not re.search(
        rb"libtorch|torch_cpu|libc10|aoti_torch", Path(native.__file__).read_bytes()
    )


WAYS = {
    "eager": lambda f: f,
    "torch.ops": no_fast_path(),
    "compiled": lambda f: torch.compile(f, fullgraph=True, dynamic=True, backend="aot_eager"),
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_the_kernel_gets_every_kind_of_parameter(way, native):
    report = way(lambda *args, **kwargs: native.report(*args, **kwargs))
    facts, blank = report(ones(5))
    assert (facts.tolist(), blank) == ([5, 0, 0, 2, -2, 1e-6, 1, 3, 0, 0.5, -1, 0], None)
    bias = torch.arange(8.0)[::4]
    facts, blank = report(ones(2, 3, 4), bias, 3, 0.25, 2, True, [4], dtype=torch.float64)
    assert facts.tolist() == [4, 2, 1, 3, 0.25, 2, 0, 4, 2, 0.5, 4, 1]
    torch.testing.assert_close(blank, torch.full((4, 1), 7.0, dtype=torch.float64))


def test_arguments_as_people_type_them(native):
    clean = native.report(ones(2), step=1, flag=True, size=(2,), dtype=torch.int16, limit=1.0)
    typed = native.report(ones(2), step=np.int8(1), flag=1, size=2, dtype="int16", limit=1)
    torch.testing.assert_close(typed, clean)


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize("count", [1, 40])
def test_lists_are_read_written_and_allocated(count, way, native):
    parameters = [torch.zeros(2 * n + 4)[::2] for n in range(count)]
    grads = [torch.arange(2.0 * len(one))[::2] for one in parameters]
    lengths = way(lambda *args: native.step(*args))(parameters, grads)
    torch.testing.assert_close(parameters, grads)
    assert [one.tolist() for one in lengths] == [[n + 2] * (n + 2) for n in range(count)]
    assert all(one._version for one in parameters)


def test_absent_and_empty_lists(native):
    assert native.step([]) == []
    assert native.step([ones(1)])[0].tolist() == [1]


def test_some_outputs_can_be_passed(native):
    facts = torch.zeros(12, dtype=torch.float64)
    found, blank = native.report(ones(5), flag=True, facts=facts)
    assert (found is facts, facts[0], facts._version > 0, blank.shape) == (True, 5, True, (2, 3, 2))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((ones(2).double(),), ValueError, "^x: expected dtype float32, got float64"),
        ((ones(2), None, 3), ValueError, "step = 3"),
        ((ones(2), None, 2**40, 1), ValueError, "step <= 2147483647 does not hold"),
        ((np.ones(2, "f4"),), RuntimeError, "Expected a value of type 'Tensor'"),
        ((), TypeError, "missing 1 required positional argument: 'x'"),
    ],
)
def test_the_callers_mistakes(arguments, error, message, native):
    with pytest.raises(error, match=message):
        native.report(*arguments)


def test_torch_finds_no_fault(native):
    small = torch.ops.small
    for operator, arguments in [
        (small.native_square, (ones(2, 3, requires_grad=True).T,)),
        (small.native_double_into, (ones(2), ones(2))),
        (small.native_triple_, (ones(2),)),
        (small.report, (ones(2), None, 1, None, 1.0, True)),
        (small.misused, (ones(2), 99)),
    ]:
        assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}
    assert {torch.Tag.pointwise, torch.Tag.cudagraph_unsafe} < set(small.convert.default.tags)


def test_a_gradient_is_right_or_refused(native):
    x = torch.arange(3.0, requires_grad=True)
    torch.compile(lambda x: native.native_square(x + 1).sum(), fullgraph=True)(x).backward()
    assert x.grad.tolist() == [2, 4, 6]
    with pytest.raises(RuntimeError, match="small::native_double has no gradient"):
        (native.native_double(x) + x).sum().backward()


BLAMED = [
    "'y' is not declared; use one of x, how, where, real, absent, many, out, S, kept",
    "'x' is misread: expected dtype float64, got float32",
    "'x' is not declared as written",
    "'x' is misread: expected rank 2, got 1",
    "'x' is read as an integer, but is an array",
    "'S' is read as an integer, but is several numbers; use axes",
    "'how' is read as one array, but is an integer",
    "'real' is read as an integer, but is a real number",
    "'absent' is absent",
    "'how' cannot be set",
    "'kept' cannot be -1",
    "'kept' is the count that it reports",
    "'x' is read as a list",
    "'many' has no item 0",
    "'' is not declared",
    "its Spec needs a dtype.* expected dtype float64 or float16, got float32",
    "it threw something with no message",
    "it did not report kept",
]
FAILURES = [
    *((RuntimeError, f"^small::misused has a mistake in its kernel: {text}") for text in BLAMED),
    (ValueError, "^out: the kernel reports kept = 3, but had room for 2 rows"),
    (ValueError, "^mine$"),
    (IndexError, "^mine$"),
    (RuntimeError, "^mine \ufffd%{5000}$"),
    (MemoryError, "bad.alloc"),
    (RuntimeError, "^mine$"),
    (RuntimeError, "^mine$"),
    ((KeyError, RuntimeError), "^'mine'$"),
]


@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize("where", range(3), ids=["itself", "a worker", "torch's threads"])
@pytest.mark.parametrize("how", range(len(FAILURES)))
def test_whatever_a_kernel_does_wrong_or_throws_reaches_python(how, where, native):
    error, message = FAILURES[how]
    for f in native.misused, torch.ops.small.misused:
        with pytest.raises(KeyError if how == 25 and not where else error, match=message):
            f(ones(2), how, where)
    assert native.misused(ones(2), 99, where).tolist() == [0]


@pytest.mark.parametrize(("name", "value"), [("how", 256), ("real", 1e300)])
def test_a_number_is_never_narrowed_in_silence(name, value, native):
    with pytest.raises(OverflowError, match=f"^{name} is beyond the range"):
        native.misused(ones(2), **{"how": 99, name: value})


def test_a_call_keeps_nothing(native):
    x = ones(2, 2).T
    gone, before = weakref.ref(x), sys.getrefcount(x)
    made = weakref.ref(native.native_double(x))
    for how in 0, 15, 17, 19, 25:
        with pytest.raises(Exception, match="mi"):
            native.misused(x, how)
    gc.collect()
    assert sys.getrefcount(x) == before
    del x
    assert (gone(), made()) == (None, None)


@pytest.mark.parametrize("by_torch_ops", [False, True])
def test_python_runs_while_a_kernel_does(by_torch_ops, native):
    f = torch.ops.small.waiting if by_torch_ops else native.waiting
    flags = np.zeros(3, "i4")
    worker = threading.Thread(target=f, args=(torch.from_numpy(flags),))
    worker.start()
    while worker.is_alive():
        flags[1] = flags[0]
    assert flags.tolist() == [1, 1, 1]


def test_python_exits_while_kernels_run(native):
    run_quietly(f"""
        import pathlib, threading, time, toolchain, torch
        native = toolchain.import_library(pathlib.Path({native.__file__!r}))
        def work(how):
            while True:
                try:
                    native.misused(torch.ones(2), how)
                except RuntimeError:
                    pass
        for how in 99, 15:
            threading.Thread(target=work, args=(how,), daemon=True).start()
        time.sleep(0.3)
    """)


@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize(
    ("begin", "end", "grain", "threads"),
    [(1, 90, 10, 2), (1, 90, 0, 2), (1, 90, -5, 2), (1, 90, 89, 1), (5, 5, 1, 0), (9, 5, 1, 0)],
)
def test_parallel_for_visits_each_index_once(begin, end, grain, threads, native):
    x = torch.zeros(100, dtype=torch.int32)
    assert native.threads(x, begin, end, grain) == threads
    assert x.tolist() == [begin <= i < end for i in range(100)]


@pytest.mark.usefixtures("two_threads")
def test_parallel_for_keeps_to_torchs_limit(native):
    torch.set_num_threads(1)
    assert native.threads(torch.zeros(100, dtype=torch.int32), 0, 100, 1) == 1


@pytest.mark.parametrize("flushes", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_the_halves_convert_as_torch_does(dtype, flushes, native):
    """Every value, every tie, and the floats on either side of each."""
    halves = torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype)
    wide = halves.float()
    ties = ((wide[1:].double() + wide[:-1]) / 2).float()
    bits = torch.cat([wide, ties, torch.tensor([65520.0, 3.4e38, 1e-45])]).view(torch.int32)
    floats = torch.cat([bits - 1, bits, bits + 1]).view(torch.float32)
    expected = wide, floats.to(dtype)
    torch.set_flush_denormal(flushes)
    try:
        found = native.convert(halves, torch.float32), native.convert(floats, dtype)
    finally:
        torch.set_flush_denormal(False)
    for ours, theirs in zip(found, expected, strict=True):
        assert torch.equal(ours.isnan(), theirs.isnan())
        assert torch.equal(*(one[~one.isnan()].view(torch.uint8) for one in (ours, theirs)))


def test_a_device_with_no_kernel_is_refused_before_any_mark(native):
    x = ones(1)
    with pytest.raises(
        NotImplementedError, match="no kernel for tensors on cpu; move them to cuda"
    ):
        native.on_cuda(x)
    assert x._version == 0
    with pytest.raises(NotImplementedError, match="no input .*; pass its outputs on cuda"):
        native.factory()
    assert native.on_both(x).tolist() == [1, 0, 0]
    assert native.in_parts(x)[0] == 3


@pytest.fixture(scope="module")
def define(tmp_path_factory):
    return build_extension(NATIVE / "operator_in_c.c", tmp_path_factory.mktemp("c"), *STRICT).define


def test_an_operator_in_c(define):
    scale, x = define(next(names)), torch.arange(9.0)
    assert torch.equal(scale(x), 2 * x)
    assert torch.equal(torch.compile(scale, fullgraph=True, backend="aot_eager")(x, 3), 3 * x)
    with pytest.raises(ZeroDivisionError, match="^the first$"):
        scale(x, 0)
    with pytest.raises(RuntimeError, match="mistake in its kernel: it failed with status 7"):
        scale(x, -1)


def test_python_and_c_can_serve_one_name_but_not_one_device(define):
    scale = define(name := next(names))

    def in_python(device):
        signature = Signature(
            x=Spec("float32", "N", device=device), factor=float, out=Spec(like="x", allocate=True)
        )
        return signature.op(name)(lambda x, factor=2.0, out=None: None)

    with pytest.raises(
        ValueError, match="already an operator of .*, so .*test_cpp_operator.py cannot"
    ):
        in_python("cpu")
    for f in in_python("cuda"), scale, getattr(torch.ops.small, name.partition("::")[2]):
        assert f(ones(2)).tolist() == [2, 2]
    with no_fast_path(), pytest.raises(ZeroDivisionError, match="^the first$"):
        scale(ones(2), 0)


def test_a_second_extension_cannot_take_a_name_but_an_edit_of_the_first_can(tmp_path):
    source = tmp_path / "owners.cpp"
    source.write_text(
        """
        #include <torchbridge/operator.hpp>
        using namespace torchbridge;
        Operator made(int value) {
          return Operator("owned::fill", Spec("out").dtype("int32").shape("").allocate())
              .on(TORCHBRIDGE_CPU, [value](Call& call) { *call.data<int32_t>("out") = value; });
        }
        TORCHBRIDGE_MODULE(first, made(1))
        TORCHBRIDGE_MODULE(second, made(2))
        TORCHBRIDGE_MODULE(first_v1, made(3))
    """
    )
    library = compile_shared(source, tmp_path, "-O0", *STRICT)

    def load(name):
        return import_library(shutil.copy(library, tmp_path / library.name.replace("owners", name)))

    first = load("first")
    with pytest.raises(ValueError, match="already an operator of first, so second cannot"):
        load("second")
    assert first.fill() == torch.ops.owned.fill() == 1
    assert load("first_v1").fill() == torch.ops.owned.fill() == 3


def test_every_kind_of_argument_by_torch_ops(native):
    f, x = torch.ops.small.tally, ones(3)
    facts, extra = f(x, None, None, [], False)
    assert (facts.tolist(), extra) == ([3, -1, -1, 0], None)
    facts, extra = f(x, 7, 0.5, [4, 5], True, [torch.arange(4.0)[::2], None])
    assert (facts.tolist(), extra.shape) == ([5, 7, 0.5, 2], (4, 5))
    given = torch.zeros(4, dtype=torch.float64)
    with no_fast_path():
        found = native.tally(x, 1, None, (2,), True, [], facts=given)
    assert (found[0] is given, given.tolist(), given._version, found[1].shape) == (
        True,
        [3, 1, -1, 1],
        1,
        (2,),
    )
    with pytest.raises(ValueError, match="size has more than 64"):
        f(x, None, None, [1] * 65, False)


FAULTS = {
    "no kernel for it": "is wrong: x must be on cuda; add a kernel",
    "null": "declaration is a null pointer",
    "no kernel": "the extension gives it no kernel",
    "two kernels": "the extension gives it two kernels",
    "null kernel": "the extension gives it a kernel that is a null pointer",
    "device": "the extension gives it a kernel for device type 77",
    "condition": "the extension's declaration of small::op.* is wrong: 'M > 0' uses M",
    "tag": "is wrong: 'randm' is not a tag",
    "dtype": "is wrong: x: .*flaot32",
    "keyword": "is wrong: 'lambda' is not a valid parameter name",
    "no effect": "is wrong: .* has no effect",
    "default too early": "is wrong: factor has a default, so declare it after out",
    "default of an array": "is wrong: x: only an operator's scalar has a default",
    "default of a dtype": "names no dtype",
    "default of an int": "is wrong: the default of factor must be an integer",
    "default of a tuple": "a tuple's default is a null pointer",
    "default in a signature": "factor: only an operator's scalar has a default",
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_declaration_raises_and_leaves_its_name_free(fault, define):
    with pytest.raises(ValueError, match=FAULTS[fault]):
        define(name := next(names), fault)
    assert define(name)(ones(1)) == 2


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (None, "null"),
        ("bare", "the form 'mylib::"),
        *((name, "a use of its own") for name in ("a::name", "load_library::a")),
    ],
)
def test_a_wrong_name_raises(name, message, define):
    with pytest.raises(ValueError, match=message):
        define(name)


def suppress(boxes, scores, threshold):
    def area(low, high):
        return (high - low).clamp(min=0).prod(-1)

    low, high, kept = boxes[:, :2], boxes[:, 2:], []
    for i in scores.sort(descending=True, stable=True).indices.tolist():
        both = area(low[kept].maximum(low[i]), high[kept].minimum(high[i]))
        either = area(low[kept], high[kept]) + area(low[i], high[i]) - both
        kept += [i] * bool((both / either <= threshold).all())
    return kept


def test_the_example_of_a_size_from_data(tmp_path):
    nms = build_extension(ROOT / "examples/nms.cpp", tmp_path, *STRICT).nms
    compiled = torch.compile(lambda *args: nms(*args) + 0, fullgraph=True, dynamic=True)
    torch.manual_seed(0)
    for count in 200, 31, 0:
        corners = torch.rand(2, count, dtype=torch.float64)
        boxes = torch.cat([corners, corners + 0.1 + torch.rand(2, count) / 4]).T
        scores = torch.rand(count, dtype=torch.float64).round(decimals=1)
        scores[::9] = torch.nan
        expected = suppress(boxes, scores, 0.3)
        assert 1 < len(expected) < count or not count
        assert nms(boxes, scores, 0.3).tolist() == compiled(boxes, scores, 0.3).tolist() == expected


def test_a_module_that_would_lose_an_operator_or_a_default_raises(tmp_path):
    modules = {
        "one name to a::f and b::f": 'made("a::f"), made("b::f")',
        "has a::f twice for cpu": 'made("a::f"), made("a::g"), made("a::f")',
        "would serve every device": 'made("a::f"), made("a::f", 0, kAnyDevice)',
        "has a::h twice, and": 'made("a::h", 0, kAnyDevice), made("a::h", 0, kAnyDevice)',
        "the default of k must fit in int64": 'made("a::f", UINT64_MAX)',
    }
    source = tmp_path / "lost.cpp"
    source.write_text(
        """
        #include <torchbridge/operator.hpp>
        using namespace torchbridge;
        Operator made(const char* name, uint64_t preset = 0, int32_t device = TORCHBRIDGE_CPU) {
          return Operator(name, Spec("x").writes(), Scalar<uint64_t>("k", preset))
              .on(device, [](Call&) {});
        }
    """
        + "".join(f"TORCHBRIDGE_MODULE(m{i}, {all})\n" for i, all in enumerate(modules.values()))
    )
    library = compile_shared(source, tmp_path, "-O0", *STRICT)
    for i, message in enumerate(modules):
        with pytest.raises(ValueError, match=message):
            import_library(shutil.copy(library, tmp_path / library.name.replace("lost", f"m{i}")))


INLINE = """
#include <torchbridge/operator.hpp>
using namespace torchbridge;
TORCHBRIDGE_MODULE(TORCH_EXTENSION_NAME,
                   Operator("small::inline_", Spec("x").dtype("int64").shape("").writes())
                       .on(TORCHBRIDGE_CPU, [](Call& call) { *call.data<int64_t>("x") = VALUE; }))
"""


def test_a_module_whose_name_is_a_macro_loads_again_after_an_edit(tmp_path):
    """Torch's load_inline names them so."""
    for value, name in enumerate(["edited", "edited_v1"]):
        (source := tmp_path / f"{name}.cpp").write_text(INLINE)
        flags = f"-DTORCH_EXTENSION_NAME={name}", f"-DVALUE={value}", "-O0"
        build_extension(source, tmp_path, *flags).inline_(x := torch.tensor(9))
        assert x == value
