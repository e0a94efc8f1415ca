"""Kernels with one planted bug each, and their right twins. Each maker takes `bug`."""

import ctypes
from typing import NamedTuple

import numpy as np
import torch
from operators import names
from torch import randn

from torchbridge import Signature, Spec


class Planted(NamedTuple):
    check: str  # The one that must find it.
    message: str
    make: object  # Gives the function and the example.
    reference: object = None
    needs_reference: bool = False


PLANTED = {}
VECTOR = Spec("float32", "N", contiguous=True)
PACKED = Spec(like="x", contiguous=True, allocate=True)
MAP = Signature(x=VECTOR, out=PACKED)
REDUCE = Signature(x=VECTOR, out=Spec("float32", (), allocate=True))
ROWS = {"dtype": "float32", "shape": ("T", "D"), "strides": ("ld", 1)}
SUMS = Signature(x=Spec(**ROWS), out=Spec("float32", "T", contiguous=True, allocate=True))
COPIES = Signature(x=Spec("float32", ("T", "D"), contiguous=True), out=Spec(**ROWS, allocate=True))


def in_c(name, check, message, signature, example=None, **more):
    """The kernel gets the arrays, and then the dimensions in their order."""

    def make(bug, built):
        def launch(*values):
            typed = [ctypes.c_int64(one) if isinstance(one, int) else one for one in values]
            getattr(built.library, name)(int(bug), *typed)

        if signature in (MAP, REDUCE):
            return signature(lambda x, out, *, N: launch(x, out, N)), lambda N: (randn(N),)
        if signature in (SUMS, COPIES):
            function = signature(lambda x, out, *, T, D, ld: launch(x, out, T, D, ld))
            return function, lambda T, D: (randn(T, D),)
        return signature(example[0](launch)), example[1]

    PLANTED[f"C: {name}"] = Planted(check, message, make, **more)


in_c("one_past_the_end", "bounds", "writes 1 element past the end of out.*N=1", MAP)
in_c("whole_vectors", "bounds", "writes 7 elements past the end of out.*N=1", MAP)
in_c("no_tail", "unwritten", r"does not write out\[0\].*N=1", MAP)
in_c("one_block", "unwritten", r"does not write out\[1024\].*N=1025", MAP)
in_c("before_the_start", "bounds", r"reads outside the elements of x.*out\[0\]", MAP)
in_c("unmasked_maximum", "bounds", "reads outside the elements of x", REDUCE)
in_c("unmasked_minimum", "bounds", "reads outside the elements of x.*negative", REDUCE)
in_c("first_of_none", "bounds", "reads outside the elements of x.*N=0", REDUCE)
in_c("sum_from_nothing", "unwritten", "reads out before it has written it.*fill=0", REDUCE)
in_c("input_as_workspace", "inputs", r"writes x\[0\].*writes=True", MAP)
in_c("aligned_loads", "layout", "aligned to only 4 bytes.*align=", MAP)
in_c("packed_rows", "layout", r"x as a slice.*out\[1\].*T=2, D=1.*contiguous=True", SUMS)
in_c("offsets_in_int", "overflow", r"x with offsets past 2\*\*31.*index='int32'", SUMS)
in_c("offsets_in_unsigned", "overflow", r"x with offsets past 2\*\*32", SUMS)
in_c("skips_empty_rows", "unwritten", r"does not write out\[0\].*T=1, D=0", SUMS)
in_c(
    "drops_a_column",
    "reference",
    r"out\[0\].*T=1, D=33",
    SUMS,
    reference=lambda x: x.sum(1),
    needs_reference=True,
)
in_c("clears_the_gaps", "bounds", "in the gaps between the elements of out", COPIES)
in_c("packed_output", "layout", "out as a slice", COPIES)
in_c("output_offsets_in_int", "overflow", r"out with offsets past 2\*\*31", COPIES)
in_c(
    "scale_in_place",
    "bounds",
    "writes 1 element past the end of x",
    Signature(x=Spec("float32", "N", contiguous=True, writes=True)),
    (lambda launch: lambda x, *, N: launch(x, N), (randn(5),)),
    reference=lambda x: 2 * x,
)
in_c(
    "histogram",
    "bounds",
    "writes 1 element before the start of counts, at offset -1",
    Signature(
        index=Spec("int64", "N", contiguous=True),
        bins=int,
        counts=Spec("int32", "bins", contiguous=True, allocate=True),
    ),
    (
        lambda launch: lambda index, bins, counts, *, N: launch(index, counts, N, bins),
        (torch.tensor([2, -1, 0, 2]), 3),
    ),
)


def in_cpp(name, check, message, example):
    def make(bug, built):
        return getattr(built.operators, name), example(bug)

    PLANTED[f"C++: {name}"] = Planted(check, message, make)


def vector_with(bug):
    return lambda N: (randn(N), bug)


in_cpp("small_scratch", "bounds", "writes 1 element past the end of partial", vector_with)
in_cpp("dirty_scratch", "unwritten", "reads partial before it has written it", vector_with)
in_cpp("count_too_high", "unwritten", "does not write out", vector_with)
in_cpp(
    "one_itemsize",
    "bounds",
    "past the end of out.*float16",
    lambda bug: lambda N, dtype: (randn(N, dtype=dtype), bug),
)
in_cpp(
    "packed_bias",
    "layout",
    "bias as every second element",
    lambda bug: (randn(3, 4), randn(4), bug),
)
in_cpp(
    "first_items_length",
    "bounds",
    r"past the end of xs\[1\]",
    lambda bug: ([randn(5), randn(3)], bug),
)


def backward(name, check, message, formula, dtype=torch.float64, **more):
    """For x * weight, with a weight for each column. `formula` has the bug."""

    def make(bug, built):
        @Signature(
            x=Spec(dtype, ("T", "D")),
            weight=Spec(like="x", shape="D"),
            out=Spec(like="x", allocate=True),
        ).op(next(names), tensors=True)
        def scale(x, weight, out=None):
            torch.mul(x, weight, out=out)

        scale.backward(formula if bug else right)
        return scale, (randn(3, 4, dtype=dtype), randn(4, dtype=dtype))

    PLANTED[f"backward: {name}"] = Planted(check, message, make, **more)


def right(grad_out, x, weight):
    return grad_out * weight, (grad_out * x).sum(0)


def as_if_packed(tensor):
    return tensor.as_strided(tensor.shape, torch.empty(tensor.shape).stride())


def wrong_factor(grad_out, x, weight):
    return grad_out * weight, (grad_out * x).mean(0)


def one_wrong_element(grad_out, x, weight):
    return (grad_out * weight).index_put((torch.tensor(2), torch.tensor(1)), x.new_zeros(())), (
        grad_out * x
    ).sum(0)


def writes_its_gradient(grad_out, x, weight):
    of_weight = (grad_out * x).sum(0)
    return grad_out.mul_(weight), of_weight


def writes_what_was_saved(grad_out, x, weight):
    return grad_out * weight, x.data.mul_(grad_out).sum(0)


def mixes_up_needs(grad_out, x, weight, needs_x):
    return right(grad_out, x, weight) if needs_x else (None, None)


def only_for_positive_strides(grad_out, x, weight):
    rows = [max(grad_out.stride(0), 1), grad_out.stride(1)]
    return right(grad_out.as_strided(grad_out.shape, rows), x, weight)


def branches_on_values(grad_out, x, weight):
    return right(grad_out, x, weight) if grad_out.any() else (None, None)


backward("factor", "gradient", r"for weight\[0\] it gives .* finite differences give", wrong_factor)
backward(
    "factor in float32",
    "gradient",
    r"the gradient of weight\[0\] is",
    wrong_factor,
    torch.float32,
    reference=torch.mul,
    needs_reference=True,
)
backward("one element", "gradient", r"for x\[2, 1\] it gives 0", one_wrong_element)
backward(
    "missing",
    "gradient",
    "no gradient for weight",
    lambda grad_out, weight: (grad_out * weight, None),
    torch.float32,
)
backward(
    "packed gradient",
    "gradient",
    "the incoming gradient of out as a slice",
    lambda grad_out, x, weight: right(as_if_packed(grad_out), x, weight),
    torch.float32,
)
backward(
    "packed input",
    "gradient",
    "with x as a slice",
    lambda grad_out, x, weight: right(grad_out, as_if_packed(x), weight),
    torch.float32,
)
backward(
    "expanded gradient",
    "gradient",
    "expanded from one number",
    only_for_positive_strides,
    torch.float32,
)
backward("frozen", "gradient", "where x is frozen", mixes_up_needs, torch.float32)
backward(
    "writes its gradient", "inputs", r"gradient of out\[0, 0\] in its backward", writes_its_gradient
)
backward(
    "writes what was saved", "inputs", r"writes x\[0, 0\] in its backward", writes_what_was_saved
)
backward("branch", "compile", "no branch on a tensor's values", branches_on_values)


def backward_kernel(name, check, message, kernel, passes_out=False):
    """For 2 * x, whose backward function calls an operator. `kernel` has the bug."""

    def doubled(x, out=None):
        np.multiply(x.numpy(), 2, out=out.numpy())

    def make(bug, built):
        vector = Spec("float32", "N")
        out = Spec(like="x", allocate=True)
        forward = Signature(x=vector, out=out).op(next(names))(doubled)
        second = Signature(x=vector, out=out).op(next(names))(kernel if bug else doubled)
        forward.backward(
            lambda grad_out: second(grad_out, torch.empty_like(grad_out) if passes_out else None)
        )
        return forward, (randn(5),)

    PLANTED[f"backward kernel: {name}"] = Planted(check, message, make)


def overruns(x, out=None, *, N):
    np.lib.stride_tricks.as_strided(out.numpy(), (N + 100,))[:] = np.resize(2 * x.numpy(), N + 100)


def accumulates(x, out=None):
    out.numpy()[:] += 2 * x.numpy()


def ignores_the_stride(x, out=None, *, N):
    out.numpy()[:] = 2 * np.lib.stride_tricks.as_strided(x.numpy(), (N,), (4,))


OWN = r"the tensor from empty_strided\(\) in small::op\d+ at planted.py"
backward_kernel("overrun", "bounds", f"writes 100 elements past the end of {OWN}", overruns)
backward_kernel("passed output", "bounds", r"past the end of .* empty_like\(\)", overruns, True)
backward_kernel("no fill", "unwritten", f"reads {OWN}.* before it has written it", accumulates)
backward_kernel(
    "stride", "gradient", "incoming gradient of out as every second", ignores_the_stride
)


def noise(bug, built):
    @MAP.op(next(names), tags="nondeterministic_seeded")
    def dropout(x, out=None, *, N):
        kept = np.random.default_rng().random(N) < 0.5
        out.numpy()[: N - bug] = (x.numpy() * kept)[: N - bug]

    return dropout, (randn(9),)


def state(bug, built):
    total = np.zeros((), np.float32)

    @REDUCE
    def summed(x, out):
        total[...] = x.numpy().sum() + total * bug
        out.numpy()[...] = total

    return summed, (randn(9),)


PLANTED["Python: random"] = Planted("unwritten", r"does not write out\[8\]", noise)
PLANTED["Python: state"] = Planted("unwritten", "two results for the same call", state)
