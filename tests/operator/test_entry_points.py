import copy

import pytest
import torch
from entry_points import ENTRIES
from operators import RELEASE

each_entry = pytest.mark.parametrize("name", ENTRIES)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def listed(value):
    return [value] if isinstance(value, torch.Tensor) else value


def assert_agrees(run, name, arguments):
    """In what it returns, and in what it leaves in its arguments."""
    theirs = copy.deepcopy(arguments)
    torch.testing.assert_close(run(**arguments), ENTRIES[name].reference(**theirs))
    arrays = [key for key, value in theirs.items() if isinstance(value, torch.Tensor | list)]
    torch.testing.assert_close([arguments[key] for key in arrays], [theirs[key] for key in arrays])


def test_there_are_twenty_and_one_backward_pass():
    assert len(ENTRIES) == 21


@each_entry
def test_in_eager_code(name):
    for arguments in ENTRIES[name].calls(5):
        assert_agrees(ENTRIES[name].operator, name, arguments)


@each_entry
def test_in_compiled_code(name):
    operator, _, calls = ENTRIES[name]
    compiled = torch.compile(lambda **named: operator(**named), fullgraph=True, dynamic=True)
    if name in ("attention", "sample"):  # These are tagged as random.
        compiled = torch.no_grad()(compiled)
    for arguments in calls(5):
        assert_agrees(compiled, name, arguments)
    # The first size may have been equal to another by chance, which torch takes to be a rule.
    for size, stance in (7, "default"), (11, "fail_on_recompile"):
        with torch.compiler.set_stance(stance):
            for arguments in calls(size):
                assert_agrees(compiled, name, arguments)


# The inputs that have a gradient, and how many of the outputs do.
TRAINED = {
    "add_norm": ("x residual weight", 2),
    "swiglu": ("a b", 1),
    "rotary": ("q k", 2),
    "attention": ("q k v", 1),
    "roi_pool": ("x", 1),
    "grouped_matmul": ("left right", 2),
}


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("name", TRAINED)
def test_gradients(name, is_compiled):
    (operator, reference, calls), (trained, count) = ENTRIES[name], TRAINED[name]
    is_whole = name != "attention" or RELEASE >= (2, 14)  # That one is tagged as random.
    compiled = torch.compile(
        lambda **named: operator(**named), fullgraph=is_whole, dynamic=True, backend="aot_eager"
    )
    for arguments in calls(5)[:2]:
        inputs = [one.requires_grad_() for key in trained.split() for one in listed(arguments[key])]
        runs = compiled if is_compiled else operator, reference
        losses = [sum(y.sin().sum() for y in listed(run(**arguments))[:count]) for run in runs]
        ours, theirs = (torch.autograd.grad(loss, inputs) for loss in losses)
        torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


@each_entry
def test_opcheck(name):
    """Of whichever operators each call reaches."""
    reached = []

    class Recorder(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if getattr(function, "namespace", None) == "entry":
                reached.append((function, args, kwargs))
            return function(*args, **kwargs or {})

    for arguments in ENTRIES[name].calls(5):
        with Recorder():
            ENTRIES[name].operator(**arguments)
    assert reached
    for call in reached:
        assert set(torch.library.opcheck(*call).values()) == {"SUCCESS"}
