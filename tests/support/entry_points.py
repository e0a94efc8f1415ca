"""Twenty kinds of kernel that real libraries ship, each with plain torch's result beside it.

The declaration is each one's only check and allocation. A body writes its results with torch, or
through raw memory where the declared layout matters.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import randn

from torchbridge import Signature, Spec

HALF = "float16", "bfloat16"
REAL = "float32", *HALF


class Entry(NamedTuple):
    operator: Callable
    reference: Callable
    calls: Callable  # From a size to a list of keyword arguments.


ENTRIES = {}


def entry(signature, reference, calls, tags=()):
    def register(body):
        operator = signature.op(f"entry::{body.__name__}", tensors=True, tags=tags)(body)
        ENTRIES[body.__name__] = Entry(operator, reference, calls)
        return operator

    return register


def memory(tensor):
    """What a kernel sees that takes the tensor to be packed."""
    return tensor.as_strided((tensor.numel(),), (1,))


def rows(tensor, width):
    return memory(tensor).view(-1, width)


def strided(*shape):
    return randn(*shape, 2)[..., 0]


def integers(top, *shape, dtype=torch.int64):
    return torch.randint(top, shape, dtype=dtype)


def output(*fields, **more):
    return Spec(*fields, **{"contiguous": True, "allocate": True} | more)


def packed_input(*fields, **more):
    return Spec(*fields, contiguous=True, copy=True, **more)


def add_norm_in_torch(x, residual, weight, eps=1e-6, mode=None):
    total = x + residual
    rstd = torch.rsqrt(total.square().mean(-1).flatten() + eps)
    return F.rms_norm(total, weight.shape, weight, eps), total, rstd.to(mode or x.dtype)


@entry(
    Signature(
        x=packed_input(REAL, ("*B", "D")),
        residual=packed_input(like="x"),
        weight=packed_input(like="x", shape="D"),
        mode=torch.dtype | None,
        y=output(like="x"),
        total=output(like="x"),
        rstd=output(("float64", *REAL), "prod(B)", like="mode or x"),
    ),
    add_norm_in_torch,
    lambda n: [
        {"x": randn(2, n, 8), "residual": strided(2, n, 8), "weight": strided(8)},
        {"x": randn(8, n).T, "residual": randn(n, 8), "weight": randn(8), "mode": torch.float64},
    ],
)
def add_norm(x, residual, weight, y, total, rstd, eps: float = 1e-6, mode=None, *, D):
    torch.add(rows(x, D), rows(residual, D), out=rows(total, D))
    rstd.copy_(torch.rsqrt(rows(total, D).square().mean(1) + eps))
    rows(y, D).copy_(rows(total, D) * rstd[:, None] * memory(weight))


def norm_backward_in_torch(grad, x, rstd, weight=None):
    unit, weighted = x * rstd[:, None], grad if weight is None else grad * weight
    dx = rstd[:, None] * (weighted - unit * (weighted * unit).mean(1, keepdim=True))
    return dx, None if weight is None else (grad * unit).sum(0)


@entry(
    Signature(
        grad=packed_input(like="x"),
        x=packed_input(REAL, ("T", "D")),
        rstd=packed_input("float32", "T"),
        weight=packed_input(like="x", shape="D", optional=True),
        dx=output(like="x"),
        dw=output(like="weight", allocate="weight is not None"),
        partial=Spec(
            "float32", ("min(T, 4)", "D"), scratch=True, fill=0, allocate="weight is not None"
        ),
    ),
    norm_backward_in_torch,
    lambda n: [
        {"grad": randn(1).expand(n, 8), "x": randn(n, 8), "rstd": randn(n), "weight": randn(8)},
        {"grad": randn(8, n).T, "x": randn(n, 8), "rstd": randn(n)},
    ],
)
def norm_backward(grad, x, rstd, dx, dw, partial, weight=None, *, T, D):
    for t, (g, row) in enumerate(zip(rows(grad, D), rows(x, D), strict=True)):
        unit, weighted = row * rstd[t], g if weight is None else g * weight
        dx[t] = rstd[t] * (weighted - unit * (weighted * unit).sum() / D)
        if weight is not None:
            partial[t % 4] += g * unit
    if weight is not None:
        torch.sum(partial, 0, out=dw)


@add_norm.backward
def _(grad_y, grad_total, weight, total, rstd):
    flat = [one.flatten(0, -2) for one in (grad_y, total)]
    dx, dw = norm_backward(*flat, rstd.float(), weight=weight)
    dx = dx.view(total.shape) + grad_total
    return dx, dx, dw


@entry(
    Signature(a=packed_input(REAL), b=packed_input(like="a"), out=output(like="a")),
    lambda a, b: F.silu(a) * b,
    lambda n: [dict(zip("ab", randn(n, 12).chunk(2, 1), strict=True))],
)
def swiglu(a, b, out):
    memory(out).copy_(memory(a) * memory(a).sigmoid() * memory(b))


@swiglu.backward
def _(grad_out, a, b):
    return grad_out * b * a.sigmoid() * (1 + a * (1 - a.sigmoid())), grad_out * F.silu(a)


def turned(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos[:, :, None] + torch.cat([-second, first], -1) * sin[:, :, None]


@entry(
    Signature(
        "C in (1, B)",
        "D % 2 == 0",
        q=packed_input(REAL, ("B", "L", "H", "D")),
        k=packed_input(like="q", shape=("B", "L", "G", "D")),
        cos=packed_input(like="q", shape=("C", "L", "D")),
        sin=packed_input(like="cos"),
        new_q=output(like="q"),
        new_k=output(like="k"),
    ),
    lambda q, k, cos, sin: (turned(q, cos, sin), turned(k, cos, sin)),
    lambda n: [
        {"q": randn(2, 4, n, 6).transpose(1, 2), "k": randn(2, n, 3, 6)}
        | {"cos": randn(batch, n, 6), "sin": strided(batch, n, 6)}
        for batch in (1, 2)
    ],
)
def rotary(q, k, cos, sin, new_q, new_k):
    for old, new in (q, new_q), (k, new_k):
        new.copy_(turned(*(memory(one).view(one.shape) for one in (old, cos, sin))))


@rotary.backward
def _(grad_new_q, grad_new_k, cos, sin, needs_cos, needs_sin):
    if needs_cos or needs_sin:
        raise NotImplementedError("the tables cannot be learned")
    swapped = -sin.roll(sin.shape[2] // 2, 2)
    return turned(grad_new_q, cos, swapped), turned(grad_new_k, cos, swapped), None, None


def cross_entropy_in_torch(logits, targets, weights=None, with_z=False):
    z = logits.logsumexp(1).square() * (targets >= 0) if with_z else None
    return F.cross_entropy(logits, targets, weights, ignore_index=-1, reduction="none"), z


@entry(
    Signature(
        logits=Spec(REAL, ("N", "V"), strides=("ld", 1), copy=True),
        targets=packed_input("int64", "N"),
        weights=packed_input(like="logits", shape="V", optional=True),
        with_z=bool,
        loss=output(like="logits", shape="N", fill=0),
        z=output(like="loss", fill=0, allocate="with_z"),
    ),
    cross_entropy_in_torch,
    lambda n: [
        {"logits": strided(n, 7), "targets": integers(3, n) - 1},
        {"logits": randn(n, 9)[:, :7], "targets": integers(3, n) - 1}
        | {"weights": randn(7), "with_z": True},
    ],
)
def cross_entropy(logits, targets, loss, z, weights=None, with_z=False, *, V, ld):
    for n, target in enumerate(memory(targets).tolist()):
        if target >= 0:
            row = logits.as_strided((V,), (1,), logits.storage_offset() + n * ld)
            loss[n] = (row.logsumexp(0) - row[target]) * (1 if weights is None else weights[target])
            if with_z:
                z[n] = row.logsumexp(0) ** 2


def append_in_torch(keys, slots, cache, heads_first=False):
    by_slot = cache.transpose(1, 2) if heads_first else cache
    by_slot[slots.long() // 4, slots.long() % 4] = keys


@entry(
    Signature(
        "P == 4",
        keys=Spec(REAL, ("T", "H", "D")),
        slots=Spec("int32", "T", contiguous=True),
        P=int,
        heads_first=bool,
        cache=Spec(
            like="keys",
            shape=(None, "H if heads_first else P", "P if heads_first else H", "D"),
            contiguous=True,
            writes=True,
        ),
    ),
    append_in_torch,
    lambda n: [
        {"keys": randn(n, 3, 2), "slots": torch.randperm(20)[:n].int()}
        | {"cache": randn(5, *((3, 4) if first else (4, 3)), 2), "heads_first": first}
        for first in (False, True)
    ],
)
def append(keys, slots, cache, heads_first=False, P=4, *, H, D):
    for key, slot in zip(keys, slots.tolist(), strict=True):
        for head in range(H):
            within = head * P + slot % P if heads_first else slot % P * H + head
            rows(cache, D)[slot // P * P * H + within] = key[head]


def sequences(offsets):
    return map(slice, offsets[:-1].tolist(), offsets[1:].tolist())


def scores(q, k):
    k = k.repeat_interleave(q.shape[1] // k.shape[1], 1)
    return torch.einsum("thd,shd->hts", q, k) / math.sqrt(q.shape[2])


def attention_in_torch(q, k, v, offsets, max_q, max_k, with_probabilities=False, out=None):
    heads_first = [[one[at].transpose(0, 1) for one in (q, k, v)] for at in sequences(offsets)]
    parts = [F.scaled_dot_product_attention(*one, enable_gqa=True) for one in heads_first]
    result = torch.cat(parts, 1).transpose(0, 1)
    each = [scores(q[at], k[at]) for at in sequences(offsets)]
    padded = [F.pad(s.softmax(2), (0, 128 - s.shape[2], 0, 128 - s.shape[1])) for s in each]
    return (
        result if out is None else out.copy_(result),
        torch.cat([s.logsumexp(2) for s in each], 1),
        torch.stack(padded) if with_probabilities else None,
    )


def attention_inputs(n):
    offsets = torch.tensor([0, 2, n], dtype=torch.int32)
    return {
        "q": strided(n, 4, 8),
        "k": randn(n, 2, 16)[..., :8],
        "v": randn(n, 2, 8),
        "offsets": offsets,
    }


HEADS = {"strides": (None, None, 1), "copy": True}
ATTENTION = {
    "q": Spec(REAL, ("T", "H", "D"), **HEADS),
    "k": Spec(like="q", shape=("S", "G", "D"), **HEADS),
    "v": Spec(like="k", **HEADS),
    "offsets": Spec("int32", "ends", contiguous=True),
}
PROBABILITIES = "ends-1", "H", "cdiv(max_q, 128)*128", "cdiv(max_k, 128)*128"


@entry(
    Signature(
        "H % G == 0",
        **ATTENTION,
        max_q=int,
        max_k=int,
        with_probabilities=bool,
        out=Spec(like="q", strides=(None, None, 1), allocate=True),
        lse=output("float32", ("H", "T")),
        probabilities=output(like="q", shape=PROBABILITIES, fill=0, allocate="with_probabilities"),
    ),
    attention_in_torch,
    lambda n: [
        attention_inputs(n) | {"max_q": n, "max_k": n + 1} | more
        for more in ({}, {"with_probabilities": True}, {"out": randn(n, 4, 9)[..., :8]})
    ],
    tags="nondeterministic_seeded",
)
def attention(
    q, k, v, offsets, max_q, max_k, lse, probabilities, with_probabilities=False, out=None
):
    assert q.stride(2) == k.stride(2) == 1
    for b, at in enumerate(sequences(offsets)):
        found = scores(q[at], k[at])
        lse[:, at], weights = found.logsumexp(2), found.softmax(2)
        values = v[at].repeat_interleave(q.shape[1] // k.shape[1], 1)
        out[at] = torch.einsum("hts,shd->thd", weights, values)
        if with_probabilities:
            probabilities[b, :, : weights.shape[1], : weights.shape[2]] = weights


def attention_backward_in_torch(grad, q, k, v, offsets, **passed):
    inputs = [one.detach().requires_grad_() for one in (q, k, v)]
    found = torch.autograd.grad(attention_in_torch(*inputs, offsets, 0, 0)[0], inputs, grad)
    pairs = zip(("dq", "dk", "dv"), found, strict=True)
    return tuple(passed[name].copy_(one) if name in passed else one for name, one in pairs)


@entry(
    Signature(
        "H % G == 0",
        grad=Spec(like="q", **HEADS),
        **ATTENTION,
        **{f"d{name}": Spec(like=name, strides=(None, None, 1), allocate=True) for name in "qkv"},
    ),
    attention_backward_in_torch,
    lambda n: [
        attention_inputs(n) | {"grad": strided(n, 4, 8)} | passed
        for passed in ({}, {"dk": randn(n, 2, 8)}, {"dq": randn(n, 4, 8), "dv": randn(n, 2, 8)})
    ],
)
def attention_backward(grad, q, k, v, offsets, dq=None, dk=None, dv=None, *, H, G, D):
    for at in sequences(offsets):
        keys, values = (one[at].repeat_interleave(H // G, 1) for one in (k, v))
        weights = scores(q[at], k[at]).softmax(2)
        back = torch.einsum("thd,shd->hts", grad[at], values)
        back = weights * (back - (back * weights).sum(2, keepdim=True)) / math.sqrt(D)
        dq[at] = torch.einsum("hts,shd->thd", back, keys)
        dk[at] = torch.einsum("hts,thd->shd", back, q[at]).unflatten(1, (G, -1)).sum(2)
        dv[at] = torch.einsum("hts,thd->shd", weights, grad[at]).unflatten(1, (G, -1)).sum(2)


@attention.backward
def _(grad_out, q, k, v, offsets):
    return *attention_backward(grad_out, q, k, v, offsets), None


def scaled_gemm_in_torch(out, a, b, scale):
    out.copy_(a.float() @ b.float() * scale)


@entry(
    Signature(
        "K % 16 == 0",
        out=Spec(REAL, ("M", "N"), strides=(None, 1), writes=True),
        a=Spec("int8", ("M", "K"), contiguous=True),
        b=Spec("int8", ("K", "N"), contiguous="F"),
        scale=Spec("float32", ()),
    ),
    scaled_gemm_in_torch,
    lambda n: [
        {"out": randn(n, 3), "a": integers(9, n, 16, dtype=torch.int8), "scale": randn(())}
        | {"b": integers(9, 3, 16, dtype=torch.int8).T}
    ],
)
def scaled_gemm(out, a, b, scale, *, K):
    out.copy_(rows(a, K).float() @ rows(b, K).T.float() * scale)


def quantize_in_torch(x, group, dtype, by_column=False):
    groups = x.float().unflatten(1, (-1, group))
    scales = groups.abs().amax(2) / 127
    q = (groups / scales[..., None]).round().flatten(1).to(dtype)
    return q, scales.T.contiguous().T if by_column else scales


@entry(
    Signature(
        "K % group == 0",
        "group in (64, 128)",
        x=Spec(HALF, ("M", "K"), contiguous=True, align=16, copy=True),
        group=int,
        by_column=bool,
        dtype=torch.dtype,
        q=Spec(("float8_e4m3fn", "int8"), ("M", "K"), like="dtype", contiguous=True, allocate=True),
        scales=Spec(
            "float32",
            ("M", "K//group"),
            strides=("1 if by_column else K//group", "M if by_column else 1"),
            allocate=True,
        ),
    ),
    quantize_in_torch,
    lambda n: [
        {"x": randn(n * 256 + 1).half()[1:].view(n, 256), "group": 64, "dtype": torch.int8},
        {"x": randn(n, 256).half(), "group": 128, "dtype": torch.int8, "by_column": True},
    ],
)
def quantize(x, group, dtype, q, scales, by_column=False, *, M):
    assert x.data_ptr() % 16 == 0
    found = rows(x, group).float().abs().amax(1) / 127
    rows(q, group).copy_((rows(x, group) / found[:, None]).round())
    memory(scales).copy_(found.view(M, -1).T.flatten() if by_column else found)


def align_in_torch(choices, experts, block):
    size = choices.numel() + experts * (block - 1)
    tokens = [(choices.flatten() == expert).nonzero()[:, 0] for expert in range(experts)]
    tokens = [F.pad(some, (0, -len(some) % block), value=-1) for some in tokens]
    owners = torch.arange(experts).repeat_interleave(
        torch.tensor([len(t) // block for t in tokens])
    )
    pairs = (torch.cat(tokens), size), (owners, math.ceil(size / block))
    return tuple(F.pad(some, (0, room - len(some)), value=-1).int() for some, room in pairs)


@entry(
    Signature(
        "block > 0",
        choices=packed_input("int64", ("T", "k")),
        experts=int,
        block=int,
        tokens=output("int32", "T*k + experts*(block-1)", fill=-1),
        owners=output("int32", "cdiv(T*k + experts*(block-1), block)", fill=-1),
    ),
    align_in_torch,
    lambda n: [{"choices": integers(3, n, 2), "experts": 3, "block": n - 2}],
)
def align(choices, experts, block, tokens, owners):
    at = 0
    for expert in range(experts):
        for token, choice in enumerate(memory(choices).tolist()):
            if choice == expert:
                tokens[at], owners[at // block], at = token, expert, at + 1
        at += -at % block


def convolve_in_torch(x, weight):
    found = F.conv1d(F.pad(x, (weight.shape[1] - 1, 0)), weight[:, None], groups=len(weight))
    return torch.empty_like(x).copy_(found)


@entry(
    Signature(
        "across == 1 or along == 1",
        "2 <= W <= 4",
        x=Spec(REAL, ("B", "D", "L"), strides=(None, "across", "along")),
        weight=packed_input(like="x", shape=("D", "W")),
        out=output(like="x", contiguous="like"),
    ),
    convolve_in_torch,
    lambda n: [{"x": x, "weight": randn(6, 3)} for x in (randn(2, 6, n), randn(2, n, 6).mT)],
)
def convolve(x, weight, out, *, W, L, across):
    assert (out.stride(1) == 1) == (across == 1)
    for at in range(L):
        taps = min(W, at + 1)
        out[..., at] = (x[..., at + 1 - taps : at + 1] * weight[:, W - taps :]).sum(2)


def sample_in_torch(probabilities, seed, each_p=None, p=None):
    ordered, places = probabilities.sort(descending=True)
    kept = ordered * (ordered.cumsum(1) - ordered < (p if each_p is None else each_p[:, None]))
    draws = torch.rand(len(kept), generator=torch.Generator().manual_seed(seed)) * kept.sum(1)
    return places.gather(1, (kept.cumsum(1) < draws[:, None]).sum(1, keepdim=True))[:, 0].int()


@entry(
    Signature(
        "(each_p is None) != (p is None)",
        probabilities=packed_input("float32", ("B", "V")),
        each_p=packed_input("float32", "B", optional=True),
        p=float | None,
        seed=int,
        out=output("int32", "B"),
    ),
    sample_in_torch,
    lambda n: [
        {"probabilities": randn(n, 9).softmax(1), "seed": n} | limit
        for limit in ({"p": 0.6}, {"each_p": torch.rand(n)})
    ],
    tags=[torch.Tag.nondeterministic_seeded],
)
def sample(probabilities, seed, out, each_p=None, p=None, *, B):
    for b, draw in enumerate(torch.rand(B, generator=torch.Generator().manual_seed(seed))):
        kept, total = [], 0
        for value, place in zip(*probabilities[b].sort(descending=True), strict=True):
            if total < (each_p[b] if p is None else p):
                total += value.item()
                kept.append((total, place))
        out[b] = next(place for reached, place in kept if reached >= draw * total)


@entry(
    Signature(x=Spec(REAL, contiguous=True, align=16), out=output(like="x", align=16)),
    lambda x, ranks, out=None: x * ranks if out is None else out.copy_(x * ranks),
    lambda n: [{"x": randn(n, 4), "ranks": 2}, {"x": randn(n), "ranks": 3, "out": randn(n)}],
)
def all_reduce(x, ranks: int, out=None):
    memory(out).copy_(sum([memory(x)] * ranks))


def step_in_torch(parameters, gradients, moments, rate):
    torch._foreach_lerp_(moments, gradients, 0.1)
    torch._foreach_add_(parameters, moments, alpha=-rate)


@entry(
    Signature(
        parameters=[Spec(REAL, contiguous=True, writes=True, restrict=True)],
        gradients=[packed_input(like="parameters")],
        moments=[Spec(like="parameters", contiguous=True, writes=True, restrict=True)],
    ),
    step_in_torch,
    lambda n: [
        {name: [make(n, 3), make(4), make(2, n, 2)] for name, make in pairs} | {"rate": 0.5}
        for pairs in [[("parameters", randn), ("gradients", strided), ("moments", randn)]]
    ],
)
def step(parameters, gradients, moments, rate: float):
    for item in zip(parameters, gradients, moments, strict=True):
        parameter, gradient, moment = map(memory, item)
        moment += 0.1 * (gradient - moment)
        parameter -= rate * moment


def pack_bits_in_torch(bits, offsets):
    parts = [F.pad(bits[at], (0, -len(bits[at]) % 8)) for at in sequences(offsets)]
    return (torch.cat(parts).view(-1, 8) * 2 ** torch.arange(8)).sum(1).byte()


@entry(
    Signature(
        bits=packed_input("bool", "N"),
        offsets=packed_input("int32", (None,)),
        out=output("uint8", "used<=N", fill=0),
    ),
    pack_bits_in_torch,
    lambda n: [{"bits": randn(3 * n) > 0, "offsets": torch.tensor([0, 2, 2, 3 * n]).int()}],
)
def pack_bits(bits, offsets, out) -> int:
    used = 0
    for at in sequences(offsets):
        for k, bit in enumerate(bits[at].tolist()):
            out[used + k // 8] |= bit << k % 8
        used += math.ceil(len(bits[at]) / 8)
    return used


def overlaps(boxes):
    low = torch.maximum(boxes[:, None, :2], boxes[:, :2])
    shared = (torch.minimum(boxes[:, None, 2:], boxes[:, 2:]) - low).clamp(0).prod(2)
    return shared / (shared.diag()[:, None] + shared.diag() - shared)


def nms_in_torch(boxes, scores, limit):
    kept = []
    for box in scores.argsort(descending=True).tolist():
        kept += [box] * bool((overlaps(boxes)[box, kept] <= limit).all())
    return torch.tensor(kept)


@entry(
    Signature(
        boxes=packed_input("float32", ("N", 4)),
        scores=packed_input(like="boxes", shape="N"),
        suppressed=Spec("bool", "N", scratch=True, fill=0),
        out=output("int64", "kept<=N"),
    ),
    nms_in_torch,
    lambda n: [
        {"boxes": torch.rand(n, 4) + torch.tensor([0, 0, 1, 1]), "scores": randn(n), "limit": 0.4}
    ],
)
def nms(boxes, scores, suppressed, limit: float, out):
    kept = 0
    for box in scores.argsort(descending=True).tolist():
        if not suppressed[box]:
            suppressed |= overlaps(boxes)[box] > limit
            out[kept], kept = box, kept + 1
    return kept


def pool_in_torch(x, regions, height, width):
    parts = [x[b, :, top:, left:] for b, top, left in regions.tolist()]
    return torch.stack([F.adaptive_max_pool2d(part, (height, width)) for part in parts])


def places_in_torch(x, regions, height, width):
    pooled = pool_in_torch(x, regions, height, width)
    planes = x[regions[:, 0]].flatten(2)
    return (planes[:, :, None, None] == pooled[..., None]).int().argmax(4)


def pool_inputs(n):
    regions = torch.tensor([[0, 0, 1], [1, 2, 0], [0, 1, 1]])
    return {"x": strided(2, 3, n, 6), "regions": regions, "height": n - 3, "width": 2}


@entry(
    Signature(
        x=packed_input(REAL, ("B", "C", "H", "W")),
        regions=packed_input("int64", ("K", 3)),
        height=int,
        width=int,
        out=output(like="x", shape=("K", "C", "height", "width")),
        places=output("int64", like="out"),
    ),
    lambda **all: (pool_in_torch(**all), places_in_torch(**all)),
    lambda n: [pool_inputs(n)],
)
def roi_pool(x, regions, height, width, out, places, *, W):
    for k, (b, top, left) in enumerate(regions.tolist()):
        out[k], at = F.adaptive_max_pool2d(x[b, :, top:, left:], (height, width), True)
        places[k] = (at // (W - left) + top) * W + at % (W - left) + left


def pool_backward_in_torch(grad, regions, places, size):
    x = torch.zeros(size, requires_grad=True)
    picked = x[regions[:, 0]].flatten(2).gather(2, places.flatten(2))
    return torch.autograd.grad(picked, x, grad.flatten(2))[0]


@entry(
    Signature(
        grad=Spec(REAL, ("K", "C", None, None)),
        regions=packed_input("int64", ("K", 3)),
        places=packed_input("int64", like="grad"),
        size=tuple[int, ...],
        out=output(like="grad", shape="*size", fill=0),
    ),
    pool_backward_in_torch,
    lambda n: [
        {"grad": strided(3, 3, n - 3, 2), "regions": given["regions"], "size": (2, 3, n, 6)}
        | {"places": places_in_torch(**given)}
        for given in [pool_inputs(n)]
    ],
)
def roi_pool_backward(grad, regions, places, size, out):
    for k, b in enumerate(regions[:, 0].tolist()):
        out[b].flatten(1).scatter_add_(1, places[k].flatten(1), grad[k].flatten(1))


@roi_pool.backward
def _(grad_out, x, regions, places):
    return roi_pool_backward(grad_out, regions, places, x.shape), None


def scatter_max_in_torch(values, index, length):
    most = torch.full((length,), -math.inf).scatter_reduce(0, index, values, "amax")
    found = values == most[:, None]
    return most, torch.where(found.any(1), found.int().argmax(1), -1)


@entry(
    Signature(
        "length >= 0",
        values=Spec(REAL, "N"),
        index=Spec("int64", "N"),
        length=int,
        most=output(like="values", shape="length", fill=-math.inf),
        places=output("int64", "length", fill=-1),
    ),
    scatter_max_in_torch,
    lambda n: [{"values": randn(n), "index": integers(3, n), "length": n - 1}],
)
def scatter_max(values, index, length, most, places):
    for place, (value, at) in enumerate(zip(values, index, strict=True)):
        if value > most[at]:
            most[at], places[at] = value, place


@entry(
    Signature(
        left=[packed_input(REAL, ("m", "k"))],
        right=[packed_input(like="left", shape=("k", "n"))],
        products=[output(like="left", shape=("m", "n"))],
    ),
    lambda left, right: [a @ b for a, b in zip(left, right, strict=True)],
    lambda n: [{"left": [randn(n, 3), strided(2, 4)], "right": [randn(2, 3).T, randn(4, n)]}],
)
def grouped_matmul(left, right, products, *, k, n):
    for item, (a, b, product) in enumerate(zip(left, right, products, strict=True)):
        torch.mm(rows(a, k[item]), rows(b, n[item]), out=product)


@grouped_matmul.backward
def _(grad_products, left, right):
    turned_left, turned_right = ([one.T for one in side] for side in (left, right))
    return grouped_matmul(grad_products, turned_right), grouped_matmul(turned_left, grad_products)
