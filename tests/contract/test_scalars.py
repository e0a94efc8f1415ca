"""Scalar, tuple and dtype parameters, and the logic and functions on them."""

import functools
import math
import pickle
from collections.abc import Sequence
from typing import Optional

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import ones

from torchbridge import Signature, Spec

pytestmark = pytest.mark.usefixtures("quiet")

EVERY_KIND = Signature(
    x=Spec(shape="k"),
    k=int,
    flag=bool,
    size=tuple[int, ...],
    dtype=torch.dtype,
    p=float | None,
    out=Spec(like="dtype", shape=("*size", "k if flag else 1"), allocate=True),
)
CLEAN = {"k": 2, "flag": True, "size": (3, 4), "dtype": torch.int8, "p": 1.0}
TYPED = [
    {},
    {"k": np.int32(2), "flag": np.True_, "size": [3, np.int64(4)], "dtype": "int8", "p": 1},
    {"k": torch.tensor(2), "flag": 1, "size": torch.Size([3, 4]), "dtype": np.int8},
    {"size": np.array([3, 4]), "dtype": np.dtype("int8"), "p": np.float32(1)},
]
seen = []


def record(x, k, flag, size, dtype, out=None, p=None):
    seen[:] = [k, flag, tuple(size), dtype, p]


decorated, operator = EVERY_KIND(record), EVERY_KIND.op("scalars::record")(record)
wrapped = EVERY_KIND(functools.wraps(record)(lambda *args, **kwargs: record(*args, **kwargs)))


def exactly(values):
    return [(type(value), value) for value in values]


@pytest.mark.parametrize("typed", TYPED, ids=range(len(TYPED)))
def test_a_scalar_as_people_type_it(typed):
    x, named = ones(2), CLEAN | typed
    for bound in EVERY_KIND.bind(x, **named), EVERY_KIND.bind(x, *named.values()):
        assert exactly(bound.dims[name] for name in CLEAN) == exactly(CLEAN.values())
        assert bound.ptrs == (x.data_ptr(), bound.outputs[0].data_ptr())
    for form in decorated, wrapped, operator:
        out = form(x, **named)
        assert (out.shape, out.dtype) == ((3, 4, 2), torch.int8)
        assert exactly(seen) == exactly(CLEAN.values())


def test_compiled_code_takes_a_dtypes_name_and_symbolic_numbers():
    def model(x):
        return operator(x, x.shape[0], x.shape[0] > 1, [x.shape[0] + 1], "float16")

    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    assert compiled(ones(3)).shape == (4, 3)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert compiled(ones(6)).shape == (7, 6)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"k": 3}, r"x: axis 0 is k = 3 \(from the caller\), got 2"),
        ({"k": 2.0}, "k must be an integer, got 2.0"),
        ({"k": True}, "k must be an integer"),
        ({"k": None}, "k must be an integer, got None"),
        ({"k": 2**63}, "k overflows"),
        ({"flag": 2}, "flag must be True or False"),
        ({"flag": None}, "flag must be True or False"),
        ({"size": (1, "a")}, "each item of size must be an integer"),
        ({"size": (1,) * 65}, "more than 64"),
        ({"size": (1,) * 64}, "out: an array must have 0 to 64"),
        ({"size": (-1,)}, "out: .*negative size"),
        ({"size": (2**62, 4)}, "out: .*overflow"),
        ({"dtype": "int9"}, "dtype: 'int9' is not a supported dtype"),
        ({"dtype": "float6_e2m3fn"}, "dtype: torch has no"),
        ({"p": "1"}, "p must be a real number"),
    ],
    ids=str,
)
def test_a_wrong_scalar(wrong, message):
    for form in EVERY_KIND.bind, decorated:
        with pytest.raises(ValueError, match=message):
            form(ones(2), **CLEAN | wrong)


def test_a_missing_scalar():
    with pytest.raises(TypeError, match="missing the argument 'k'"):
        EVERY_KIND.bind(ones(2))


def test_the_key_covers_bools_dtypes_and_presence_but_no_number():
    signature = Signature(k=int, flag=bool, dtype=torch.dtype, p=float | None)
    same = signature.bind(1, True, "int8", 0.5).key
    assert signature.bind(9, True, torch.int8, 0.1).key == same
    others = [(1, False, "int8", 0.5), (1, True, "uint8", 0.5), (1, True, "int8", None)]
    assert len({same, *(signature.bind(*one).key for one in others)}) == 4


def test_the_schema_has_the_declared_types_and_clean_defaults():
    @Signature(
        x=Spec(writes=True),
        k=Optional[int],  # noqa: UP045
        size=Sequence[int],
        other=list[int] | None,
        dtype=torch.dtype,
        flag=bool,
    ).op("scalars::defaults")
    def defaults(x, k=None, size=(1, 2), other=None, *, dtype="int8", flag=0):
        seen[:] = k, size, other, dtype, flag

    assert str(torch.ops.scalars.defaults.default._schema).partition("x, ")[2] == (
        "SymInt? k=None, SymInt[] size=[1, 2], SymInt[]? other=None, *, ScalarType dtype=1,"
        " bool flag=False) -> ()"
    )
    defaults(ones(1))
    assert exactly(seen) == exactly([None, (1, 2), None, torch.int8, False])
    defaults(ones(1, device="meta"), other=3)


@pytest.mark.parametrize(
    "text",
    [
        "Spec()",
        "Spec(dtype='int8', shape=(), writes=True)",
        "Spec(dtype=('int8', 'uint8'), shape=('N', None), align=16, allocate='N > 0', fill=0)",
        "Spec(like='x', scratch=True)",
    ],
)
def test_a_spec_shows_only_what_was_declared(text):
    assert repr(eval(text)) == text


def test_a_signature_with_scalars_and_lists_pickles():
    signature = Signature(
        "k > 0", k=int | None, dtype=torch.dtype, size=tuple[int, ...], xs=[Spec()]
    )
    assert repr(signature).startswith("Signature('k > 0', k=int | None, dtype=torch.dtype, size=tu")
    assert repr(pickle.loads(pickle.dumps(signature))) == repr(signature)


def test_like_takes_the_first_that_is_present():
    signature = Signature(
        x=Spec(),
        other=Spec(optional=True),
        dtype=torch.dtype | None,
        out=Spec(("float32", "int8", "int16"), like="dtype or other or x", allocate=True),
        twin=Spec(like="out", allocate=True),
    )
    x, other = ones(2), ones(3, dtype=torch.int16)
    for arguments, expected in [
        ((x,), (torch.float32, (2,))),
        ((x, other), (torch.int16, (3,))),
        ((x, None, "int8"), (torch.int8, (2,))),
    ]:
        assert [(t.dtype, t.shape) for t in signature.bind(*arguments).outputs] == [expected] * 2
    with pytest.raises(
        ValueError, match=r"out: .* float32 or int8 or int16, got bool \(from dtype"
    ):
        signature.bind(x, dtype=bool)
    with pytest.raises(ValueError, match=r"out: expected dtype int8 \(from dtype\), got float32"):
        signature.bind(x, dtype="int8", out=ones(2))


def logic():
    def combined(sides):
        forms = ["({} and {})", "({} or {})", "(not {})", "({} if {} else {})", "({} < {} <= {})"]
        forms += ["min({}, {})", "max({}, {}, {})", "cdiv({}, {})", "({} in ({}, {}))"]
        forms += ["({} not in [{}])", "({} - {})", "({} // {})", "({} % {})", "({} * {})"]
        return st.builds(str.format, st.sampled_from(forms), sides, sides, sides)

    leaves = [
        "a",
        "b",
        "flag",
        "prod(B)",
        "(k is None)",
        "(y is not None)",
        "(k or a)",
        "2",
        "True",
    ]
    return st.recursive(st.sampled_from(leaves), combined, max_leaves=8)


small = st.integers(-4, 4)


@given(logic(), small, small, st.booleans(), st.none() | small, st.lists(small, max_size=3))
def test_logic_is_pythons(text, a, b, flag, k, B):
    names = {"a": a, "b": b, "flag": flag, "k": k, "B": B, "y": ones(1) if a > 0 else None}
    types = {"a": int, "b": int, "flag": bool, "k": int | None, "B": tuple[int, ...]}
    try:
        signature = Signature(f"{text} == result", **types, y=Spec(optional=True), result=int)
    except ValueError as error:
        assert "divides by zero" in str(error)
        return
    functions = {"prod": math.prod, "cdiv": lambda a, b: math.ceil(a / b)}
    try:
        result = int(eval(text, functions, names))
    except ZeroDivisionError:
        with pytest.raises(ValueError, match="divides by zero"):
            signature.bind(**names, result=0)
        return
    assert signature.bind(**names, result=result).dims["result"] == result
    with pytest.raises(ValueError, match="does not hold"):
        signature.bind(**names, result=result + 1)


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("k > 0", None),
        ("K > 0 or N > 5", None),
        ("K > 0 and N > 5", "N = 2 (from x)"),
        ("not (K > 0 and N > 5)", None),
        ("not (K > 0 or N > 1)", "K is None, N = 2 (from x)"),
        ("flag or N > 5", "flag is None, N = 2 (from x)"),
        ("bias is not None or k is not None", "bias is None, k is None"),
        ("N in (3, 4) if bias is None else True", "bias is None, N = 2 (from x)"),
    ],
)
def test_a_rule_about_what_is_absent(condition, message):
    optional = {"bias": Spec(shape="K", optional=True), "k": int | None, "flag": bool | None}
    signature = Signature(condition, x=Spec(shape="N"), **optional)
    if message is None:
        assert signature.bind(ones(2)).dims == {"N": 2}
        return
    with pytest.raises(ValueError) as caught:
        signature.bind(ones(2))
    assert str(caught.value) == f"{condition} does not hold: {message}"


def test_the_functions_names_are_still_free_for_dimensions():
    signature = Signature("min(min, max) == 2", x=Spec(shape=("min", "max")))
    assert signature.bind(ones(2, 3)).dims == {"min": 2, "max": 3}


def declaration(*conditions, **parameters):
    return lambda: Signature(*conditions, x=Spec(shape=("*B", "N")), **parameters)


def out(*fields, **more):
    return Spec(*fields, **{"allocate": True} | more)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (declaration(k=str), "k must be a Spec, a list of one Spec, or one of the types"),
        (declaration(k=3), "k must be a Spec"),
        (declaration(k=int | bool), "k must be a Spec"),
        (declaration(k=tuple[int, int]), "k must be a Spec"),
        (declaration(k=[Spec(), Spec()]), "k must be a Spec"),
        (declaration(N=float), "the float parameter N cannot be such an axis"),
        (declaration(N=tuple[int, ...]), r"write '\*N'"),
        (declaration(B=int), r"drop the \*"),
        (declaration("p > 0", p=float), "a float can only be 'is None'"),
        (declaration("k", k=int), "must be a comparison"),
        (declaration("N % 8"), "must be a comparison"),
        (declaration("x is None"), "must be an input with optional=True"),
        (declaration("k is None", k=int), r"has \| None"),
        (declaration("N is 2"), "may use 'is' only as in"),
        (declaration("N in B"), "'in' as in"),
        (declaration("N in ()"), "can never hold"),
        (declaration("N > 0 and 1 > 2"), "can never hold"),
        (declaration("prod(N) > 0"), r"no argument has the axes '\*N'"),
        (declaration("cdiv(N, 0) > 0"), "divides by zero"),
        (declaration("min(N) > 0"), "may call only"),
        (declaration("1if N else 2"), "not a name or an expression"),
        (declaration(r"N == '\d'"), "not a name or an expression"),
        (declaration("y", y=Spec(optional=True)), "write 'y is not None'"),
        (declaration(k=int, y=Spec(like="k")), "must name another argument"),
        (declaration(d=torch.dtype, y=out(like="d")), "size is unknown"),
        (declaration(d=torch.dtype | None, y=out(like="d", shape=1)), "needs one dtype"),
        (declaration(k=int | None, y=out("int8", "k")), "size is unknown"),
        (declaration(y=out(like="x"), z=out(like="y or x")), "only the last name"),
        (declaration(y=out("int8", "M"), z=out(like="x", allocate="M > 0")), "size is unknown"),
        (
            declaration(y=out("int8", 1, strides="s"), z=out(like="x", allocate="s>0")),
            "inputs give",
        ),
        (declaration(y=out("int8", (1, "kept<=N"))), "only the first axis of an output"),
        (declaration(y=Spec(shape="kept<=N")), "only the first axis of an output"),
        (declaration(y=out("int8", "kept<=N", scratch=True)), "only the first axis of an output"),
        (declaration(y=out("int8", "N<=4")), "the kernel reports N"),
        (declaration("kept > 0", y=out("int8", "kept<=N")), "until the kernel reports it"),
        (declaration(y=out("int8", "n<=N"), z=out("int8", "n<=2*N")), "two limits"),
        (declaration(y=out("int8", 1, fill=128)), "int8 cannot hold fill=128"),
        (declaration(y=out("int32", 1, fill=0.5)), "cannot hold"),
        (declaration(y=out("float16", 1, fill=1e6)), "cannot hold"),
        (declaration(y=out("float8_e4m3fn", 1, fill=math.inf)), "cannot hold"),
        (declaration(y=Spec("uint8"), z=out(like="y", fill=-1)), "cannot hold"),
        (declaration(d=torch.dtype, y=out(like="d", shape=1, contiguous="like")), "name an array"),
        (declaration(y=Spec(shape=2), z=out(like="y", shape=(), contiguous="like")), "no rank"),
        (declaration(y=[out(like="x")]), "length is unknown"),
        (declaration(y=[Spec()], z=Spec(like="y")), "names a list"),
        (declaration(y=[Spec(shape="m")], z=[out(like="y", allocate="m > 0")]), "for each item"),
        (declaration(y=[Spec(strides="s")], z=out("int8", "s")), "share the stride s"),
        (lambda: Spec(copy=True, writes=True), "would be lost"),
        (lambda: Spec(copy=True, allocate=True), "would be lost"),
        (lambda: Spec(fill=0), "only an output can be filled"),
        (lambda: Spec(fill="0", allocate=True), "fill must be"),
        (lambda: Spec(scratch=True, optional=True), "drop optional"),
        (lambda: Spec(allocate="1 > 2"), "can never hold"),
        (lambda: Signature(k=int)(lambda k=None: None), r"add \| None"),
        (lambda: Signature(k=int)(lambda k=0.5: None), "the default of k must be an integer"),
        (lambda: Signature(k=int)(lambda: None), "no parameter named k"),
    ],
)
def test_a_declaration_that_can_never_work(declare, message):
    with pytest.raises(ValueError, match=message):
        declare()
