"""Fuzzes the code that reads foreign descriptions and declarations. Arguments go to libFuzzer.

The pointers are made up, so memory is read only where a description stays inside a real block.
`scripts/checks/sanitize.sh fuzz` adds coverage of the C++ code, and the sanitizers.
"""

import contextlib
import re
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import atheris
import numpy as np
import torch

with atheris.instrument_imports(include=["torchbridge"]):
    from torchbridge import Signature, Spec, StridedView, _native, from_blob, to_torch, view
    from torchbridge._cuda.launches import parse_launches
    from torchbridge._signature.compiler import names_of
    from torchbridge._signature.fake import new_outputs

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests/support"))
from capsules import Producer

BLOCK = np.arange(4096).astype(np.uint8)
MIDDLE = BLOCK.ctypes.data + 2048
EDGES = [2**31 - 1, 2**31, 2**32, 2**61, 2**62, 2**63 - 1, -(2**31), -(2**62), -(2**63)]
JUNK = [None, "", "N", 1.5, True, b"ab", (), [None], {}, 2**64, -(2**70), np.int8(3), object()]
DTYPES = ["<f4", "|u1", "<c16", "<i2", ">i4", "|V2", "<f16", "O", "bfloat16", torch.uint4, "f4,("]
SPELLINGS = [(2, 32, 1), (1, 8, 1), (5, 128, 1), (4, 16, 1), (17, 4, 2), (7, 8, 1)]
DEVICES = ["cpu", "cpu", "cpu:1", "cuda", "cuda:300", "xpu:1", "meta", "privateuseone", "cuda:-1"]
WORDS = ["M", "N", "ld", "k", "flag", "prod(B)", "(y is None)", "(k is not None)", "True"]
STRAY = ["B", "x", "None", "1.5", "1if", "(", ")", ",", "*B", "not", "'", "#", "\n", "kept<=N", ""]
FORMS = ["({} + {})", "{} - {}", "{} * {}", "{} // {}", "{} % {}", "-{}", "(not {})", "({} or {})"]
FORMS += ["({} and {})", "({} if {} else {})", "({} < {} <= {})", "({} in ({}, {}))", "{} == {}"]
FORMS += ["min({}, {})", "max({}, {}, {})", "cdiv({}, {})", "next_power_of_2({})"]


def refusals() -> contextlib.suppress:
    return contextlib.suppress(BufferError, ValueError)


class Draw:
    def __init__(self, data: bytes) -> None:
        self.bytes = atheris.FuzzedDataProvider(data)
        self.pick, self.between = self.bytes.PickValueInList, self.bytes.ConsumeIntInRange

    def rarely(self) -> bool:
        return bool(self.between(0, 15) == 15)

    def number(self) -> int:
        if self.rarely():
            return int(self.pick([*EDGES, self.bytes.ConsumeInt(8)]))
        return int(self.pick([1, 2, 3, 4, 0, 8, 16, -1, -4]))

    def axes(self, rank: int | None = None) -> list[int]:
        if rank is None:
            rank = self.between(0, 70 if self.rarely() else 4)
        return [self.number() for _ in range(rank)]

    def layout(self) -> tuple[list[int], list[int] | None]:
        shape = self.axes()
        return shape, self.axes(len(shape)) if self.bytes.ConsumeBool() else None

    def pointer(self) -> int:
        return self.number() % 2**64 if self.rarely() else MIDDLE + self.between(0, 16)

    def or_junk(self, value: object) -> Any:
        return self.pick(JUNK) if self.rarely() else value


def extent(v: StridedView) -> tuple[int, int]:
    reaches = [stride * (size - 1) for size, stride in zip(v.shape, v.byte_strides, strict=True)]
    low, high = sum(min(r, 0) for r in reaches), sum(max(r, 0) for r in reaches)
    return v.ptr + low, v.ptr + high + v.itemsize


def use(v: StridedView, draw: Draw) -> None:
    assert 0 <= v.nbytes < 2**63 and repr(v)
    low, high = extent(v)
    assert v.size == 0 or 0 < low < high <= 2**64
    with refusals():
        again = view(v.__dlpack__(stream=-1, max_version=(1, 3)), stream=-1)
        assert (again.shape, again.strides, again.dtype) == (v.shape, v.strides, v.dtype)
    with refusals():
        assert Signature(x=Spec(writes=draw.rarely())).bind(v, stream=-1).key
    with refusals():
        shape, strides = draw.layout()
        other = v.view(dtype=draw.pick(DTYPES), shape=draw.pick([shape, None]), strides=strides)
        assert other.size == 0 or (v.size and low <= extent(other)[0] and extent(other)[1] <= high)
    if v.device_id >= 0:
        return
    with refusals():
        assert memoryview(v).shape == v.shape
    with refusals():
        assert to_torch(v).shape == v.shape
    if v.size == 0 or (v.size < 4096 and low >= MIDDLE - 2048 and high <= MIDDLE + 2048):
        with refusals():
            assert view(to_torch(v, copy=True)).numpy().tobytes() == v.numpy().tobytes()


def capsule(draw: Draw) -> None:
    shape, strides = draw.layout()
    raw = draw.between(0, 20), draw.between(0, 255), draw.between(0, 4)
    code, bits, lanes = raw if draw.rarely() else draw.pick(SPELLINGS)
    producer = Producer(
        None if draw.rarely() else shape,
        strides,
        legacy=draw.rarely(),
        major=draw.between(0, 3) if draw.rarely() else 1,
        flags=draw.between(0, 7),
        data=draw.pointer(),
        ndim=draw.pick([-1, 65, 2**31 - 1]) if draw.rarely() else len(shape),
        device_type=draw.between(-1, 18) if draw.rarely() else 1,
        device_id=draw.number() % 2**32 if draw.rarely() else 0,
        byte_offset=draw.number() % 2**64 if draw.rarely() else 0,
        **{"code": code, "bits": bits, "lanes": lanes},
    )
    try:
        v = view(producer.capsule(), stream=-1)
    except BufferError:
        pass
    else:
        assert v.shape == tuple(shape)
        use(v, draw)
        del v
    assert producer.deleted == 1


def interface(draw: Draw) -> None:
    shape, strides = draw.layout()
    data = BLOCK.data if draw.bytes.ConsumeBool() else (draw.or_junk(draw.pointer()), draw.rarely())
    fields = {"shape": shape, "strides": strides, "typestr": draw.pick(DTYPES), "data": data}
    fields |= {"version": 3, "offset": draw.number(), "descr": [("", "<f4")], "mask": None}
    fields = {key: draw.or_junk(value) for key, value in fields.items() if not draw.rarely()}
    try:
        v = view(SimpleNamespace(__array_interface__=fields))
    except BufferError:
        return
    if v.size and fields.get("data") is data and isinstance(data, memoryview):
        assert extent(v)[0] >= MIDDLE - 2048 and extent(v)[1] <= MIDDLE + 2048
    use(v, draw)


def blob(draw: Draw) -> None:
    shape, strides = draw.layout()
    freed: list[int] = []
    try:
        tensor = from_blob(
            draw.or_junk(draw.pointer()),
            draw.or_junk([draw.or_junk(size) for size in shape]),
            strides=draw.or_junk(strides),
            dtype=draw.or_junk(draw.pick(DTYPES)),
            device=draw.or_junk(draw.pick(DEVICES)),
            deleter=freed.append,
        )
    except ValueError:
        assert not freed
        return
    use(view(tensor), draw)
    del tensor
    assert len(freed) == 1


def specs(draw: Draw) -> None:
    def axis() -> object:
        return draw.or_junk(draw.pick([None, "M", "N", draw.number()]))

    with refusals():
        signature = Signature(
            **{
                f"x{i}": Spec(
                    draw.or_junk(draw.pick([None, "uint8", DTYPES[:2], draw.pick(DTYPES)])),
                    draw.or_junk([axis() for _ in draw.axes()]),
                    contiguous=draw.rarely(),
                    align=draw.or_junk(draw.number()),
                    device=draw.or_junk(draw.pick([None, *DEVICES])),
                    writes=draw.rarely(),
                    optional=True,
                )
                for i in range(draw.between(0, 3))
            }
        )
        layouts = [draw.layout() for _ in range(3)]
        arrays = [view(BLOCK).view(shape=shape, strides=strides) for shape, strides in layouts]
        with contextlib.suppress(TypeError):
            bound = signature.bind(*arrays[: draw.between(0, 3)])
            assert set(bound.dims) <= {"M", "N"} and len(bound.ptrs) == len(bound.views)


def text(draw: Draw, depth: int = 0) -> str:
    """Mostly well formed, with a few stray tokens or bytes."""
    if draw.rarely():
        return str(draw.pick([*STRAY, draw.bytes.ConsumeUnicode(6)]))
    if depth > 5 or draw.bytes.ConsumeBool() is False:
        return str(draw.pick([*WORDS, draw.number()]))
    form = draw.pick(FORMS)
    return str(form.format(*(text(draw, depth + 1) for _ in range(form.count("{}")))))


def language(draw: Draw) -> None:
    """The parser and the compiler, and then the real call beside the traced one."""
    condition, axis, stride, wanted = (text(draw) for _ in range(4))
    try:
        with warnings.catch_warnings(action="error", category=SyntaxWarning):
            signature = Signature(
                condition if draw.rarely() else f"({condition}) != 0",
                x=Spec(shape=("*B", "M", "N"), strides=(..., "ld", None), copy=draw.rarely()),
                y=Spec(like="x", optional=True),
                k=int | None,
                flag=bool,
                out=Spec(
                    like="x",
                    shape=(f"({axis}) % 5", 2),
                    strides=(None, f"({stride}) % 5" if draw.rarely() else None),
                    allocate=wanted if draw.rarely() else True,
                ),
            )
    except ValueError:
        return
    x = torch.empty([draw.between(0, 3) for _ in range(draw.between(2, 4))])[..., :2]
    named = {"x": x, "y": draw.pick([None, x]), "k": draw.pick([None, draw.number()])}
    named["flag"] = draw.bytes.ConsumeBool()
    real = traced = "refused"
    with contextlib.suppress(ValueError):
        real = getattr(signature.bind(**named).outputs[0], "shape", None)
    with contextlib.suppress(ValueError):
        traced = getattr(new_outputs(signature._rules, named, ["out"])[0], "shape", None)
    assert real == traced, (signature, named)


LAUNCHED = Signature(
    x=Spec(shape=("*B", "M", "N"), strides=(..., "ld", None)),
    y=Spec(like="x", optional=True),
    k=int | None,
    flag=bool,
    a=float,
)
NAMES = names_of((), LAUNCHED._parameters)
OPERANDS = ["x", "y", "a", "dtype(x)", "float", "nullptr", "true", "[M, N]", "dim3(1)", "<", ">>>"]
OPERANDS += [
    "cast(x)",
    "scalar_t(y)",
    "0.5f",
    "multiprocessors",
    "itemsize(y)",
    "::N",
    "ns::kSize",
    "!flag",
]
NESTINGS = [
    "struct(in={}, b={})",
    "[{}, {}]",
    "Traits<{}, {}>::type",
    "sizeof({})",
    "aligned(x, {})",
]
NESTINGS += ["tensor_map(x, box=[{}], swizzle={})", "{} / sqrt({})", "a ** {} if {} else 1.5"]
ATTRIBUTES = ["", "", ", cluster=[2, M]", ", cooperative=True", ", programmatic=1"]
HEADS = ["", "", "if {}: ", "elif {}:\n  ", "else: "]


def operand(draw: Draw, depth: int = 0) -> str:
    kind = draw.between(0, 5)
    if kind == 5 and depth < 3:
        return draw.pick(NESTINGS).format(operand(draw, depth + 1), operand(draw, depth + 1))
    return draw.pick(OPERANDS) if kind >= 3 else text(draw)


def launch(draw: Draw) -> None:
    """The parser, and then the extension's reading of its records."""

    def items(least: int, most: int) -> str:
        return ", ".join(operand(draw) for _ in range(draw.between(least, most)))

    written = ""
    for _ in range(draw.between(1, 3)):
        written += draw.pick(HEADS).format(text(draw))
        written += draw.bytes.ConsumeUnicode(6) if draw.rarely() else "space::kernel"
        if draw.bytes.ConsumeBool():
            written += f"<{items(0, 2)}>"
        written += f"<<<{items(2, 3)}{draw.pick(ATTRIBUTES)}>>>({items(0, 4)})"
        written += draw.pick(["\n", ";", "\n  "])
    if draw.rarely():
        at = draw.between(0, len(written))
        stray = draw.pick([*STRAY, ";", "]", "/*", "{"])
        written = written[:at] + stray + written[at + draw.between(0, 2) :]
    try:
        with warnings.catch_warnings(action="error", category=SyntaxWarning):
            launches = parse_launches((written,), NAMES)
    except ValueError:
        return
    for one in launches:
        # These are the only parts of the text that reach the compiler.
        parts = (p if isinstance(p, str) else "0" for p in one.template + one.shared_in_cpp)
        cpp = one.kernel + "".join(parts)
        assert cpp.isascii() and not re.search(r"""[;{}#"'\\\n]|//|/\*""", cpp), written
        members = [step for each in one.operands for step in each.path if isinstance(step, str)]
        assert all(re.fullmatch(r"\w+", name, re.ASCII) for name in members), written
    _native.cuda_kernels(SimpleNamespace(name="fuzz", launches=launches))


def one_input(data: bytes) -> None:
    draw = Draw(data)
    draw.pick([capsule, interface, blob, specs, language, launch])(draw)


if __name__ == "__main__":
    atheris.Setup(
        [sys.argv[0], "-rss_limit_mb=3072", "-len_control=0", "-max_len=256", *sys.argv[1:]],
        one_input,
    )
    atheris.Fuzz()
