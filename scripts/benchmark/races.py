"""What the benchmark times: each race, and the objects that its statements use."""

import functools
from typing import Any

import numpy as np
import torch
from cuda.core.utils import StridedMemoryView, args_viewable_as_strided_memory
from timing import Race, always

import torchbridge
from torchbridge import Signature, Spec

READ = "v.ptr; v.shape; v.strides; v.dtype"
SHAPE = (4, 5, 6)

VIEWS = [
    Race("`view(t)`; cuda.core", "view(t)", "core(t, -1)", (1.3, 1.8, 2.5)),
    Race(
        "`view(t)`, then read; cuda.core",
        f"v = view(t); {READ}",
        f"v = core(t, -1); {READ}",
        (1.5, 1.8, 2.35),
    ),
    Race("`view(t, stream=-1)`; cuda.core", "view(t, stream=-1)", "core(t, -1)", (1.3, 1.5, 2)),
    Race(
        "`view(t, readonly=True)`; cuda.core",
        "view(t, readonly=True)",
        "core(t, -1)",
        (0.3, 1.2, 1.8),
    ),
    Race("`view(t)`; tvm-ffi's `from_dlpack`", "view(t)", "tvm_from_dlpack(t)"),
    Race("`view(t)`; `t.__dlpack__()`", "view(t)", "t.__dlpack__()"),
    Race("`view(t).ptr`; `t.data_ptr()`", "view(t).ptr", "t.data_ptr()"),
    Race("a `Parameter` subclass; a plain tensor", "view(weight)", "view(t)", (0.37, 0.42, 0.67)),
    Race("a `Tensor` subclass; a plain tensor", "view(subclass)", "view(t)", (0.125, 0.18, 0.5)),
]
EXCHANGE = [
    Race(
        "`np.from_dlpack(view(t))`; `np.from_dlpack(t)`",
        "from_dl(view(t))",
        "from_dl(t)",
        (2, 3, 4),
    ),
    Race("`view(t).numpy()`; `t.numpy()`", "view(t).numpy()", "t.numpy()", always(1)),
    Race("`to_torch(a)`; `torch.from_dlpack(a)`", "to_torch(a)", "torch_from_dl(a)", always(2)),
    Race("`to_torch(a)`; `torch.from_numpy(a)`", "to_torch(a)", "from_numpy(a)"),
    Race(
        "`from_blob`; `torch.from_dlpack(a)`",
        "from_blob(address, (4, 5, 6), dtype=float32, owner=a)",
        "torch_from_dl(a)",
        always(1.5),
    ),
]
SIGNATURES = [
    Race(
        "`bind`, then `ptrs`, `dims` and `stream`; asserts by hand",
        "b = three.bind(t, u, w); b.ptrs; b.dims; b.stream",
        "three_by_hand(t, u, w)",
        (1.05, 1.1, 1.35),
    ),
    Race(
        "a decorated function; cuda.core's decorator",
        "decorated(t, u, w)",
        "core_decorated(t, u, w)",
        (1.3, 1.3, 1.8),
    ),
    Race(
        "RMSNorm with its output; the same by hand",
        "norm(x, scale, 1e-6)",
        "norm_by_hand(x, scale, 1e-6)",
        (0.75, 1.05, 1.15),
    ),
    Race(
        "the same where `x` requires grad; the same",
        "norm(leaf, scale, 1e-6)",
        "norm_by_hand(leaf, scale, 1e-6)",
    ),
    Race("`bind` of one padded row; that of two", "padded.bind(one_row)", "padded.bind(two_rows)"),
]
CUDA = [
    Race("`view(g, stream=-1)`; cuda.core", "view(g, stream=-1)", "core(g, -1)", (1.3, 1.5, 2)),
    Race(
        "`view(g).stream`; cuda.core's `ptr`", "view(g).stream", "core(g, -1).ptr", (1.2, 1.4, 1.8)
    ),
    Race("`view(g, stream=h)`; cuda.core", "view(g, stream=h)", "core(g, h)", always(1.5)),
    Race(
        "`view(g, stream=s).release()`; `g.__dlpack__(stream=h)`",
        "view(g, stream=s).release()",
        "g.__dlpack__(stream=h)",
        always(10),
    ),
    Race(
        "only `__cuda_array_interface__`; cuda.core",
        "view(interface, stream=-1)",
        "core(interface, -1)",
        always(1.2),
    ),
    Race(
        "only `__cuda_array_interface__`, with a wait; cuda.core",
        "view(interface, stream=h)",
        "core(interface, h)",
        always(1.2),
    ),
    Race(
        "only `__dlpack__`, on CUDA; cuda.core",
        "view(producer, stream=-1)",
        "core(producer, -1)",
        always(1),
    ),
    Race(
        "only `__dlpack__`, with a stream; cuda.core",
        "view(producer, stream=h)",
        "core(producer, h)",
        always(1),
    ),
    Race(
        "`bind` of three CUDA tensors; asserts by hand",
        "b = three.bind(g, g, g); b.ptrs; b.dims; b.stream",
        "three_by_hand(g, g, g)",
    ),
    Race(
        "RMSNorm on CUDA tensors; the same by hand",
        "norm(gx, gscale, 1e-6)",
        "norm_by_hand(gx, gscale, 1e-6)",
    ),
]


def same_shapes(count: int) -> Signature:
    spec = Spec("float32", ("A", "B", "C"), contiguous=True, align=16)
    return Signature(**{f"x{i}": spec for i in range(count)})


def three_by_hand(x: torch.Tensor, y: torch.Tensor, z: torch.Tensor) -> object:
    assert x.dtype == y.dtype == z.dtype == torch.float32
    a, b, c = shape = x.shape
    assert y.shape == shape and z.shape == shape
    assert x.device == y.device == z.device
    assert x.is_contiguous() and y.is_contiguous() and z.is_contiguous()
    px, py, pz = x.data_ptr(), y.data_ptr(), z.data_ptr()
    assert px % 16 == 0 and py % 16 == 0 and pz % 16 == 0
    return px, py, pz, a, b, c, torch.cuda.current_stream().cuda_stream if x.is_cuda else None


@same_shapes(3)
def decorated(x0: Any, x1: Any, x2: Any) -> object:
    return x0.ptr, x1.ptr, x2.ptr


@args_viewable_as_strided_memory((0, 1, 2))
def core_decorated(x0: Any, x1: Any, x2: Any) -> object:
    return x0.view(-1).ptr, x1.view(-1).ptr, x2.view(-1).ptr


rmsnorm = Signature(
    "D % 8 == 0",
    "ld % 8 == 0",
    x=Spec(("float16", "bfloat16"), ("T", "D"), strides=("ld", 1), align=16),
    weight=Spec(like="x", shape=("D",), contiguous=True),
    out=Spec(like="x", allocate=True, restrict=True),
)


def launch(*arguments: object) -> None:
    """Stands for the kernel, on both sides."""


def norm(x: Any, weight: Any, eps: float, out: Any = None, *, T: int, D: int, ld: int) -> None:
    launch(x.stream, x.ptr, weight.ptr, out.ptr, T, D, ld, eps)


def norm_by_hand(x: torch.Tensor, weight: torch.Tensor, eps: float) -> torch.Tensor:
    assert x.dtype in (torch.float16, torch.bfloat16) and weight.dtype == x.dtype
    rows, columns = x.shape
    ld, unit = x.stride()
    assert unit == 1 and columns % 8 == 0 and ld % 8 == 0
    assert weight.shape == (columns,) and weight.is_contiguous() and weight.device == x.device
    pointer = x.data_ptr()
    assert pointer % 16 == 0
    out = torch.empty_like(x)
    stream = torch.cuda.current_stream().cuda_stream if x.is_cuda else None
    launch(stream, pointer, weight.data_ptr(), out.data_ptr(), rows, columns, ld, eps)
    return out


class Weight(torch.nn.Parameter):
    pass


class Subclass(torch.Tensor):
    pass


@functools.cache
def cpu_names() -> dict[str, Any]:
    import tvm_ffi

    array = np.ones(SHAPE, np.float32)
    return {
        **{name: torch.ones(SHAPE) for name in "tuw"},
        "weight": Weight(torch.ones(SHAPE)),
        "subclass": torch.ones(SHAPE).as_subclass(Subclass),
        "a": array,
        "address": array.ctypes.data,
        "float32": torch.float32,
        "x": torch.ones(4, 64, dtype=torch.bfloat16),
        "scale": torch.ones(64, dtype=torch.bfloat16),
        "leaf": torch.ones(4, 64, dtype=torch.bfloat16, requires_grad=True),
        "padded": Signature("ld % 8 == 0", x=Spec(shape=("T", "D"), strides=("ld", 1))),
        "one_row": torch.ones(4, 16)[:1, :12],
        "two_rows": torch.ones(4, 16)[:2, :12],
        "view": torchbridge.view,
        "to_torch": torchbridge.to_torch,
        "from_blob": torchbridge.from_blob,
        "three": same_shapes(3),
        "decorated": decorated,
        "norm": rmsnorm(norm),
        "core": StridedMemoryView.from_any_interface,
        "tvm_from_dlpack": tvm_ffi.from_dlpack,
        "from_dl": np.from_dlpack,
        "torch_from_dl": torch.from_dlpack,
        "from_numpy": torch.from_numpy,
        "three_by_hand": three_by_hand,
        "core_decorated": core_decorated,
        "norm_by_hand": norm_by_hand,
    }


class Interface:
    def __init__(self, tensor: torch.Tensor) -> None:
        self.__cuda_array_interface__ = tensor.__cuda_array_interface__ | {
            "version": 3,
            "stream": 1,
        }


class Producer:
    """It does next to nothing itself, so that the consumer's own cost shows."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.view = torchbridge.view(tensor, stream=-1)

    def __dlpack__(
        self, *, stream: object = None, max_version: Any = None, copy: object = None
    ) -> object:
        return self.view.__dlpack__(max_version=max_version)

    def __dlpack_device__(self) -> tuple[int, int]:
        return 2, 0


def cuda_names() -> dict[str, Any]:
    tensor, stream = torch.empty(SHAPE, device="cuda"), torch.cuda.Stream()
    return {
        "view": torchbridge.view,
        "core": StridedMemoryView.from_any_interface,
        "g": tensor,
        "s": stream,
        "h": stream.cuda_stream,
        "gx": torch.empty(4, 64, dtype=torch.bfloat16, device="cuda"),
        "gscale": torch.empty(64, dtype=torch.bfloat16, device="cuda"),
        "three": same_shapes(3),
        "three_by_hand": three_by_hand,
        "norm": rmsnorm(norm),
        "norm_by_hand": norm_by_hand,
        "interface": Interface(tensor),
        "producer": Producer(tensor),
    }
