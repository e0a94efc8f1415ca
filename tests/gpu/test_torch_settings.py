"""Torch's other allocators, and the CUDA graphs that torch.compile makes."""

import pytest
import stand_in
import torch
from operators import names
from racing import fill, side_stream, zeros
from support import ROOT, run_python
from torch.utils._python_dispatch import TorchDispatchMode

from torchbridge import Signature, Spec, to_torch


@pytest.fixture
def inductor(monkeypatch):
    """These graphs have no kernel of Triton's, whose driver cannot load on the stand-in."""
    torch.compiler.reset()
    if stand_in.ACTIVE:
        monkeypatch.setattr("torch._inductor.scheduler.has_triton", lambda: True)


def with_a_host_value(name):
    signature = Signature(
        x=Spec(device="cuda"), value=Spec(device="cpu"), out=Spec(like="x", allocate=True)
    )
    return signature.op(name, tensors=True)(lambda x, value, out: out.fill_(value.item()))


def tags_of(name):
    return getattr(torch.ops.small, name.partition("::")[2]).default.tags


def test_a_host_argument_beside_a_device_one_implies_cudagraph_unsafe():
    for device in "cuda", None, "cpu":
        signature = Signature(x=Spec(device=device, writes=True), y=Spec(device="cpu"))
        signature.op(name := next(names))(lambda x, y: None)
        assert (torch.Tag.cudagraph_unsafe in tags_of(name)) == (device != "cpu")


@pytest.mark.parametrize("cpu_first", [False, True], ids=["tagged", "too late for a tag"])
def test_reduce_overhead_sees_each_new_host_value(cpu_first, inductor):
    name = next(names)
    if cpu_first:
        on_cpu = Spec(device="cpu")
        Signature(x=on_cpu, value=on_cpu, out=Spec(like="x", device="cpu", allocate=True)).op(name)(
            lambda x, value, out: None
        )
    operator, x = with_a_host_value(name), zeros()
    compiled = torch.compile(lambda x, value: operator(x, value), mode="reduce-overhead")
    found = [compiled(x, torch.tensor([value])).cpu()[0].item() for value in (1.0, 2.0, 3.0, 4.0)]
    assert found == [1, 2, 3, 4]


def test_reduce_overhead_replays_an_operator(inductor):
    calls = []

    @Signature(x=Spec(), out=Spec(like="x", allocate=True)).op(next(names), tensors=True)
    def copied(x, out=None):
        calls.append(None)
        out.copy_(x)

    compiled = torch.compile(lambda x: copied(x), mode="reduce-overhead")
    x = torch.nn.Parameter(zeros(), requires_grad=False)  # The graph reads this one in place.
    for value in 0, 1, 2, 3, 1, 2:
        assert set(compiled(fill(x, value)).cpu().tolist()) == {value}
    assert len(calls) < 6


def test_reduce_overhead_takes_a_widely_aligned_output(inductor):
    signature = Signature(x=Spec(), out=Spec(like="x", align=4096, allocate=True))
    copied = signature.op(next(names), tensors=True)(lambda x, out: out.copy_(x))
    compiled, x = torch.compile(lambda x: copied(x), mode="reduce-overhead"), zeros()
    for value in 0, 1, 2, 3:
        result = compiled(fill(x, value))
        assert (set(result.cpu().tolist()), result.data_ptr() % 4096) == ({value}, 0)


def test_a_copy_for_another_stream_is_recorded_whatever_the_allocator(monkeypatch):
    seen = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if func is torch.ops.aten.record_stream.default:
                seen.append(args[0].data_ptr())
            return func(*args, **(kwargs or {}))

    source = zeros()
    to_torch(source, stream=side_stream(), copy=True)
    monkeypatch.setattr(torch.cuda, "get_allocator_backend", lambda: "cudaMallocAsync")
    with Watch():
        copy = to_torch(source, stream=side_stream(), copy=True)
    assert copy.data_ptr() in seen


@pytest.mark.skipif(stand_in.ACTIVE, reason="the CUDA stand-in has neither allocator")
@pytest.mark.parametrize("setting", ["backend:cudaMallocAsync", "expandable_segments:True"])
def test_another_allocator(setting, monkeypatch):
    """A control may need the default allocator's reuse of a block, so those are left out."""
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", setting)
    files = [ROOT / f"tests/gpu/test_{one}.py" for one in ("ordering", "declared_launches")]
    options = "-qx", "-p", "no:cacheprovider", "-k", "not control"
    assert " passed" in run_python("-P", "-m", "pytest", *options, *files).stdout
