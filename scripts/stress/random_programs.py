"""Mixes operators with torch's own in random programs, and compares them with plain torch.

Each program runs in eager code, by torch.ops and compiled. Its results, its inputs and their
gradients must be those of the same program with torch's own operators, in eager code.
"""

import argparse
import itertools
import random
import sys
from collections import Counter
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
import torch._inductor.config
from torch import Tensor

from torchbridge import Signature, Spec

SHAPE = 4, 6
# The parts of one tuple have the same shape, and do not overlap.
PARTS = [
    ("",),
    (".t()",),
    ("[:, :3]", "[:, 3:]"),
    ("[:2]", "[2:]"),
    ("[:, ::2]", "[:, 1::2]"),
    ("[0]", "[1]", "[3]"),
    ("[1, 1:]", "[2, :-1]"),
]
# In these, {a} and {b} are whole tensors, {x} and {y} are parts that may have one base, and {new}
# is a new name.
STEPS = [
    "{new} = {a} * 2",
    "{new} = {a} * {b}",
    "{new} = {a}.sin() + {b}",
    "{new} = {a}.clone()",
    "{new} = torch.zeros_like({a})",
    "{new} = ops.sine({a})",
    "{new} = ops.tanh({a})",
    "{x}.mul_(0.5)",
    "{x}.add_({y})",
    "{x}.zero_()",
    "ops.double_({x})",
    "ops.tanh_({x})",
    "ops.add_({x}, {y})",
    "ops.add_square_({x}, {y})",
    "ops.mix_({x}, {y})",
    "ops.each_tanh_([{x}, {y}])",
    "results.append(ops.add_and_triple({x}, {y}))",
    "results.append(ops.add_and_square({x}, {y}))",
    "results.append(ops.sine({x}))",
    "results.append({x}.cos())",
]


def define_operators() -> SimpleNamespace:
    def operator(name: str, body: Any, backward: Any, **specs: Any) -> tuple[str, Any]:
        function = Signature(**specs).op(f"programs::{name}", tensors=True)(body)
        function.backward(backward)
        return name, function

    def mix(x: Tensor, y: Tensor) -> None:
        x.add_(y)
        y.mul_(3)

    def each_tanh(xs: list[Tensor]) -> None:
        for x in xs:
            x.tanh_()

    def nothing(_: object) -> None:
        """An operator's function must not return what it writes."""

    written, out = Spec(writes=True), Spec(like="x", allocate=True)
    unary, binary = {"x": Spec(), "out": out}, {"x": written, "y": Spec(like="x")}
    operators = [
        operator(
            "sine",
            lambda x, out: torch.sin(x, out=out),
            lambda grad_out, x: grad_out * x.cos(),
            **unary,
        ),
        operator(
            "tanh",
            lambda x, out: torch.tanh(x, out=out),
            lambda grad_out, out: grad_out * (1 - out * out),
            **unary,
        ),
        operator("double_", lambda x: nothing(x.mul_(2)), lambda grad_x: 2 * grad_x, x=written),
        operator(
            "tanh_", lambda x: nothing(x.tanh_()), lambda grad_x, x: grad_x * (1 - x * x), x=written
        ),
        operator("add_", lambda x, y: nothing(x.add_(y)), lambda grad_x: (grad_x,) * 2, **binary),
        operator(
            "add_square_",
            lambda x, y: nothing(x.add_(y * y)),
            lambda grad_x, y: (grad_x, 2 * y * grad_x),
            **binary,
        ),
        operator(
            "mix_",
            mix,
            lambda grad_x, grad_y: (grad_x, grad_x + 3 * grad_y),
            x=written,
            y=Spec(like="x", writes=True),
        ),
        operator(
            "each_tanh_",
            each_tanh,
            lambda grad_xs, xs: [g * (1 - x * x) for g, x in zip(grad_xs, xs, strict=True)],
            xs=[written],
        ),
        operator(
            "add_and_triple",
            lambda x, y, out: torch.mul(x.add_(y), 3, out=out),
            lambda grad_x, grad_out: (grad_x + 3 * grad_out,) * 2,
            **binary,
            out=out,
        ),
        operator(
            "add_and_square",
            lambda x, y, out: torch.square(x.add_(y), out=out),
            lambda grad_x, grad_out, x: (grad_x + 2 * x * grad_out,) * 2,
            **binary,
            out=out,
        ),
    ]
    return SimpleNamespace(**dict(operators))


# These save only copies, so that no later write can spoil their gradients.
PLAIN = SimpleNamespace(
    sine=lambda x: x.clone().sin(),
    tanh=lambda x: x.tanh().clone(),
    double_=lambda x: x.mul_(2),
    tanh_=lambda x: x.copy_(x.tanh()),
    add_=lambda x, y: x.add_(y),
    add_square_=lambda x, y: x.add_(y.clone().square()),
    mix_=lambda x, y: (x.add_(y), y.mul_(3)),
    each_tanh_=lambda xs: [x.copy_(x.tanh()) for x in xs],
    add_and_triple=lambda x, y: 3 * x.add_(y),
    add_and_square=lambda x, y: x.add_(y).clone().square(),
)


class Input(NamedTuple):
    is_frozen: bool
    is_written: bool
    layer: int | None  # It is this part of a larger tensor, or has its own storage.


class Program(NamedTuple):
    source: str
    inputs: list[Input]
    is_dynamic: bool


def random_program(seed: int) -> Program:
    rng = random.Random(seed)
    inputs = [
        Input(rng.random() < 0.4, rng.random() < 0.25, rng.choice([None, None, None, 1]))
        for _ in range(rng.randint(1, 3))
    ]
    names = [f"in{k}" for k in range(len(inputs))]
    lines = [f"def program({', '.join(names)}):", "results = []"]
    writable = [name for name, one in zip(names, inputs, strict=True) if one.is_written]
    steps = rng.choices(STEPS[:7], k=rng.randint(1, 2)) + rng.choices(STEPS, k=rng.randint(2, 5))
    for step in steps:
        new, parts = f"t{len(names)}", rng.choice(PARTS)
        x = rng.choice(writable or names) + rng.choice(parts)
        bases = writable if "mix_" in step or "each_" in step else names
        others = [base + part for base in bases for part in parts if base + part != x]
        if "{y}" in step and not others:
            continue
        y = rng.choice(others or [x])
        lines.append(step.format(new=new, a=rng.choice(names), b=rng.choice(names), x=x, y=y))
        if "{new}" in step:
            names.append(new)
            writable.append(new)
    made = names[len(inputs) :]
    lines.append(f"return [*results, {', '.join(rng.sample(made, rng.randint(1, len(made))))}]")
    return Program("\n    ".join(lines), inputs, is_dynamic=rng.random() < 0.2)


def outcome(program: Program, ops: Any, form: Callable[..., Any] = lambda f: f) -> dict[str, Any]:
    scope = {"torch": torch, "ops": ops}
    exec(program.source, scope)
    torch.manual_seed(0)
    leaves, bases, arguments = [], [], []
    for one in program.inputs:
        shape = SHAPE if one.layer is None else (3, *SHAPE)
        leaves.append(torch.randn(shape, dtype=torch.float64, requires_grad=not one.is_frozen))
        bases.append(leaves[-1].clone() if one.is_written else leaves[-1])
        arguments.append(bases[-1] if one.layer is None else bases[-1][one.layer])
    results = form(scope["program"])(*arguments)
    loss = sum((one * torch.randn(one.shape)).sum() for one in results + bases)
    if loss.requires_grad:
        loss.backward()
    return {"results": results, "inputs": bases, "gradients": [leaf.grad for leaf in leaves]}


def difference(run: Callable[[], Any], expected: Any) -> str | None:
    try:
        torch.testing.assert_close(run(), expected)
    except Exception as error:
        return f"{type(error).__name__}: {str(error)[:600]}"
    return None


def judge(program: Program, ours: Any, backend: str) -> tuple[str, str]:
    """Gives a verdict, and the details of a failure."""

    def compiled(function: Any) -> Any:
        torch.compiler.reset()
        return torch.compile(function, fullgraph=True, dynamic=program.is_dynamic, backend=backend)

    try:
        expected, found = outcome(program, PLAIN), outcome(program, ours)
    except RuntimeError as error:
        if "modified by an inplace operation" in str(error):  # It writes what it has saved.
            return "invalid", ""
        return "wrong", f"in eager code, {error}"
    for way, run in [
        ("in eager code", lambda: found),
        ("by torch.ops", lambda: outcome(program, torch.ops.programs)),
    ]:
        if fault := difference(run, expected):
            return "wrong", f"{way}, {fault}"
    if fault := difference(lambda: outcome(program, ours, compiled), expected):
        if difference(lambda: outcome(program, PLAIN, compiled), expected):
            return "wrong without torchbridge too", fault
        return "wrong", f"compiled, {fault}"
    return "right", ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0, help="that of the first program")
    parser.add_argument("--backend", default="inductor")
    options = parser.parse_args()
    # Vector code is slow to compile, and torch 2.11 gets it wrong for slices of float64.
    torch._inductor.config.cpp.vec_isa_ok = False
    ours, verdicts = define_operators(), Counter[str]()
    for seed in itertools.count(options.seed):
        if verdicts.total() == options.programs:
            break
        program = random_program(seed)
        verdict, details = judge(program, ours, options.backend)
        if verdict != "invalid":
            verdicts[verdict] += 1
        if details:
            print(f"\nSeed {seed} is {verdict}: {details}\n{program.source}", flush=True)
            print(f"{program.inputs}, dynamic={program.is_dynamic}", flush=True)
    print(f"torch {torch.__version__}, {options.backend}: {dict(verdicts)}")
    sys.exit(verdicts["wrong"] > 0)


if __name__ == "__main__":
    main()
