"""The verdict is the same on any machine, and the report and the messages are true."""

import io
import itertools
import re
import subprocess
import sys
import textwrap
import time
from typing import Literal

import numpy as np
import pytest
import torch
from operators import names
from support import run_python
from torch import randn

from torchbridge import Signature, Spec
from torchbridge.testing import check

MAP = Signature(x=Spec(), out=Spec(like="x", allocate=True))


def vector(N):
    return (randn(N),)


def rows(T, D):
    return (randn(T, D),)


def first_elements(count):
    def function(x):
        out = torch.empty(x.shape)
        out[..., :count] = x[..., :count]
        return out

    return function


def test_the_clock_decides_nothing(monkeypatch):
    def tried():
        seen = []
        check(lambda x: seen.append((x.shape, x.stride())), rows)
        return seen

    usual = tried()
    for name in "monotonic", "perf_counter", "time":
        monkeypatch.setattr(time, name, itertools.count(0, 1000).__next__)
    assert tried() == usual
    with pytest.raises(AssertionError, match=r"(?s)^unwritten: .*\[1024\].*N=1025"):
        check(first_elements(1024), vector)


def test_the_last_axis_reaches_a_vocabulary():
    with pytest.raises(AssertionError, match="(?s)^unwritten: .*T=1, D=16385"):
        check(first_elements(16384), rows)
    report = check(lambda x, weights: x.sum(1) * weights, lambda T, D: (randn(T, D), randn(T)))
    assert "with T from 0 to 4097, D from 0 to 65537" in str(report)


@pytest.mark.parametrize(
    ("condition", "largest"),
    [
        ("N <= 50000", 50000),
        ("N < 128 * 128", 16383),
        ("N % 8 == 0", 65544),
        ("N % 8 == 0 and N < 900", 896),
    ],
)
def test_or_the_declared_limit(condition, largest):
    function = Signature(condition, x=Spec("float32", "N"))(lambda x: None)
    assert max(check(function, vector).sizes["N"]) == largest


def test_the_largest_sizes_get_few_calls():
    calls = []
    check(lambda x: calls.append(len(x)) or x * 2, rows, reference=lambda x: x * 2)
    assert calls.count(4097) == 2


def test_a_size_that_the_function_refuses_gives_way_to_a_near_one():
    def function(x):
        assert len(x) % 16 == 0, "a multiple of 16, please"
        return x * 2

    report = check(function, vector)
    assert max(report.sizes["N"]) == 65552 and "a multiple of 16, please" in str(report)


def test_memory_stops_a_size_before_it_is_taken():
    report = check(lambda x: x.detach()[:, None] * x.detach(), vector)
    assert "N went no further than 4096, to save memory" in report.notes


@pytest.mark.parametrize("given", [[5000, 7, 0], (7, 0, 5000), np.array([0, 7, 5000])])
def test_sizes_replace_a_dimensions_values(given):
    report = check(torch.neg, rows, sizes={"D": given, "T": 2})
    assert report.sizes == {"T": (2,), "D": (0, 7, 5000)}
    assert "with T = 2, D = 0 or 7 or 5000" in str(report)


def test_sizes_steer_other_parameters_too():
    def example(B, dtype, scale=1.0):
        return randn(B).to(dtype), scale

    given = {"B": [(2, 3), [4]], "dtype": [torch.half], "scale": [0.5, -1.0]}
    expected = {"B": ((4,), (2, 3)), "dtype": (torch.half,), "scale": (0.5, -1.0)}
    assert check(torch.mul, example, sizes=given).sizes == expected


Mode = Literal["sum", "mean"]


def test_each_choice_of_a_literal_is_tried():
    signature = Signature(x=Spec("float32", "N"), out=Spec("float32", (), allocate=True))

    @signature.op(next(names), tensors=True)
    def reduced(x, mode: "Mode", k: Literal[1, 2] | None = None, out=None):
        seen.add((mode, k))
        out.copy_(x.sum())

    seen = set()
    check(reduced)
    assert seen == set(itertools.product(["sum", "mean"], [1, 2, None]))
    assert "compile" in check(reduced, lambda N, mode: (randn(N), mode)).ran

    def example(N, mode: Mode = "sum", flag: bool = False):
        return randn(N), mode

    with pytest.raises(AssertionError, match="(?s)^reference: .*N=2, mode=mean"):
        check(lambda x, mode: x.sum(), example, reference=lambda x, mode: getattr(x, mode)())


def test_a_value_that_the_caller_lists_must_work():
    def function(x, mode="sum"):
        return x.sum() if len(x) < 64 and mode == "sum" else 1 / 0

    def example(mode: Mode):
        return randn(3), mode

    with pytest.raises(AssertionError, match="(?s)^call: .* raises ZeroDivisionError.*N=64"):
        check(function, vector, sizes={"N": [4, 64]})
    with pytest.raises(AssertionError, match="(?s)^call: .*mode=mean"):
        check(function, example)


def test_each_option_is_compiled():
    @torch.library.custom_op(next(names), mutates_args=())
    def total(x: torch.Tensor, keeps: bool) -> torch.Tensor:
        return x.sum(0, keeps)

    def example(keeps: bool):
        return randn(3), keeps

    total.register_fake(lambda x, keeps: x.new_empty(()))
    with pytest.raises(AssertionError, match="(?s)^compile: .*keeps=True"):
        check(total, example)


def test_an_operator_refuses_choices_of_two_types():
    def function(x, k: Literal[1, "all"], out=None): ...

    with pytest.raises(ValueError, match="choices for k to be all int, bool or str"):
        MAP.op(next(names))(function)


@pytest.mark.parametrize(
    ("function", "reference", "message"),
    [
        (lambda x: x * x.log(), lambda x: x.xlogy(x), "some elements of x are 0: the result"),
        (lambda x: x.exp().sum(1).log(), lambda x: x.logsumexp(1), "elements of x are large"),
        (lambda x: x.square().sum(1).sqrt(), lambda x: x.norm(dim=1), "0: the gradient of x"),
    ],
)
def test_zeros_and_large_numbers(function, reference, message):
    example = torch.rand(3, 5) + 0.1
    with pytest.raises(AssertionError, match=f"^values: .*{message}"):
        check(function, example, reference=reference)
    assert "values" in check(reference, example, reference=reference).ran


def test_offsets_overflow_though_the_stride_fits_in_int32():
    def row_starts(x):
        kind = np.int32 if x.stride(0) < 2**31 else np.int64  # As Triton types it.
        offsets = np.arange(len(x), dtype=kind) * kind(x.stride(0))
        return x[:, 0] * torch.from_numpy(offsets >= 0)

    with pytest.raises(AssertionError, match=r"^overflow: .* past 2\*\*31"):
        check(row_starts, randn(3, 5))


def test_a_long_array_is_noted_unless_it_is_ruled_out():
    for index in None, "int32":
        signature = Signature(
            x=Spec(contiguous=True, index=index),
            out=Spec(like="x", contiguous=True, index=index, allocate=True),
        )
        report = check(signature(lambda x, out: out.copy_(x), tensors=True), randn(3, 5))
        assert ("index='int32'" in str(report)) == (index is None)


def with_slope(factor, dtype=None):
    operator = Signature(x=Spec(dtype), out=Spec(like="x", allocate=True)).op(
        next(names), tensors=True
    )(lambda x, out: torch.sin(x, out=out))
    operator.backward(lambda grad_out, x: grad_out * x.cos() * factor)
    return operator


@pytest.mark.parametrize("dtype", [None, "float32"])
@pytest.mark.parametrize(
    "reference",
    [lambda x: np.sin(x.numpy()), lambda x: x.detach().sin(), torch.no_grad()(lambda x: x.sin())],
)
def test_a_reference_that_autograd_cannot_differentiate(reference, dtype):
    assert (
        "gradient"
        in check(with_slope(1, dtype), randn(3, 5), reference=reference, skip="compile").ran
    )
    with pytest.raises(AssertionError, match="^gradient: .* finite differences"):
        check(with_slope(0, dtype), randn(3, 5), reference=reference)


@pytest.mark.parametrize("shape", [(3, 5), (64, 64)], ids=str)
def test_a_gradient_in_bfloat16_that_is_a_little_wrong(shape):
    for seed in range(4):
        example = randn(shape, generator=torch.Generator().manual_seed(seed)).bfloat16()
        options = {"reference": torch.sin, "skip": "compile", "seed": seed}
        assert "gradient" in check(with_slope(1), example, **options).ran
        for factor in 0.95, 1.05:
            with pytest.raises(AssertionError, match="^gradient: "):
                check(with_slope(factor), example, **options)


def sum_in_bfloat16(x):
    total = x.new_zeros(len(x))
    for column in x.unbind(1):
        total = total + column
    return total


@pytest.mark.parametrize(
    ("function", "reference", "example"),
    [
        (sum_in_bfloat16, lambda x: x.sum(1), torch.full((4, 1000), 0.7).bfloat16()),
        (
            lambda x: x.square().mean(1) - x.mean(1) ** 2,
            lambda x: x.var(1, correction=0),
            torch.arange(2000.0).view(40, 50).sin() + 1000,
        ),
    ],
)
def test_a_failure_that_may_be_rounding_gives_the_tolerance(function, reference, example):
    options = {"reference": reference, "skip": "gradient values layout overflow"}
    with pytest.raises(AssertionError, match="(?s)^reference: .* may be only rounding") as caught:
        check(function, example, **options)
    atol = float(re.search(r"atol=(\S+) would pass", str(caught.value))[1])
    assert "reference" in check(function, example, atol=atol, **options).ran
    with pytest.raises(AssertionError):
        check(function, example, atol=atol / 4, rtol=0, **options)


def test_a_gross_error_is_not_called_rounding():
    with pytest.raises(AssertionError, match="^reference: ") as caught:
        check(lambda x: 3 * x, randn(4, 6), reference=lambda x: 2 * x)
    assert "only rounding" not in str(caught.value)


def test_bfloat16_in_tritons_interpreter(monkeypatch, tmp_path):
    pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    program = """
        import torch, triton, triton.language as tl
        from torchbridge.testing import check
        @triton.jit
        def kernel(x, out):
            values = tl.load(x + tl.arange(0, 8))
            tl.store(out + tl.arange(0, 8), values * values)
        def square(x):
            kernel[(1,)](x.contiguous(), out := x.new_empty(8))
            return out
        try:
            print(*check(square, torch.randn(8).bfloat16(), reference=torch.square).ran)
        except AssertionError as error:
            print(error)
    """
    (tmp_path / "program.py").write_text(textwrap.dedent(program))
    shown = run_python(tmp_path / "program.py").stdout
    assert "Triton's interpreter does bfloat16 arithmetic" in shown or " reference " in shown


def test_a_failure_is_printed_before_a_smaller_size_can_crash():
    program = """
        import os, torch
        from torchbridge.testing import check
        check(lambda x: os._exit(9) if len(x) == 1 else torch.empty(1), lambda N: torch.ones(N))
    """
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(program)], capture_output=True, text=True
    )
    assert done.returncode == 9
    assert "unwritten: <lambda> does not write the result[0].\n  The sizes: N=3" in done.stderr


def test_the_stride_of_an_axis_of_length_one():
    signature = Signature(
        x=Spec("float32", ("T", "D"), contiguous=True), out=Spec("float32", (), allocate=True)
    )
    width = signature(lambda x, out: out.fill_(x.stride(0)), tensors=True)
    with pytest.raises(AssertionError, match="(?s)^layout: .* length 1.*use the shape") as caught:
        check(width, randn(1, 4))
    assert "contiguous=True" not in str(caught.value)


def test_progress_shows_only_on_a_terminal(monkeypatch):
    monkeypatch.setattr(time, "monotonic", itertools.count().__next__)
    for is_terminal in False, True:
        monkeypatch.setattr(sys, "stderr", stream := io.StringIO())
        stream.isatty = lambda: is_terminal  # noqa: B023
        check(torch.neg, vector, sizes={"N": [3, 100]})
        assert ("neg with N=100" in stream.getvalue()) == is_terminal
    assert stream.getvalue().endswith("\r\x1b[K")
