"""What scalars, lists, copies and fills cost."""

from statistics import median
from typing import Any

import torch
from timing import Bench, Race, always

from torchbridge import Signature, Spec

MANY = 32  # Parameters of one kind, so that their cost stands out from that of the call.

RACES = [
    Race(
        "`bind` of two lists of 1,000, then `ptrs`; asserts by hand",
        "pairs.bind(*thousand).ptrs",
        "pairs_by_hand(*thousand)",
        (None, 1, 1),
    ),
    Race(
        "the same with `writes`; the same",
        "written.bind(*thousand).ptrs",
        "pairs_by_hand(*thousand); increment_version(thousand[0])",
        (None, 1, 1),
    ),
    *(
        Race(
            f"lists of 10,000{how}; ten calls with 1,000 of those",
            f"{name}.bind(*ten_thousand).ptrs",
            f"for part in tenths: {name}.bind(*part).ptrs",
            (None,) * 3 if name == "apart" else always(0.75),  # That one has to sort.
        )
        for name, how in [
            ("pairs", ""),
            ("written", " with `writes`"),
            ("apart", " with `restrict`"),
        ]
    ),
    Race(
        "quantising, with scalars and two outputs; by hand",
        "quantize(h, 64, True, int8)",
        "quantize_by_hand(h, 64, True, int8)",
    ),
    Race("a copy and a filled output; by hand", "loss(columns)", "loss_by_hand(columns)"),
]


def pairs_by_hand(weights: list[torch.Tensor], gradients: list[torch.Tensor]) -> object:
    device = weights[0].device
    for weight, gradient in zip(weights, gradients, strict=True):
        assert weight.dtype == gradient.dtype == torch.float32 and weight.shape == gradient.shape
        assert weight.device == gradient.device == device
        assert weight.is_contiguous() and gradient.is_contiguous()
    return [one.data_ptr() for one in weights], [one.data_ptr() for one in gradients]


def launch(*_: object) -> None:
    pass


@Signature(
    "K % group == 0",
    "group in (64, 128)",
    x=Spec(("float16", "bfloat16"), ("M", "K"), contiguous=True, align=16, copy=True),
    group=int,
    by_column=bool,
    dtype=torch.dtype,
    q=Spec(("float8_e4m3fn", "int8"), ("M", "K"), like="dtype", allocate=True),
    scales=Spec(
        "float32",
        ("M", "K//group"),
        strides=("1 if by_column else K//group", "M if by_column else 1"),
        allocate=True,
    ),
)
def quantize(
    x: Any, group: int, by_column: bool, dtype: Any, q: Any, scales: Any, *, M: int, K: int
) -> None:
    launch(x.ptr, q.ptr, scales.ptr, M, K, group, by_column)


def quantize_by_hand(x: torch.Tensor, group: int, by_column: bool, dtype: torch.dtype) -> object:
    x = x.contiguous()
    M, K = x.shape
    assert x.dtype in (torch.float16, torch.bfloat16) and x.data_ptr() % 16 == 0
    assert K % group == 0 and group in (64, 128) and dtype in (torch.float8_e4m3fn, torch.int8)
    q, strides = torch.empty_like(x, dtype=dtype), (1, M) if by_column else (K // group, 1)
    scales = torch.empty_strided((M, K // group), strides, dtype=torch.float32, device=x.device)
    launch(x.data_ptr(), q.data_ptr(), scales.data_ptr(), M, K, group, by_column)
    return q, scales


@Signature(
    logits=Spec("float32", ("N", "V"), contiguous=True, copy=True),
    out=Spec("float32", "N", contiguous=True, allocate=True, fill=0),
)
def loss(logits: Any, out: Any, *, N: int, V: int) -> None:
    launch(logits.ptr, out.ptr, N, V)


def loss_by_hand(logits: torch.Tensor) -> torch.Tensor:
    logits = logits.contiguous()
    N, V = logits.shape
    assert logits.dtype == torch.float32
    out = logits.new_zeros(N)
    launch(logits.data_ptr(), out.data_ptr(), N, V)
    return out


def lists(**more: bool) -> Signature:
    return Signature(
        weights=[Spec("float32", contiguous=True, **more)],
        gradients=[Spec(like="weights", contiguous=True)],
    )


def cost_of_each(bench: Bench) -> None:
    """Of one more parameter, from calls with MANY of them and with none."""
    kinds = {
        "tensor": (Spec("float32", ("M", "N")), torch.ones(4, 5)),
        "`int`": (int, 1000),
        "`bool`": (bool, True),
        "`float`": (float, 0.5),
        "dtype": (torch.dtype, torch.bfloat16),
        "tuple of 2": (tuple[int, ...], (3, 4)),
    }
    calls = [(Signature(), ())]
    calls += [
        (Signature(**{f"p{i}": kind for i in range(MANY)}), (value,) * MANY)
        for kind, value in kinds.values()
    ]
    bench.names["calls"] = [(signature.bind, values) for signature, values in calls]
    none, *times = bench.time(
        [f"bind, values = calls[{i}]; bind(*values)" for i in range(len(calls))]
    )
    costs = [median((a - b) / MANY for a, b in zip(one, none, strict=True)) for one in times]
    print(f"\n| one more parameter of `bind` | {' | '.join(kinds)} |\n|---|{'--|' * len(kinds)}")
    print(f"| ns | {' | '.join(f'{cost:.0f}' for cost in costs)} |")
    print(f"| of a tensor's | {' | '.join(f'{cost / costs[0]:.2f}' for cost in costs)} |")


def run(bench: Bench) -> None:
    many = [[torch.ones(4, 1 + i % 7) for i in range(10_000)] for _ in range(2)]
    tenths = [[one[at : at + 1000] for one in many] for at in range(0, 10_000, 1000)]
    bench.names |= globals() | {"ten_thousand": many, "tenths": tenths, "thousand": tenths[0]}
    bench.names |= {"pairs": lists(), "written": lists(writes=True), "apart": lists(restrict=True)}
    bench.names |= {
        "h": torch.ones(4, 256).half(),
        "columns": torch.ones(8, 4).T,
        "int8": torch.int8,
    }
    bench.names["increment_version"] = torch.autograd.graph.increment_version
    bench.race("parameters", RACES)
    cost_of_each(bench)
