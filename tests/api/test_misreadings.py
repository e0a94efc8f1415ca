"""A declaration that people would read in two ways is read as they mean it, or refused."""

import enum
import inspect
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import run_quietly

from torchbridge import Signature, Spec, StridedView, from_blob, view

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def meaning_in_torch(name):
    """As in torch.half, or in tensor.byte()."""
    if isinstance(vars(torch).get(name), torch.dtype):
        return str(getattr(torch, name)).removeprefix("torch.")
    converts = isinstance(vars(torch).get(f"{name.title()}Tensor"), type)
    return str(getattr(torch.ones(1), name)().dtype).removeprefix("torch.") if converts else None


def meaning_in_numpy(name):
    return np.dtype(name).name if name in np.sctypeDict or name in ("int", "float") else None


def test_no_name_that_the_libraries_disagree_on_is_read_in_silence():
    names = {*map(str, np.sctypeDict), *vars(torch), *dir(torch.Tensor)} - {"a"}
    disputed = []
    for name in sorted(name for name in names if name.islower()):
        meanings = {meaning_in_torch(name), meaning_in_numpy(name)} - {None}
        if not meanings:
            continue
        try:
            (taken,) = Spec(name, ()).dtype
        except ValueError as error:
            disputed += [name] * all(meaning in str(error) for meaning in meanings)
        else:
            assert len(meanings) == 1 and (taken in meanings or np.dtype(taken).name in meanings)
    assert "byte" in disputed


@pytest.mark.parametrize(
    ("name", "taken", "other"), [("byte", "int8", "uint8"), ("uint", "uint64", "uint32")]
)
def test_such_a_name_is_refused_wherever_it_is_taken(name, taken, other):
    memory = np.ones(2)
    for use in (
        lambda: Spec(name).dtype[0],
        lambda: view(memory).view(dtype=name).dtype.name,
        lambda: view(from_blob(memory.ctypes.data, 1, dtype=name)).dtype.name,
    ):
        with pytest.raises(ValueError, match=rf"could mean {taken}\b.* or {other}"):
            use()


@pytest.mark.parametrize(
    "arguments", [[("B", "H", "L", "D")], [["b", "h", "d"]], ["D"], [("B",)], ["B", "D"]], ids=str
)
def test_a_shape_that_spells_dtypes_is_refused(arguments):
    with pytest.raises(ValueError, match="shape="):
        Spec(*arguments)


@pytest.mark.parametrize("shape", [("M", "K"), "K", (3, 4), (None, "D"), (..., "D")], ids=str)
def test_any_other_shape_in_the_dtypes_place_is_told_where_it_belongs(shape):
    with pytest.raises(ValueError, match="not a supported dtype.*shape="):
        Spec(shape)


def test_letters_that_are_meant_as_dtypes_pass():
    assert Spec(("f", "d")).dtype == ("float32", "float64")
    assert Spec("B", ("N",)).dtype == ("uint8",)


@pytest.mark.parametrize("field", ["shape", "strides"])
@pytest.mark.parametrize("axes", [("_", "_"), ("None", " None"), ("*_", "_")], ids=str)
def test_an_underscore_is_any_size(field, axes):
    assert Signature(x=Spec(**{field: axes})).bind(np.ones((2, 3))).dims == {}


@pytest.mark.parametrize(
    ("parameters", "right", "wrong"),
    [("x, N", 3, 4), ("x, N, /", 3, 4), ("x, N=3", 3, 4), ("x, B", (2,), (3,)), ("x, ld", 1, 2)],
)
def test_a_parameter_named_after_a_dimension_is_checked(parameters, right, wrong):
    signature, x = Signature(x=Spec(shape=("*B", "N"), strides=(..., "ld"))), np.ones((2, 3))
    function = eval(f"lambda {parameters}: tuple(locals().values())[1]")
    checked = signature(function)
    assert inspect.signature(checked) == inspect.signature(function)
    assert checked(x, right) == right
    with pytest.raises(ValueError, match=r"\(from x\), but the call passes .* rename"):
        checked(x, wrong)


def test_so_is_its_default():
    checked = Signature(x=Spec(shape="N"))(lambda x, *, N=3: N)
    assert checked(np.ones(3)) == 3
    with pytest.raises(ValueError, match="N = 4 .* passes N=3"):
        checked(np.ones(4))


def test_an_operator_checks_it_too():
    @Signature(x=Spec(shape="N", writes=True)).op("misreadings::fill")
    def fill(x, N: int):
        x.numpy()[:] = N

    compiled = torch.compile(lambda x, n: fill(x, n), fullgraph=True, backend="aot_eager")
    for call in fill, torch.ops.misreadings.fill, compiled:
        call(x := torch.zeros(2), 2)
        with pytest.raises(ValueError, match="N = 2 .* passes N=5"):
            call(x, 5)
        assert x.tolist() == [2, 2]


def test_a_member_of_a_str_enum_is_its_value():
    texts = "B", "B+1", "B > 1", "x", "float32", "cuda:1", "F", "misreadings::by_enum", "out"
    one = {text: enum.Enum("Words", {"WORD": text}, type=str).WORD for text in texts}

    def declared(words):
        x = Spec(words["float32"], words["B"], device=words["cuda:1"], contiguous=words["F"])
        out = Spec(like=words["x"], shape=[words["B+1"]], allocate=words["B > 1"])
        return Signature(words["B > 1"], **{words["x"]: x, words["out"]: out})

    assert repr(declared(one)) == repr(declared(dict(zip(texts, texts, strict=True))))
    declared(one).op(one["misreadings::by_enum"])(lambda x, out: None)
    assert torch.ops.misreadings.by_enum.default.name() == "misreadings::by_enum"


@pytest.mark.parametrize("name", ["\N{MICRO SIGN}", "\N{LATIN SMALL LIGATURE FI}"])
def test_a_name_is_read_as_python_reads_it(name):
    signature = Signature(f"{name} > 1", x=Spec(shape=(name, f"{name}+1")))
    assert signature(eval(f"lambda x, *, {name}: {name}"))(np.ones((2, 3))) == 2
    with pytest.raises(ValueError, match="axis 1"):
        signature.bind(np.ones((2, 2)))
    by_name = Signature(**{name: Spec(), "y": Spec(like=name)})
    assert by_name(eval(f"lambda {name}, y: 1"))(np.ones(2), np.ones(2)) == 1


HUGE = "f4," * 700_000


@pytest.mark.parametrize("dtype", [HUGE, HUGE.encode(), [("", "f4")] * 700_000], ids=type)
def test_a_huge_dtype_never_reaches_numpy(dtype, monkeypatch):
    memory = view(np.ones(2))
    fields = np.ones(2).__array_interface__ | {"typestr": HUGE}
    monkeypatch.setattr(np, "dtype", lambda _: pytest.fail("NumPy would take seconds"))
    for use in (Spec, lambda d: memory.view(dtype=d), lambda d: from_blob(8, 1, dtype=d)):
        with pytest.raises(ValueError, match="dtype") as caught:
            use(dtype)
        assert len(str(caught.value)) < 500
    with pytest.raises(BufferError, match="typestr is too long"):
        view(SimpleNamespace(__array_interface__=fields))


def test_the_view_class_loads_in_a_new_process():
    program = f"import pickle; print(pickle.loads({pickle.dumps(StridedView)!r}).__name__)"
    assert run_quietly(program) == "StridedView\n"
