"""A declaration that people would read in two ways keeps its meaning, and says so."""

import pickle
import warnings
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
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                (taken,) = Spec(name, ()).dtype
            except ValueError:
                continue
        if len(meanings) == 2:
            disputed.append(name)
            assert all(meaning in str(caught[0].message) for meaning in meanings)
        assert taken in meanings or np.dtype(taken).name in meanings
    assert "byte" in disputed


@pytest.mark.parametrize(
    ("name", "taken", "other"), [("byte", "int8", "uint8"), ("uint", "uint64", "uint32")]
)
def test_such_a_name_warns_at_the_users_line_wherever_it_is_taken(name, taken, other):
    memory = np.ones(2)
    for use in (
        lambda: Spec(name).dtype[0],
        lambda: view(memory).view(dtype=name).dtype.name,
        lambda: view(from_blob(memory.ctypes.data, 1, dtype=name)).dtype.name,
    ):
        with pytest.warns(UserWarning, match=rf"taken as {taken}\b.* not as {other}") as caught:
            assert use() == taken
        assert caught[0].filename == __file__


@pytest.mark.parametrize(
    "arguments", [[("B", "H", "L", "D")], [["b", "h", "d"]], ["D"], [("B",)], ["B", "D"]], ids=str
)
def test_a_shape_that_spells_dtypes_warns(arguments):
    with pytest.warns(UserWarning, match="shape="):
        assert Spec(*arguments).dtype


@pytest.mark.parametrize("shape", [("M", "K"), "K", (3, 4), (None, "D"), (..., "D")], ids=str)
def test_any_other_shape_in_the_dtypes_place_is_told_where_it_belongs(shape):
    with pytest.raises(ValueError, match="not a supported dtype.*shape="):
        Spec(shape)


def test_letters_that_are_meant_as_dtypes_do_not_warn():
    assert Spec(("f", "d")).dtype == ("float32", "float64")
    assert Spec("B", ("N",)).dtype == ("uint8",)


@pytest.mark.parametrize("field", ["shape", "strides"])
@pytest.mark.parametrize("axes", [("_", "_"), ("None", "None"), ("*_", 1)], ids=str)
def test_a_name_that_looks_like_any_size_warns(field, axes):
    with pytest.warns(UserWarning, match="taken as a name.*write None"):
        assert getattr(Spec(**{field: axes}), field) == axes


@pytest.mark.parametrize("parameters", ["x, N", "x, N, /", "x, N=4", "x, *, N=4", "x, B", "x, ld"])
def test_a_parameter_that_only_looks_like_a_dimension_warns(parameters):
    signature = Signature(x=Spec(shape=("*B", "N"), strides=(..., "ld")))
    with pytest.warns(UserWarning, match=r"not checked.*write '\*, \w+' with no default") as caught:
        signature(eval(f"lambda {parameters}: None"))
    assert [warning.filename for warning in caught] == [__file__]


def test_an_operator_warns_of_it_once():
    def fill(x, N: int): ...

    with pytest.warns(UserWarning, match="named after a dimension") as caught:
        Signature(x=Spec(shape="N", writes=True)).op("misreadings::fill")(fill)
    assert len(caught) == 1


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
