"""Right kernels pass, whatever the seed."""

import importlib

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from entry_points import ENTRIES
from operators import names, one_to_one, square, triple_
from support import ROOT, STRICT, run_python
from toolchain import build_extension
from torch import randn

from torchbridge import Signature, Spec
from torchbridge.testing import check


@pytest.mark.parametrize("name", ENTRIES)
def test_an_entry_point(name):
    operator, reference, calls = ENTRIES[name]
    for seed in range(2):
        torch.manual_seed(seed)
        skip = ["compile"] * seed
        report = check(operator, *calls(5 + seed), reference=reference, seed=seed, skip=skip)
        assert {"bounds", "inputs", "compile"} <= {*report.ran, *skip}


def heads(T, H, G, D, B, dtype):
    offsets = torch.linspace(0, T, B + 1).int()
    return *(randn(T, n, D, dtype=dtype) for n in (H, G, G)), offsets, torch.rand(B)


def rotated(q, k, angles):
    return [importlib.import_module("rotary").rotated(one, angles) for one in (q, k)]


EXAMPLES = {
    "rmsnorm.rmsnorm": (
        lambda T, D: (randn(T, D), randn(D), 1e-6),
        lambda x, weight, eps: F.rms_norm(x, weight.shape, weight, eps),
    ),
    "gated_activation.swiglu": (
        lambda B, N: (randn(*B, N),),
        lambda x, N: F.silu(x[..., : N // 2]) * x[..., N // 2 :],
    ),
    "rotary.rotary_": (
        lambda T, H, G, D: (randn(T, H, D), randn(T, G, D), randn(T, D // 2)),
        rotated,
    ),
    "attention.attention": (heads(5, 4, 2, 8, 2, torch.float32), None),
    "llama.gate": (lambda N: (randn(N), randn(N)), lambda gates, values: F.silu(gates) * values),
    "llama.turn": (
        (randn(2, 3, 4, 6), randn(1, 3, 3).repeat(1, 1, 2), randn(1, 3, 3).repeat(1, 1, 2), 1.0),
        lambda x, cos, sin, _: (
            x * cos[:, :, None] + torch.cat([-x[..., 3:], x[..., :3]], -1) * sin[:, :, None]
        ),
    ),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example(name):
    module, _, function = name.partition(".")
    if module == "llama":
        pytest.importorskip("transformers")
    example, reference = EXAMPLES[name]
    report = check(getattr(importlib.import_module(module), function), example, reference=reference)
    assert {"layout", "bounds"} <= set(report.ran)
    assert ("gradient" in report.ran) == (module in ("rmsnorm", "rotary", "llama"))


def test_the_example_in_cpp(tmp_path):
    nms = build_extension(ROOT / "examples/nms.cpp", tmp_path, *STRICT).nms
    report = check(nms, lambda N: (torch.rand(N, 4) + torch.tensor([0, 0, 1, 1]), randn(N)))
    assert {"layout", "unwritten", "overflow", "compile"} <= set(report.ran)


def test_the_examples_in_triton(monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    program = """if True:
        import torch, torch.nn.functional as F
        from torchbridge.testing import check
        from triton_training import cross_entropy, norm
        x, weight, targets = torch.randn(3, 11), torch.randn(11), torch.tensor([1, -100, 10])
        reference = lambda x, weight, eps: (F.rms_norm(x, (11,), weight, eps), None)
        print(*check(norm, (x, weight, 1e-6), reference=reference).ran)
        reference = lambda logits, targets: F.cross_entropy(logits, targets, reduction="none")
        print(*check(cross_entropy, (x, targets), reference=reference).ran)
    """
    ran = "layout bounds unwritten inputs overflow reference values gradient compile\n"
    assert run_python("-c", program).stdout == 2 * ran


@Signature(
    x=Spec(shape=("T", "D")),
    w=Spec(like="x", shape="D"),
    out=Spec(like="x", shape="T", allocate=True),
)(tensors=True)
def one_by_one(x, w, out):
    """In memory order, as a loop in C would add them."""
    terms = x.float().numpy() * w.float().numpy()
    out.copy_(torch.from_numpy(np.cumsum(terms[:, :: 1 if x.is_contiguous() else -1], 1)[:, -1]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("shape", [(1, 20_000), (3, 1000), (200, 300)], ids=str)
def test_a_sum_in_another_order(shape, dtype):
    for seed in range(8):
        torch.manual_seed(seed)
        example = randn(shape, dtype=dtype), randn(shape[1], dtype=dtype)
        assert "reference" in check(one_by_one, example, reference=lambda x, w: (x * w).sum(1)).ran


@pytest.mark.parametrize(
    ("dtype", "error"), [(torch.float32, 1e-4), (torch.half, 1e-2), (torch.bfloat16, 0.1)], ids=str
)
def test_but_a_small_error_is_still_seen(dtype, error):
    example = randn(200, 64, dtype=dtype), randn(64, dtype=dtype)

    def reference(x, w):
        return x.double() @ w.double() * (1 + error)

    with pytest.raises(AssertionError, match="^reference: "):
        check(one_by_one, example, reference=reference)
    assert check(one_by_one, example, reference=reference, rtol=2 * error, atol=error)


@pytest.mark.parametrize(
    "function", [torch.relu, torch.abs, torch.floor, lambda x: x.amax(1, True) * x]
)
def test_a_gradient_at_a_kink(function):
    operator = Signature(x=Spec("float64"), out=Spec(like="x", allocate=True)).op(
        next(names), tensors=True
    )(lambda x, out: out.copy_(function(x)))
    operator.backward(lambda grad_out, x: torch.func.vjp(function, x)[1](grad_out))
    report = check(operator, (torch.tensor([[0.0, 1, 1], [-2, 0, 0.5]]).double(),), skip="compile")
    assert "gradient" in report.ran
    assert [one[:20] for one in report.notes] == ["overflow did not try"]


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint16", "float8_e4m3fn", "complex128", "float4_e2m1fn_x2"]
)
def test_any_dtype(dtype):
    copied = Signature(x=Spec(dtype), out=Spec(like="x", allocate=True))(
        lambda x, out: np.copyto(out.numpy(), x.numpy())
    )
    size = getattr(torch, dtype).itemsize
    x = torch.randint(2, (3, 4 * size), dtype=torch.uint8).view(getattr(torch, dtype))
    assert {"layout", "unwritten", "overflow", "reference"} <= set(
        check(copied, (x,), reference=lambda x: x).ran
    )


def test_values_that_are_not_finite():
    x = torch.tensor([0, -np.inf, np.inf, np.nan, 1e30])
    assert "gradient" in check(square, (x,), reference=torch.square).ran


def test_layouts_that_only_pass_together():
    @Signature(
        "ld % 8 == 0",
        a=Spec("float32", ("T", "D"), strides=("ld", 1)),
        b=Spec(like="a", strides=("ld", 1)),
        out=Spec(like="a", contiguous="like", allocate=True),
    )
    def add(a, b, out, *, ld):
        seen.add(ld)
        np.add(a.numpy(), b.numpy(), out=out.numpy())

    seen = set()
    check(add, (randn(3, 8)[:, :5], randn(3, 8)[:, :5]))
    assert {8, 16} < seen and max(seen) > 2**30


def test_a_kernel_that_draws_from_torchs_generator_needs_no_tag():
    noise = Signature(out=Spec("float32", 5, contiguous=True, allocate=True))(
        lambda out: out.normal_(), tensors=True
    )
    assert "unwritten" in check(noise, ()).ran


def test_with_no_example_it_makes_its_own():
    for function in square, triple_, one_to_one(lambda x, out: np.copyto(out.numpy(), x.numpy())):
        assert check(function).examples > 20
    report = check(importlib.import_module("rotary").rotary_, reference=rotated)
    assert "reference" in report.ran


def test_a_huge_stride_that_an_output_shares_takes_no_memory():
    rows = {"shape": ("T", "D"), "strides": ("ld", 1)}
    signature = Signature(x=Spec("float32", **rows), out=Spec(like="x", allocate=True, **rows))
    assert (
        "overflow" in check(signature(lambda x, out: out.copy_(x), tensors=True), randn(3, 5)).ran
    )


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16], ids=str)
def test_the_gradient_of_a_peaked_softmax(dtype):
    softmax = Signature(x=Spec(), out=Spec(like="x", allocate=True)).op(next(names), tensors=True)(
        lambda x, out: out.copy_(x.softmax(-1))
    )
    softmax.backward(lambda grad_out, out: out * (grad_out - (grad_out * out).sum(-1, True)))
    examples = [(randn(shape, dtype=dtype) * 10,) for shape in [(1, 3), (3, 5), (64, 257)] * 3]
    assert (
        "gradient"
        in check(softmax, *examples, reference=lambda x: x.float().softmax(-1), skip="compile").ran
    )


def rows(T, D, dtype):
    return (randn(T, D).to(dtype),)


def with_weight(T, D, dtype):
    return randn(T, D).to(dtype), randn(D).to(dtype)


OF_TORCH = {
    "softmax": (lambda x: x.softmax(-1), rows),
    "a sum of rows": (lambda x: x.sum(0), rows),
    "layer_norm": (lambda x, weight: F.layer_norm(x, weight.shape, weight), with_weight),
    "mv": (torch.mv, with_weight),
    "cross_entropy": (
        F.cross_entropy,
        lambda T, D, dtype: (*rows(T, D, dtype), torch.randint(D, (T,))),
    ),
}


@pytest.mark.parametrize("name", OF_TORCH)
def test_a_sweep_of_torchs_own_against_float64(name):
    function, example = OF_TORCH[name]

    def reference(*args):
        return function(*(one.double() if one.is_floating_point() else one for one in args))

    # In float16, torch's mv cuts a stride to 32 bits.
    report = check(
        function, example, reference=reference, skip=["overflow"] if name == "mv" else []
    )
    assert {"layout", "reference", "values", "gradient"} <= set(report.ran)
    assert (max(report.sizes["T"]), max(report.sizes["D"])) == (4097, 65537)
