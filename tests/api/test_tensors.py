"""tensors=True."""

import cloudpickle
import numpy as np
import pytest
import torch
from support import run_example, run_python
from torch import ones

from torchbridge import Signature, Spec, view

signature = Signature(
    x=Spec("float32", "N", contiguous=True, copy=True),
    total=Spec(like="x", writes=True, optional=True),
    out=Spec(like="x", allocate=True),
)


@signature(tensors=True)
def given(x, total=None, out=None):
    return x, total, out


def test_the_function_gets_the_callers_own_tensors():
    x, total = torch.nn.Parameter(ones(2)), ones(2)
    with torch.no_grad():
        found = given(x, total)
    assert found[0] is x and found[1] is total and total._version == 1
    assert (type(found[2]), found[2].shape, given(x)[1]) == (torch.Tensor, (2,), None)
    assert given(ones(4)[::2])[0].stride() == (1,)


def test_an_existing_launcher_keeps_its_result_and_its_gradient():
    launcher = Signature(x=Spec(contiguous=True))(lambda x: x * 3, tensors=True)
    x = ones(1, requires_grad=True)
    assert torch.autograd.grad(launcher(x), x)[0] == 3


def test_another_array_arrives_as_a_tensor_on_its_memory():
    array, base = np.ones(2, "f4"), torch.arange(4.0)
    x, total, _ = given(view(base).view(shape=2, offset=2), array)
    total += x
    assert array.tolist() == [3, 4]


def test_what_no_tensor_can_hold_fails_before_any_mark():
    frozen, total = np.frombuffer(bytes(8), "f4"), ones(2)
    with pytest.raises(BufferError, match="x: the array is read-only, .* pass a tensor"):
        given(frozen, total)
    assert total._version == 0


def test_it_is_kept_by_a_pickle_and_checked():
    local = signature(lambda x, total, out: type(x), tensors=True)
    assert cloudpickle.loads(cloudpickle.dumps(local))(ones(1), None) is torch.Tensor
    with pytest.raises(ValueError, match="tensors must be True or False"):
        signature(tensors="yes")


@pytest.fixture
def interpreted(monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_INTERPRET", "1")


def test_triton_kernels_train_under_its_interpreter(interpreted):
    assert "agree with torch" in run_example("triton_training.py")


def test_the_result_is_wrong_unless_the_autotuner_undoes_its_runs(interpreted):
    program = """if True:
        import triton
        autotune = triton.autotune
        triton.autotune = lambda *a, reset_to_zero=None, **k: autotune(*a, **k)
        import triton_training
        triton_training.main()
    """
    assert "Tensor-likes are not close" in run_python("-c", program, check=False).stderr
