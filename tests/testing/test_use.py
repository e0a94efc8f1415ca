"""What check() takes, what it refuses, and what it leaves as it was."""

import random

import numpy as np
import pytest
import torch
from operators import doubling, names, one_to_one, square, triple_
from support import run_quietly
from torch import ones, randn

from torchbridge import Signature, Spec
from torchbridge.testing import check
from torchbridge.testing.report import CHECKS

double = one_to_one(doubling)
VECTOR = Spec("float32", "N", contiguous=True)


@Signature(
    "N % 24 == 0", x=VECTOR, index=Spec("int64", "K"), out=Spec(like="x", shape="K", allocate=True)
)
def gather(x, index, scale, out=None):
    out.numpy()[:] = x.numpy()[index.numpy()] * scale


def for_gather(N, K):
    return randn(N), torch.randint(N, (K,)), 2.0


WRONG_USES = [
    (lambda: check(ones(2), torch.relu), "needs a function or a module"),
    (lambda: check(torch.nn.ReLU, ones(2)), "ReLU is a class"),
    (lambda: check(torch.relu, lambda N, device: ones(N)), "takes device, which is no size"),
    (lambda: check(torch.relu), "needs an example.*it has no Signature"),
    (lambda: check(torch.mm, (ones(2), ones(2))), "mm raises RuntimeError.*An example is a tuple"),
    (lambda: check(torch.mm, lambda N: (ones(N), ones(N))), "for N=3, .*mm raises RuntimeError"),
    (lambda: check(torch.relu, ones(2, device="meta")), "argument 0 has no values"),
    (lambda: check(torch.nn.LazyLinear(2), ones(2)), "self.weight has no values"),
    (lambda: check(torch.relu, lambda *sizes: ones(sizes)), "give each size a plain parameter"),
    (lambda: check(torch.relu, ones(2), writes=[1]), "writes has 1, but the example passes"),
    (lambda: check(doubling, (ones(2), ones(2)), writes="y"), "has 'y', but .* passes x, out"),
    (lambda: check(torch.relu, ones(2), writes=[ones(2)]), "by name or position"),
    (lambda: check(double, ones(2), writes=[0]), "declare writes=True there"),
    (lambda: check(torch.relu, ones(2), sizes={"N": [1]}), "no example is a function with that"),
    (lambda: check(gather, for_gather, sizes={"D": [1]}), "has 'D'.*it may have N, K"),
    (lambda: check(gather, for_gather, sizes={"N": [25]}), "N=25, which the declaration does not"),
    (lambda: check(gather, for_gather, sizes={"N": []}), "no value for N"),
    (lambda: check(gather, for_gather, sizes=[24]), "sizes must be a dict"),
    (lambda: check(lambda: None, ()), "no check could run.*it has no array"),
    (lambda: check(double, (ones(2).double(),)), "does not fit the declaration.*dtype float32"),
    (lambda: check(double, (ones(2), None, 3)), "does not fit.*too many"),
    (lambda: check(double, {"y": ones(2)}), "does not fit.*'y'"),
    (lambda: check(double, ()), "lacks the argument x"),
    (lambda: check(double, ("text",)), "is not an array"),
    (lambda: check(double, (ones(2, device="meta"),)), "does not fit.*meta"),
    (lambda: check(gather), "needs an example.*index holds integers"),
    (lambda: check(one_to_one(lambda x, eps, out: None)), "cannot guess a value for eps"),
    (lambda: check(gather, lambda M: ()), "takes M, which .* does not declare.*N, K, dtype"),
    (lambda: check(gather, lambda N: 1 / 0), "for N=24, the function .* raises ZeroDivisionError"),
    (lambda: check(gather, lambda N, K: (randn(N), randn(K), 1)), "for N=24, K=5, .*dtype int64"),
    (lambda: check(double, (ones(2),), skip=["bound"]), "'bound', which is not one of"),
    (lambda: check(double, (ones(2),), skip=CHECKS), "no check could run"),
    (lambda: check(double, (ones(2),), rtol=-1), "rtol must be"),
    (lambda: check(double, (ones(2),), seed="one"), "seed"),
    (lambda: check(double, (ones(2),), reference=ones(2)), "reference must be a function"),
    (lambda: check(double, (ones(2),), reference=lambda: 1), "must take the example's arguments"),
    (lambda: check(double, (ones(2),), reference=lambda x: None), "returned 0 results.* out"),
    (lambda: check(double, (ones(2),), reference=lambda x: (x, x)), "returned 2 results"),
    (lambda: check(double, (ones(2),), reference=lambda x: (None,)), "nothing to compare"),
    (lambda: check(double, (ones(2),), reference=lambda x: "text"), "must return arrays"),
    (lambda: check(double, (ones(2),), reference=lambda x: 1 / 0), "raises ZeroDivisionError"),
    (lambda: check(gather, for_gather, reference=lambda *_: 1 / 0), "raises ZeroDivisionError"),
]


@pytest.mark.parametrize(("use", "message"), WRONG_USES, ids=[one for _, one in WRONG_USES])
def test_a_wrong_use_is_a_value_error(use, message):
    with pytest.raises(ValueError, match=message):
        use()


def test_an_example_whose_arrays_overlap_breaks_restrict():
    signature = Signature(x=Spec(), out=Spec(like="x", allocate=True, fill=0))
    with pytest.raises(ValueError, match="does not overlap"):
        check(signature(doubling), (x := ones(2), x))


def test_the_report_says_what_could_not_run():
    assert str(check(double, (ones(2),), skip="inputs")).splitlines() == [
        "doubling passed on 1 example: layout, bounds, unwritten, overflow",
        "  inputs did not run: it was skipped",
        "  reference did not run: none was given",
        "  values did not run: no reference was given",
        "  gradient did not run: it is not an operator",
        "  compile did not run: it is not an operator",
        "  stream did not run: the example is not on a CUDA device",
        "  overflow did not try a contiguous array of over 2**31 elements; a Signature refuses one"
        " with index='int32'",
    ]
    assert (
        "values were not checked" in check(square, (ones(2),), skip="compile").not_run["gradient"]
    )


def test_a_failure_has_all_that_an_author_needs():
    @Signature(x=Spec("float32", ("T", "D")), out=Spec(like="x", contiguous=True, allocate=True))(
        tensors=True
    )
    def packed(x, out, *, T, D):
        out.copy_(x.as_strided((T, D), (D, 1)))

    with pytest.raises(AssertionError) as caught:
        check(packed, lambda T, D: (torch.arange(1.0 * T * D).view(T, D),))
    assert str(caught.value).replace(packed.__qualname__, "packed").splitlines() == [
        "layout: packed is wrong with x as every second element: out[0, 1] is 30256, not 1.",
        "  The smallest sizes found that show it: T=1, D=2",
        "  x is float32 of shape (1, 2) with strides (4, 2)",
        "  Have the kernel use the strides of x, or declare what it assumes: contiguous=True or"
        " strides=.",
    ]


def test_a_kernel_that_raises_at_an_admitted_size_fails():
    mean = Signature(x=VECTOR, out=Spec("float32", (), allocate=True))(
        lambda x, out, *, N: out.numpy().fill(1 / N)
    )
    with pytest.raises(AssertionError, match="(?s)raises ZeroDivisionError.*N=0.*add a condition"):
        check(mean)


def test_the_sizes_fit_and_reach_the_edges():
    seen = []
    check(gather, lambda N, K: seen.append((N, K)) or for_gather(N, K))
    assert {N % 24 for N, _ in seen} == {0} and {0, 24, 48, 1008, 1032} & {N for N, _ in seen} >= {
        0,
        24,
        48,
        1032,
    }
    assert {0, 1, 2, 3, 31, 32, 33, 255, 256, 257, 1025} <= {K for _, K in seen}


def test_each_dtype_flag_and_rank_is_tried():
    signature = Signature(
        "H % G == 0",
        x=Spec(("half", "bfloat16"), ("*B", "H")),
        G=int,
        flag=bool,
        out=Spec(like="x", allocate=True),
    )
    seen = []

    def example(B, H, G, flag, dtype):
        seen.append((len(B), H % max(G, 1), flag, dtype))
        return ones(*B, H, dtype=dtype), G, flag

    check(signature(lambda x, G, flag, out: out.copy_(x), tensors=True), example)
    assert list(map(set, zip(*seen, strict=True))) == [
        {0, 1, 2, 3},
        {0},
        {False, True},
        {torch.half, torch.bfloat16},
    ]


def test_sizes_that_the_example_cannot_make_are_noted():
    assert "such as N=0, K=5: the function that makes the example raises" in str(
        check(gather, for_gather)
    )


class Layer:
    @one_to_one
    def double(self, x, *more, out=None, **options):
        doubling(x, out)


@pytest.mark.parametrize(
    ("function", "example"),
    [
        (double, ones(3)),
        (double, [ones(3)]),
        (double, {"x": ones(3), "out": ones(6)[::2]}),
        (double, lambda: (ones(3),)),
        (double, (np.ones(3, "f4")[::-1],)),
        (double, (torch.nn.Parameter(ones(3)),)),
        (double, (ones(1).expand(3, 2),)),
        (double, (torch._neg_view(ones(3)),)),
        (Layer().double, (ones(3),)),
        (Layer().double, {"x": ones(3), "verbose": True}),
        (torch.ops.small.double, (ones(3),)),
        (torch.ops.small.double.default, (ones(3),)),
    ],
)
def test_an_example_as_people_write_it(function, example):
    assert "reference" in check(function, example, reference=lambda x: 2 * x, skip="compile").ran


def test_a_function_with_results_of_its_own():
    def total(x):
        return {"sum": float(x.numpy().sum()), "first": x.to_torch().as_strided((2,), (1,)) * 1}

    function = Signature(x=Spec("float32", "N"))(total)
    with pytest.raises(AssertionError, match=r"^layout: .* the result\['first'\]\[1\]"):
        check(function, (randn(4),))
    reference = lambda x: {"sum": x.sum(), "first": x[:2]}  # noqa: E731
    assert (
        "reference"
        in check(function, (randn(4),), reference=reference, skip="layout bounds overflow").ran
    )


@pytest.mark.parametrize(
    "reference", [lambda x: 3 * x, lambda x: x.mul_(3), lambda x: x.mul_(3) is None or None]
)
def test_a_reference_may_write_in_place_or_return_the_new_value(reference):
    assert "reference" in check(triple_, (randn(3),), reference=reference, skip="compile").ran


def test_only_the_inputs_that_require_grad_need_a_gradient():
    signature = Signature(x=Spec(), mask=Spec(like="x"), out=Spec(like="x", allocate=True))
    masked = signature.op(next(names), tensors=True)(
        lambda x, mask, out: torch.mul(x, mask, out=out)
    )
    masked.backward(lambda grad_out, mask: (grad_out * mask, None))
    assert "gradient" in check(masked, (randn(3, requires_grad=True), randn(3))).ran
    with pytest.raises(AssertionError, match="no gradient for mask"):
        check(masked, (randn(3), randn(3)))


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_the_callers_tensors_and_random_state_are_untouched(mode):
    def state():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    x, out, before = ones(3, requires_grad=True), ones(3), state()
    with mode():
        check(triple_, (x,), lambda: (randn(2) + np.random.rand() + random.random(),))
        assert "gradient" in check(square, (x, out), reference=lambda x, out: x * x).ran
    assert state() == before
    assert (x.tolist(), x._version, x.grad, out.tolist(), out._version) == (
        [1] * 3,
        0,
        None,
        [1] * 3,
        0,
    )


def test_the_seed_decides_the_values():
    seen = []
    for seed in 1, 2, 1:
        check(double, lambda: seen.append(randn(1)) or (seen[-1],), seed=seed)
    assert seen[0] == seen[-1] != seen[len(seen) // 2]


def test_it_needs_neither_pytest_nor_hypothesis_and_is_loaded_only_on_request():
    program = """
        import sys, torch, torchbridge
        print("torchbridge.testing" in sys.modules)
        sys.modules["pytest"] = sys.modules["hypothesis"] = None
        from torchbridge.testing import check
        function = torchbridge.Signature(x=torchbridge.Spec())(lambda x: None)
        print(*check(function, torch.ones(2)).ran)
    """
    assert run_quietly(program) == "False\nbounds inputs\n"


def test_one_tensor_for_an_input_and_an_output():
    def reverse(x, out, *, N):
        for i in range(N):
            out.numpy()[i] = x.numpy()[N - 1 - i]

    signature, x = Signature(x=VECTOR, out=Spec(like="x", allocate=True)), randn(4)
    assert "layout" in check(signature(doubling), (x, x)).ran
    with pytest.raises(AssertionError, match="(?s)^layout: .* out is x itself.*restrict=True"):
        check(signature(reverse), (x, x))


def test_a_mask_hides_no_wrong_value():
    mask = torch.tensor([0, -1e9]).repeat(16)
    with pytest.raises(AssertionError, match="^reference: "):
        check(double, (mask,), reference=lambda x: 2 * x + 0.5)


def test_a_result_that_is_too_small_to_compare_is_noted():
    report = check(double, (randn(64) * 1e-7,), reference=lambda x: 2 * x)
    assert "out is so small that zeros would pass; give a lower atol" in report.notes
    assert "reference" in check(double, (ones(0),), reference=lambda x: x).not_run


def test_a_tolerance_holds_for_integers_too():
    rounded = Signature(x=VECTOR, q=Spec("int8", "N", allocate=True))(
        lambda x, q: q.copy_(x), tensors=True
    )
    assert check(rounded, (randn(9) * 9,), reference=torch.round, atol=1)
    with pytest.raises(AssertionError, match="^reference: "):
        check(rounded, (ones(1) * 0.9,), reference=torch.round)


def test_arguments_that_are_not_declared_are_untouched_too():
    @one_to_one(tensors=True)
    def noisy(x, generator, count, out=None):
        count += 1
        torch.add(x, randn(x.shape, generator=generator), out=out)

    generator, count = torch.Generator(), np.zeros(())
    before = generator.get_state()
    check(noisy, (ones(2), generator, count))
    assert generator.get_state().equal(before) and count == 0


def test_generated_examples_leave_out_inputs_and_vary_a_lists_items():
    seen = set()
    signature = Signature(xs=[Spec("float32", "n")], bias=Spec("float32", (), optional=True))
    check(signature(lambda xs, bias, *, n: seen.add((n[0] == n[1], bias is None))), skip="layout")
    assert {(False, False), (False, True)} <= seen


def test_a_declared_dtype_gets_its_own_choices():
    seen = set()
    signature = Signature(
        x=VECTOR,
        dtype=torch.dtype,
        out=Spec(("half", "bfloat16"), "N", like="dtype", allocate=True),
    )
    convert = signature(lambda x, dtype, out: seen.add(dtype) or out.copy_(x), tensors=True)
    check(convert, lambda dtype: (ones(2), dtype))
    assert seen == {torch.half, torch.bfloat16}


def test_a_function_that_takes_a_view_for_a_tensor_is_told_of_tensors():
    launcher = Signature(x=Spec(writes=True))(lambda x: x.numel())
    with pytest.raises(AssertionError, match="(?s)^call: .*numel.*pass tensors=True"):
        check(launcher, (ones(2),))
