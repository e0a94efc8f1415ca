"""The examples whose only argument checks are their signatures."""

import importlib
from unittest.mock import patch

import pytest
import torch
from host_cuda import needs_nvrtc
from support import run_python

from torchbridge import view


def example(name):
    return importlib.import_module(name)


@pytest.mark.parametrize("name", ["rmsnorm", "gated_activation", "rotary", "attention"])
def test_a_kernel_agrees_with_torch(name, capsys):
    torch.manual_seed(0)
    example(name).main()
    assert "agrees with torch" in capsys.readouterr().out


@pytest.mark.parametrize(
    "use", ["generate", "train", "checkpoint", "autocast", "compile", "export"]
)
def test_three_kernels_in_a_llama(use, capsys):
    pytest.importorskip("transformers")
    llama, norms = example("llama"), example("c_kernels").library
    with (
        patch.object(llama, "library", wraps=llama.library) as kernels,
        patch.object(norms, "rmsnorm", wraps=norms.rmsnorm) as norm,
    ):
        llama.main(use)
    assert capsys.readouterr().out == f"{use}: the model agrees with torch\n"
    assert norm.called and kernels.gate.called and kernels.turn.called
    assert kernels.gate_backward.called == (use != "generate")


def test_the_operators_pass_opcheck():
    for name in ("rmsnorm", "rotary", "attention"):
        example(name)
    x, weight = torch.randn(5, 16, requires_grad=True), torch.randn(8, requires_grad=True)
    q, k, v = torch.randn(3, 8, 6).split([4, 2, 2], 1)
    offsets = torch.tensor([0, 1, 3], dtype=torch.int32)
    for operator, arguments in [
        (torch.ops.example.rmsnorm, (x[:, 8:], weight, 1e-6)),
        (
            torch.ops.example.rmsnorm_into,
            (x.detach()[:, 8:], weight.detach(), 0.1, torch.ones(5, 8)),
        ),
        (torch.ops.example.rotary_, (q.clone(), k.clone(), torch.randn(3, 3))),
        (torch.ops.example.attention, (q, k, v, offsets, torch.ones(2))),
    ]:
        assert set(torch.library.opcheck(operator.default, arguments).values()) == {"SUCCESS"}


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_the_rotary_embedding_trains_in_compiled_code(backend):
    rotary = example("rotary")
    compiled = torch.compile(
        lambda qkv, a: rotary.ours(qkv * 1, a), fullgraph=True, backend=backend
    )
    torch.testing.assert_close(rotary.train(compiled), rotary.train(rotary.torchs))


def test_the_rotary_embedding_copies_neither_q_nor_k():
    rotary, qkv = example("rotary"), torch.randn(64, 8, 6, requires_grad=True) * 1
    angles, activities = torch.randn(64, 3), [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        rotary.ours(qkv, angles)
    assert "example::rotary_" in {event.name for event in profile.events()}
    assert max(event.cpu_memory_usage for event in profile.events()) < 64


TRITON_STEPS = """
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from triton_training import cross_entropy, norm

def sizes_made_by(step):
    sizes = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **kwargs)
            made = [] if func.is_view else result if isinstance(result, tuple) else [result]
            sizes.extend(one.numel() for one in made if one is not None)
            return result

    with Watch():
        step().backward()
    return sizes

x, weight = torch.randn(3, 101, requires_grad=True), torch.randn(101)
print(sizes_made_by(lambda: cross_entropy(x, torch.arange(3)).sum()).count(3 * 101))
for requires_grad in False, True:
    weight.requires_grad_(requires_grad)
    print(101 in sizes_made_by(lambda: norm(x, weight, 1e-6)[0].sum()))
"""


def test_the_triton_kernels_allocate_only_what_is_needed(monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    assert run_python("-c", TRITON_STEPS).stdout.split() == ["1", "False", "True"]


def test_the_signatures_refuse_what_the_kernels_cannot_take():
    norm, swiglu = example("rmsnorm").rmsnorm, example("gated_activation").swiglu
    rotary_, attention = example("rotary").rotary_, example("attention").attention
    x, weight, heads = torch.ones(4, 8), torch.ones(8), torch.ones(3, 4, 6)
    offsets, scales = torch.tensor([0, 3], dtype=torch.int32), torch.ones(1)
    for call, message in [
        (lambda: norm(x[:, :6], weight[:6], 0.1), "D % 4 == 0 does not hold: D = 6"),
        (lambda: norm(torch.ones(4, 9)[:, :8], weight, 0.1), "ld = 9"),
        (lambda: norm(x[:, 1:5], weight[:4], 0.1), "aligned to 16"),
        (lambda: norm(x, weight.double(), 0.1), "weight: expected dtype float32"),
        (lambda: norm(x, weight, 0.1, out=x), "does not overlap x"),
        (lambda: norm(x, weight, 0.1, out=torch.ones(8, 4).T), "out: expected C-contiguous"),
        (lambda: swiglu(torch.ones(2, 3)), "N = 3"),
        (lambda: swiglu(x, torch.ones(2, 4)), r"B = \(4,\)"),
        (lambda: rotary_(heads[:, :3], heads[:, 2:], torch.ones(3, 3)), "does not overlap k"),
        (lambda: attention(heads, heads[:, :3], heads[:, :3], offsets, scales), "H = 4 .* G = 3"),
        (lambda: attention(heads, heads, heads, offsets[:1], scales), r"B\+1 = 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@needs_nvrtc
@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_the_cuda_kernels_compile(arch, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    kernels, x = example("cuda_kernel"), torch.ones(2, 4, dtype=torch.bfloat16)
    kernels.rmsnorm.compile(x, x[0], arch=arch)
    kernels.rmsnorm_backward.compile(x, x, x[0], 1e-6, True, arch=arch)
    assert sum(one.is_file() for one in tmp_path.rglob("*")) == 2


@pytest.mark.parametrize(("dtype", "pointer"), [(torch.float32, "*fp32"), (torch.half, "*fp16")])
def test_triton_compiles_its_kernel_for_views(dtype, pointer, tmp_path, monkeypatch):
    triton = pytest.importorskip("triton")
    from triton.backends.compiler import GPUTarget
    from triton.runtime.jit import mangle_type

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    tensor = torch.ones(4, dtype=dtype)
    assert mangle_type(view(tensor)) == mangle_type(tensor) == pointer
    types = {"x": pointer, "out": pointer, "size": "i32", "half": "i32", "BLOCK": "constexpr"}
    source = triton.compiler.ASTSource(example("triton_kernel").kernel, types, {"BLOCK": 256})
    assert "st.global" in triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["ptx"]
