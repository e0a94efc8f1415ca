"""An operator's arguments that are not tensors, and their defaults."""
# ruff: noqa: B023

import enum
import re
from collections.abc import Sequence

import numpy as np
import pytest
import torch
from operators import lasting_library, names, one_to_one
from torch import ones

from torchbridge import Signature, Spec


@pytest.mark.parametrize("default", [(), (3,), (1, 2)])
def test_defaults_that_no_schema_can_spell(default):
    seen = []

    @Signature(x=Spec(writes=True), size=tuple[int, ...] | None, tiny=float).op(
        f"unspelled::f{len(default)}"
    )
    def f(x, size=default, tiny=5e-324):
        seen.append((size, tiny))

    x = torch.ones(1)
    f(x), f(x), torch.compile(f, fullgraph=True, backend="aot_eager")(x), f(x, None)
    assert seen == [(default, 5e-324)] * 3 + [(None, 5e-324)]


class Activation(enum.StrEnum):
    GELU = "gelu"


class Rounding(str, enum.Enum):  # noqa: UP042
    EVEN = "even"


class Layout(enum.IntEnum):
    PAGED = 3


def with_default(name, annotation, default):
    seen = []

    def f(x, a=default, b: str = ", c=None"):
        seen.append(a)

    f.__annotations__["a"] = annotation
    name = re.sub(r"\W", "_", name)
    return Signature(x=Spec(writes=True)).op(f"defaults::{name}")(f), name, seen


DEFAULTS = {
    "a backslash": (str, "a\\n"),
    "a last backslash": (str | None, "a\\"),
    "a quote": (str, 'a"b'),
    "control characters": (str, "a\n\0b"),
    "other scripts": (str, "é✓"),
    "part of a schema": (str, " b=None) -> Tensor"),
    "a StrEnum": (str, Activation.GELU),
    "an Enum of str": (str, Rounding.EVEN),
    "an IntEnum": (int, Layout.PAGED),
    "a NumPy int": (int, np.int64(3)),
    "a NumPy float": (float, np.float32(0.5)),
    "a NumPy bool": (bool, np.True_),
    "an int for a float": (float, 1),
    "an int for an optional float": (float | None, 1),
    "an int for a bool": (bool, 1),
    "a bool for an int": (int, True),
    "a bool for a float": (float, True),
}


@pytest.mark.parametrize("case", DEFAULTS)
def test_a_default_is_the_same_on_every_way_in(case):
    f, name, seen = with_default(case, *DEFAULTS[case])
    x, compiled = torch.ones(1), torch.compile(f, fullgraph=True, backend="aot_eager")
    f(x), f(x), getattr(torch.ops.defaults, name)(x), compiled(x)
    assert seen == [DEFAULTS[case][1]] * 4


@pytest.mark.parametrize(
    ("annotation", "default", "passed"),
    [(int, None, 2), (float, None, 0.5), (str, None, "a"), (int, 1.0, 2), (int, Layout.PAGED, 2)],
)
def test_a_default_of_another_type_than_its_annotation(annotation, default, passed):
    f, name, seen = with_default(f"{annotation.__name__}_{default}", annotation, default)
    x = torch.ones(1)
    f(x), f(x), getattr(torch.ops.defaults, name)(x), f(x, passed), f(x, passed)
    assert all(one is default for one in seen[:3])
    assert seen[3:] == [passed] * 2


def test_a_default_of_none_for_what_is_declared_as_required():
    @Signature(x=Spec(writes=True), y=Spec()).op("defaults::required")
    def f(x, y=None):
        x.numpy()[...] = y.numpy()

    x = torch.ones(1)
    for call in f, f, torch.ops.defaults.required:
        with pytest.raises((TypeError, ValueError), match=r"^y\b"):
            call(x)
        call(x.zero_(), torch.ones(1))
        assert x.item() == 1


@pytest.mark.parametrize(("annotation", "default"), [(Sequence[int], (1, 2)), (list[float], [0.5])])
def test_a_default_for_an_undeclared_list(annotation, default):
    f, _, seen = with_default(f"list{len(default)}", annotation, default)
    x = torch.ones(1)
    f(x), f(x), torch.compile(f, fullgraph=True, backend="aot_eager")(x)
    assert seen == [list(default)] * 3


def test_a_default_that_an_operator_cannot_carry():
    with pytest.raises(ValueError, match=r"^a .*64"):
        with_default("wide", int, 2**64 - 1)


@Signature(x=Spec(), s=float, n=int, t=tuple[int, ...], out=Spec(like="x", allocate=True)).op(
    "numbers::affine", tensors=True
)
def affine(x, s=2.0, n=1, t=(), u: float = 0.0, out=None):
    out.copy_(x * s + n + sum(t) + u)


@affine.backward
def _(grad_out, s):
    return grad_out * s


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize(
    ("name", "made"),
    [
        ("s", np.float64),
        ("s", lambda k: torch.tensor(float(k))),
        ("n", np.int32),
        ("n", torch.tensor),
        ("t", lambda k: (np.int64(k),)),
        ("u", np.float32),
    ],
)
def test_a_number_of_numpy_or_torch_in_compiled_code(name, made, requires_grad, recwarn):
    def model(x, value):
        return affine(x + 1, **{name: value}) * 2

    torch.compiler.reset()
    x = torch.ones(2, requires_grad=requires_grad)
    compiled = torch.compile(model, backend="aot_eager")
    for k in 3, 4:
        found, expected = compiled(x, made(k)), model(x, (k,) if name == "t" else k)
        assert found.equal(expected)
        if requires_grad:
            assert torch.equal(*(torch.autograd.grad(y.sum(), x)[0] for y in (found, expected)))
    assert [one for one in recwarn if "Dynamo" in str(one.message)] == []
    torch.compiler.reset()
    with pytest.raises(RuntimeError, match=r"convert that with int\(\), float\(\) or bool\(\)"):
        torch.compile(model, fullgraph=True, backend="aot_eager")(x, made(3))


def outcome(call):
    try:
        return call()
    except Exception as error:
        return type(error), str(error)


def test_every_type_of_argument_arrives_alike():
    seen = []

    def function(
        x,
        out,
        count: int,
        scale: float,
        flag: bool,
        text: str,
        sizes: list[int],
        reals: list[float],
        flags: list[bool],
        maybe: int | None,
        more: list[int] | None,
        *,
        note: str | None = "a, b",
    ):
        seen.append(repr((count, scale, flag, text, sizes, reals, flags, maybe, more, note)))

    def exotic(
        x, out, number: int | float | bool, device: torch.device, dtype: torch.dtype = torch.int8
    ):
        seen.append(repr((number, device, dtype)))

    for body, calls in [
        (
            function,
            [
                (-(2**63), 1, True, "é\0", (1, 2), [1, 0.5], [True], None, None),
                (np.int64(3), np.float64(0.5), False, "", [], (), [], 0, [4]),
                (2**63, 1, True, "", [], [], [], None, None),
                (1.5, 1, True, "", [], [], [], None, None),
            ],
        ),
        (exotic, [(1, torch.device("cpu")), (0.5, torch.device("meta"), torch.qint8)]),
    ]:
        operator = one_to_one.op(name := next(names))(body)
        library = lasting_library("plain")
        bare = name.partition("::")[2]
        library.define(str(getattr(torch.ops.small, bare).default._schema).partition("::")[2])
        library.impl(bare, lambda x, *rest, **named: body(x, None, *rest, **named) or x, "CPU")
        for args in calls * 2:
            ours = outcome(lambda: operator(ones(1), None, *args) is None or seen.pop())
            theirs = outcome(
                lambda: getattr(torch.ops.plain, bare)(ones(1), *args) is None or seen.pop()
            )
            assert ours == theirs if isinstance(theirs, str) else ours[0] is theirs[0]
