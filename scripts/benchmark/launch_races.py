"""Whole launches of a small CUDA kernel: the checks, the output and the driver's call."""

import ctypes
import functools
from typing import Any

import torch
from cuda.bindings import driver
from timing import Race

from torchbridge import Signature, Spec

CUDA = [
    Race("a decorated launch; the same by hand", "add(p, q)", "add_by_hand(p, q)"),
    Race("a decorated launch; the bare launch alone", "add(p, q)", "bare()"),
    Race("as `Signature.op`; by hand as `custom_op`", "add_op(p, q)", "add_custom_op(p, q)"),
    Race("as `Signature.op`; `torch.add`", "add_op(p, q)", "torch_add(p, q)"),
]

# out[i] = x[i] + y[i]. The driver compiles PTX itself, so this needs no toolkit.
PTX = b"""
.version 7.0
.target sm_75
.address_size 64
.visible .entry add(.param .u64 x, .param .u64 y, .param .u64 out, .param .u32 count) {
  .reg .pred past_the_end;
  .reg .u32 i, block, width, n;
  .reg .u64 offset, base;
  .reg .f32 a, b;
  mov.u32 block, %ctaid.x;
  mov.u32 width, %ntid.x;
  mov.u32 i, %tid.x;
  mad.lo.u32 i, block, width, i;
  ld.param.u32 n, [count];
  setp.ge.u32 past_the_end, i, n;
  @past_the_end ret;
  mul.wide.u32 offset, i, 4;
  ld.param.u64 base, [x];
  add.u64 base, base, offset;
  ld.f32 a, [base];
  ld.param.u64 base, [y];
  add.u64 base, base, offset;
  ld.f32 b, [base];
  add.f32 a, a, b;
  ld.param.u64 base, [out];
  add.u64 base, base, offset;
  st.f32 [base], a;
  ret;
}
"""
BLOCK = 256
TYPES = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint


@functools.cache
def kernel() -> Any:
    status, module = driver.cuModuleLoadData(PTX + b"\0")
    assert not status, status
    status, function = driver.cuModuleGetFunction(module, b"add")
    assert not status, status
    return function


def launch(stream: int, x: int, y: int, out: int, count: int) -> None:
    blocks, arguments = -(-count // BLOCK), ((x, y, out, count), TYPES)
    (status,) = driver.cuLaunchKernel(kernel(), blocks, 1, 1, BLOCK, 1, 1, 0, stream, arguments, 0)
    assert not status, status


vector = Spec("float32", "N", contiguous=True, index="int32", device="cuda")
signature = Signature(
    "N > 0", x=vector, y=vector, out=Spec(like="x", allocate=True, contiguous=True)
)


def add(x: Any, y: Any, out: Any = None, *, N: int) -> None:
    launch(x.stream, x.ptr, y.ptr, out.ptr, N)


def add_by_hand(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """It takes the arguments' device to be current, and so does less than the decorator."""
    assert x.dtype == y.dtype == torch.float32 and x.is_cuda and x.device == y.device
    (count,) = x.shape
    assert y.shape == (count,) and 0 < count < 2**31 and x.is_contiguous() and y.is_contiguous()
    out = torch.empty_like(x)
    launch(
        torch.cuda.current_stream().cuda_stream, x.data_ptr(), y.data_ptr(), out.data_ptr(), count
    )
    return out


def cuda_names() -> dict[str, Any]:
    p, q, out = (torch.randn(1000).cuda() for _ in range(3))
    forms = {
        "add": signature(add),
        "add_op": signature.op("launches::add")(add),
        "add_by_hand": add_by_hand,
        "add_custom_op": torch.library.custom_op("launches::by_hand", add_by_hand, mutates_args=()),
        "torch_add": torch.add,
    }
    if torch.cuda.get_device_name() != "CUDA stand-in":  # That computes nothing.
        for name, form in forms.items():
            p.normal_()  # Or an output could be right because its memory held the last one.
            assert torch.equal(form(p, q).cpu(), p.cpu() + q.cpu()), f"{name} is wrong"
    bare = functools.partial(launch, 1, p.data_ptr(), q.data_ptr(), out.data_ptr(), len(p))
    return forms | {"p": p, "q": q, "kept_out": out, "bare": bare}
