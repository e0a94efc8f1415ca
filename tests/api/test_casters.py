"""The nanobind and pybind11 casters, on the functions of tests/native/bindings.hpp."""

import ast
import gc
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from casters import m as m
from support import run_quietly

from torchbridge import view

pytestmark = pytest.mark.usefixtures("quiet")


def mismatch():
    return pytest.raises(TypeError, match="incompatible function arguments")


def test_the_exact_memory_is_passed(m):
    t = torch.arange(35.0).view(5, 7)[1::2, ::3]
    assert m.describe(t) == (t.data_ptr(), 2, 3, 14, 3, False, 1)
    a = np.ones((2, 3), "f4")
    assert m.describe(a[::-1]) == (a[1].ctypes.data, 2, 3, -3, 1, False, 1)
    assert m.describe(view(a)) == (a.ctypes.data, 2, 3, 3, 1, True, 1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("a", [2.0, 2], ids=["exact", "converted"])
def test_an_overload_is_chosen_and_only_its_write_is_marked(m, dtype, a):
    x, y = torch.ones(3, dtype=dtype), torch.ones(3, dtype=dtype)
    assert m.axpy(a, x, y) == dtype.itemsize
    assert y.tolist() == [3, 3, 3]
    assert (x._version, y._version) == (0, 1)


@pytest.mark.parametrize("call", ["fill", "fill_released", "fill_optional"])
def test_autograd_hears_of_a_write(m, call):
    weight, saved = torch.ones(3, requires_grad=True), torch.ones(3)
    loss = (weight * saved).sum()
    getattr(m, call)(saved, 5)
    assert saved.tolist() == [5, 5, 5]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize(
    "wrong",
    [torch.ones(3).double(), torch.ones(1, 3), [1.0, 2.0], None, np.broadcast_to(1.0, 3)],
    ids=["dtype", "rank", "list", "None", "read-only, of another dtype"],
)
def test_nothing_is_converted(m, wrong):
    with mismatch():
        m.fill(wrong, 1)


REJECTED = {
    "a later number": lambda m, t: m.fill(t, "no"),
    "a later tensor": lambda m, t: m.copy(t, torch.ones(3).int(), t),
    "a call guard": lambda m, t: m.fill_released(t, "no"),
    "optional": lambda m, t: m.fill_optional(t, "no"),
    "list": lambda m, t: m.fill_list([t, None], "no"),
    "a later item": lambda m, t: m.fill_list([t, "no"], 1),
    "rows as a list": lambda m, t: m.fill_list(t.view(1, 3), 1),
    "tuple and array": lambda m, t: m.fill_all((t, t), [t, t], "no"),
    "too few items": lambda m, t: m.fill_all((t, t), [t], 1),
    "variant": lambda m, t: m.alternative(t, "no"),
}


@pytest.mark.parametrize("case", REJECTED)
def test_a_rejected_call_marks_and_keeps_nothing(m, case):
    t = torch.zeros(3)
    references = sys.getrefcount(t)
    with mismatch():
        REJECTED[case](m, t)
    assert t._version == 0
    assert sys.getrefcount(t) == references


def test_an_overload_that_is_passed_over_marks_nothing(m):
    t = torch.zeros(3)
    assert m.kind(t, "anything") == "read"
    assert t._version == 0
    assert m.kind(np.broadcast_to(np.float32(1), 3), torch.tensor(1)) == "read"
    assert m.kind(torch._neg_view(t), torch.tensor(1)) == "other"
    assert m.kind(t, torch.tensor(1)) == "written"
    assert t._version == 1


@pytest.mark.parametrize(
    ("make", "error", "reason"),
    [
        (lambda: torch._neg_view(torch.ones(3)), BufferError, "resolve_neg"),
        (lambda: torch.ones(3).to_sparse(), BufferError, "to_dense"),
        (lambda: torch.ones(1).expand(3), ValueError, "overlap itself"),
        (lambda: np.frombuffer(bytes(12), "f4"), ValueError, "read-only"),
        (lambda: np.ones(13, "u1")[1:].view("f4"), ValueError, "aligned to 4"),
    ],
)
def test_a_refusal_keeps_its_reason_and_marks_no_other_argument(m, make, error, reason):
    t, x = torch.zeros(3), torch.ones(3)
    for call in [
        lambda: m.copy(t, x, make()),
        lambda: m.copy(make(), x, t),
        lambda: m.axpy(2, x, make()),
        lambda: m.fill_optional(make(), 1),
        lambda: m.fill_list([t, make()], 1),
        lambda: m.read_named(make()),
    ]:
        with pytest.raises(error, match=reason):
            call()
    assert t._version == 0


def test_a_refusal_does_not_reach_a_call_inside_the_call(m):
    inner = torch.zeros(3)

    class Calling:
        def __dlpack_device__(self):
            m.fill(inner, 7)
            return 1, 0

        def __dlpack__(self, **options):
            return np.ones(3, "f4").__dlpack__(**options)

    with pytest.raises(ValueError, match="overlap itself"):
        m.copy(torch.ones(1).expand(3), Calling(), torch.ones(3))
    m.copy(torch.ones(3), Calling(), torch.ones(3))
    assert inner.tolist() == [7, 7, 7]


def test_an_interrupt_is_not_taken_for_a_mismatch(m):
    class Interrupted:
        def __dlpack_device__(self):
            raise KeyboardInterrupt

        __dlpack__ = __dlpack_device__

    with pytest.raises(KeyboardInterrupt):
        m.kind(Interrupted(), torch.tensor(1))
    with pytest.raises(KeyboardInterrupt):
        m.alternative(Interrupted(), 0)


def test_a_bare_capsule_is_left_whole(m):
    t = torch.zeros(3, dtype=torch.float64)
    capsule = t.__dlpack__()
    with pytest.raises(TypeError, match=r"pass torchbridge.view\(capsule\)"):
        m.axpy(1, torch.ones(3), capsule)
    m.axpy(1, np.ones(3), view(capsule))
    assert t.tolist() == [1, 1, 1]


def test_containers(m):
    a, b, c, d = (torch.zeros(2) for _ in range(4))
    assert m.fill_optional(None, 1) is None
    assert m.fill_optional(a, 1) is a
    assert list(map(id, m.fill_list((a, None, b), 2))) == [id(a), id(None), id(b)]
    assert tuple(map(id, m.fill_all([b, c], (a, d), 3))) == (id(b), id(c))
    m.fill_pair((d, 4), 0)
    assert [t._version for t in (a, b, c, d)] == [3, 2, 0, 2]
    assert [t[0] for t in (a, b, c, d)] == [3, 3, 0, 4]


def test_a_variant_takes_the_first_alternative_that_can(m):
    arrays = torch.ones(2), torch.ones(2).double(), torch.ones(1).expand(2)
    assert [m.alternative(array, 0) for array in arrays] == [0, 1, 2]
    with pytest.raises(ValueError, match="overlap itself"):
        m.alternative(torch.ones(1).double().expand(2), 0)


def test_new_and_passed_tensors_are_returned(m):
    x = np.arange(6, dtype="f4").reshape(2, 3)
    out, same = m.transposed(x)
    assert same is x
    assert torch.equal(out, torch.from_numpy(x).T)
    assert out._version == 0
    gone = weakref.ref(out)
    del out
    assert gone() is None


def test_a_tensor_is_read_by_hand(m):
    t = torch.zeros(2)
    m.cast(t)
    m.read_named(t)
    assert (t.tolist(), t._version) == ([1, 1], 2)
    with pytest.raises(ValueError, match="^x: expected dtype float32, got int32"):
        m.read_named(t.int())


def test_a_tensor_owns_its_memory_and_dies_on_any_thread(m):
    a = np.ones(1 << 18, "f4")
    t, gone = torch.from_numpy(a), weakref.ref(a)
    m.keep(t)
    t.data = torch.zeros(1)
    del a, t
    gc.collect()
    assert gone() is not None
    assert m.sum_and_drop_on_a_thread() == 1 << 18
    assert gone() is None


def test_threads_call_at_once(m):
    x = torch.ones(8)

    def work(_):
        y = torch.zeros(8)
        for _ in range(500):
            m.axpy(1, x, y)
            m.fill_released(m.scale(y.view(1, 8))[0], 0)
        return y[0].item(), y._version

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [(500, 500)] * 4


def test_there_is_no_set_up_call_and_a_kept_tensor_survives_exit(m):
    path = Path(m.__file__)
    assert (
        run_quietly(f"""
            import sys, torch
            sys.path.insert(0, {str(path.parent)!r})
            import {m.__name__} as m
            m.keep(torch.ones(3))
            print(m.scale(torch.ones(1, 2)).tolist())
        """)
        == "[[1.0, 1.0]]\n"
    )


def test_signatures_are_readable_python(m):
    line = m.transposed.__doc__.splitlines()[0]
    function = ast.parse(f"def {line}: ...").body[0]
    (parameter,) = function.args.posonlyargs + function.args.args
    assert ast.unparse(parameter.annotation) == (
        "typing.Annotated[numpy.typing.ArrayLike, 'float32, rank 2, cpu']"
    )
    assert ast.unparse(function.returns).startswith(
        "tuple[typing.Annotated[torch.Tensor, 'float32, rank 2, cpu, writable'], "
    )
    assert "'float32, rank 1, cuda, writable']" in m.stream_of.__doc__
    assert m.fill_optional.__doc__.count("writable'] | None") == 2
    assert m.fill_optional.__doc__.count("None") == 2


@pytest.mark.parametrize("m", ["nanobind"], indirect=True)
def test_a_stub_imports_what_it_names(m):
    from nanobind.stubgen import StubGen

    generator = StubGen(m)
    generator.put(m)
    stub = generator.get()
    ast.parse(stub)
    assert {"import numpy.typing", "import torch"} <= set(stub.splitlines())
    assert "Annotated[numpy.typing.ArrayLike, 'float32, rank 1, cpu, writable']" in stub


@pytest.mark.parametrize("m", ["pybind11"], indirect=True)
def test_beside_torchs_own_caster(m):
    sparse, out = torch.ones(5).to_sparse(), np.zeros(2, "f4")
    first, second = m.beside_aten(sparse, out)
    assert first is sparse
    assert second is out
    assert out.tolist() == [5, 5]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_signature_allocates_and_dispatches(m, dtype):
    x = torch.arange(12, dtype=dtype).view(2, 6)[:, :4]
    weight = torch.arange(4, dtype=dtype)
    assert torch.equal(m.scale(x, weight), x * weight)
    assert torch.equal(m.scale(x.numpy()), x)
    out = torch.empty(4, 2, dtype=dtype).T
    assert m.scale(x, out=out) is out
    assert torch.equal(out, x)
    assert out._version == 1
    assert m.batch(torch.ones(2, 3, 4)) == [2, 3]


def test_a_signatures_errors_reach_python_unchanged(m):
    x, out = torch.ones(2, 4), torch.zeros(2, 4)
    with pytest.raises(ValueError, match=r"^D % 2 == 0 does not hold: D = 3 \(from x\)$"):
        m.scale(torch.ones(2, 3))
    with pytest.raises(ValueError, match="^weight: "):
        m.scale(x, torch.ones(5), out)
    with pytest.raises(ValueError, match="^out: "):
        m.scale(out, None, out)
    with pytest.raises(BufferError, match="resolve_neg"):
        m.scale(torch._neg_view(x), None, out)
    with pytest.raises(TypeError, match="not an array"):
        m.scale("x")
    assert out._version == 0
    with pytest.raises(ValueError, match="^expected dtype float32 or float64, got int32$"):
        m.scale(x.int())
    with pytest.raises(ValueError, match="'N > 0' uses N"):
        m.impossible(x)


MISUSES = ["add writes", "dtype float64, got float32", "rank 3, got 1", "'Q'", "has 1", "finish"]


@pytest.mark.parametrize("message", MISUSES)
def test_bound_arguments_check_their_use(m, message):
    with pytest.raises(ValueError, match=message):
        m.misuse(torch.ones(2), MISUSES.index(message))


def test_the_whole_language_from_cpp(m):
    rows = [torch.arange(6.0)[::2], torch.ones(0), torch.ones(1)]
    out, blank = m.pick(rows, 2, [1], True, "int64", 0)
    assert (out.tolist(), blank.tolist()) == ([0.5, 4.5, 1.5], [[2**63 - 1] * 2])
    assert m.pick([], 1, (), False, torch.int64, 0)[1] is None
    with pytest.raises(ValueError, match=r"step = 3 \(from the caller\), limit is None"):
        m.pick(rows, 3, (), False, torch.int64, 0)


@pytest.mark.parametrize(
    ("how", "message"),
    [
        (1, "work is scratch memory; pass null"),
        (2, "rows is not one array"),
        (3, "parameter 1 is not a list"),
        (4, "the arguments give step"),
        (5, "kept = 9, but had room for 8"),
        (6, "limit is a float"),
    ],
)
def test_misuses_of_the_whole_language(m, how, message):
    with pytest.raises((TypeError, ValueError), match=message):
        m.pick([torch.ones(1)], 1, (), False, torch.int64, how)
