"""Takes each given name out of torch, in a child process of its own, and uses torchbridge there.

Prints, as JSON, what went wrong for each name, and which features were refused by name.
"""

import contextlib
import ctypes
import functools
import gc
import inspect
import json
import os
import re
import sys
import traceback
import types
import warnings

import numpy as np
import torch
import torch._dynamo  # Once, since a trace would load it in each child.
from torch.fx.experimental.proxy_tensor import make_fx

RELEASE = str(torch.__version__).partition("+")[0]
DTYPES = {d for d in vars(torch).values() if isinstance(d, torch.dtype) and ".q" not in str(d)}
# Torch makes these on first use, with names that may be gone by then.
torch.ops.aten.record_stream.default, torch.ops.aten.is_set_to.default


class Plain(torch.Tensor):
    pass


class Wrapper(torch.Tensor):
    @classmethod
    def __torch_dispatch__(cls, *_, **__):
        raise NotImplementedError


class Gone:
    def __get__(self, *_):
        raise AttributeError("this name was removed")


forget_lookups = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyType_Modified", ctypes.pythonapi))


def remove(name):
    """Returns a context whose exit puts it back."""
    *path, last = name.split(".")
    parent, undo = functools.reduce(getattr, path, torch), contextlib.ExitStack()
    if isinstance(parent, types.ModuleType):
        undo.callback(setattr, parent, last, getattr(parent, last))
        vars(parent).pop(last, None)
        undo.callback(sys.modules.update, sys.modules.copy())
        sys.modules[f"torch.{name}"] = None
    elif isinstance(parent, type):  # The class may be immutable, and the name inherited.
        members = gc.get_referents(vars(parent))[0]
        undo.callback(forget_lookups, parent)
        undo.callback(members.__setitem__, last, inspect.getattr_static(parent, last))
        members[last] = Gone()
        forget_lookups(parent)
    else:  # It makes its attributes on demand.

        def others(self, wanted):
            return Gone().__get__() if wanted == last else getattr(parent, wanted)

        stand_in = type("Without", (), {"__getattr__": others})()
        setattr(functools.reduce(getattr, path[:-1], torch), path[-1], stand_in)
    return undo


def exact_cases():
    """Each tensor with the right answers, made while torch is whole."""
    grid = torch.arange(24.0).view(4, 6)
    tensors = [grid, grid.t()[1:, ::2], torch.nn.Parameter(grid[1]), grid.as_subclass(Plain)]
    tensors += [grid[:0].as_subclass(Plain), torch.tensor(1j)]
    tensors += [torch.zeros(16, dtype=torch.uint8).view(dtype) for dtype in DTYPES]
    if torch.cuda.is_available():
        tensors.append(torch.empty(4, 6, device="cuda")[1:])
    return [(t, (t.data_ptr(), t.shape, t.stride(), t.dtype, t.device)) for t in tensors]


def refused_cases():
    lazy, shrunk = torch.tensor([1 + 2j]).conj(), torch.ones(64)
    shrunk.untyped_storage().resize_(16)
    return [
        *(lazy, lazy.imag, lazy.imag.as_subclass(Plain), shrunk, torch.ones(2, device="meta")),
        *(torch.Tensor._make_wrapper_subclass(Wrapper, shape) for shape in [(3,), (0,)]),
        *(torch.nn.UninitializedParameter(), torch.eye(2).to_sparse(), torch.eye(2).to_mkldnn()),
        torch.nested.nested_tensor([torch.ones(2), torch.ones(3)]),
        torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8),
    ]


def features():
    """Each takes the package, and returns whether the result is right."""
    x, array = torch.arange(4.0), np.arange(4, dtype="f4")
    cpu_stream = torch.cpu.Stream()

    def output(bridge, dtype, **rules):
        spec = bridge.Spec(dtype, 3, allocate=True, **rules)
        return bridge.Signature(out=spec).bind().views[0]

    def doubler(bridge):
        signature = bridge.Signature(
            x=bridge.Spec(shape="N", strides="s"), out=bridge.Spec(like="x", allocate=True)
        )
        return signature(lambda x, out=None: None), signature

    def copied(bridge, source):
        signature = bridge.Signature(x=bridge.Spec(contiguous=True, copy=True))
        return signature.bind(source).views[0].numpy().tolist()

    def counted(bridge):
        out = bridge.Spec("int8", "kept<=N", allocate=True)
        return bridge.Signature(x=bridge.Spec(shape="N"), out=out)

    def writes(bridge):
        before = x._version
        bridge.Signature(x=bridge.Spec(writes=True)).bind(x)
        return x._version > before

    found = {
        "writes": writes,
        "to_torch": lambda b: b.to_torch(x).tolist() == b.to_torch(array).tolist(),
        "copy": lambda b: b.to_torch(array[::-1], copy=True).tolist() == [3, 2, 1, 0],
        "complex output": lambda b: output(b, "complex64").shape == (3,),
        "aligned output": lambda b: output(b, "int8", align=4096).ptr % 4096 == 0,
        "fill": lambda b: output(b, "int8", fill=3).numpy().tolist() == [3] * 3,
        "fill by parts": lambda b: (
            output(b, "float8_e5m2", fill=1).view(dtype="uint8").numpy()[0] == 60
        ),
        "copied input": lambda b: copied(b, x[::2]) == [0, 2] and copied(b, array[::-2]) == [3, 1],
        "counted rows": lambda b: counted(b)(lambda x, out: 2)(x).size() == (2,),
        "pinned": lambda b: not b.view(x).is_device_accessible,
        "host stream": lambda b: b.view(x, stream=cpu_stream).stream is None,
        "decorator": lambda b: b.view(doubler(b)[0](x)).shape == (4,),
    }
    if not torch.cuda.is_available():
        return found
    g, side, generic = torch.empty(4, device="cuda"), torch.cuda.Stream(), torch.Stream("cuda")
    handles, address = (side.cuda_stream, generic.native_handle), g.data_ptr()
    last = torch.empty(4, device=f"cuda:{torch.cuda.device_count() - 1}")

    def on(bridge, stream, handle, tensor=g):
        with bridge.view(tensor, stream=stream) as view:
            return view.stream == handle

    def foreign(bridge, dtype):
        tensor = bridge.from_blob(address, 4, dtype=dtype, device="cuda")
        return bridge.view(tensor).ptr == address

    return found | {
        "CUDA stream": lambda b: on(b, side, handles[0]),
        "generic stream": lambda b: on(b, generic, handles[1]),
        "stream handle": lambda b: on(b, handles[0], handles[0]),
        "device memory": lambda b: foreign(b, "float32") and foreign(b, "bits8"),
        "copy on a stream": lambda b: b.view(b.to_torch(g, stream=handles[0], copy=True)).size == 4,
        "another device": lambda b: b.view(doubler(b)[0](last)).device == b.view(last).device,
    }


def check_views(bridge, exact, refused, read_only):
    for tensor, expected in exact:
        view = bridge.view(tensor)
        assert (view.ptr, view.shape, view.strides, view.torch_dtype, view.device) == expected
    assert bridge.view(read_only).readonly
    for tensor in refused:
        try:
            bridge.view(tensor)
        except BufferError as error:
            assert type(error) is BufferError, error
        else:
            raise AssertionError(f"a {type(tensor)} was not refused")
    tensor = torch.arange(4.0)
    view = bridge.view(tensor)
    tensor.data = exact[0][0]
    assert ctypes.c_float.from_address(view.ptr + 4).value == 1


def try_without(name):
    exact, refused, uses = exact_cases(), refused_cases(), features()
    read_only = torch.utils.dlpack.ReadOnlyTensorWrapper(torch.ones(2))
    refusals = []
    with remove(name), warnings.catch_warnings(action="error"):
        import torchbridge

        check_views(torchbridge, exact, refused, read_only)

    def traced(x):
        """The tracer itself may need the name, so it is gone only for the view."""
        with remove(name), warnings.catch_warnings(record=True, action="always") as caught:
            torchbridge.view(x)
        assert caught, "a traced view gave no warning"

    if name.startswith(("fx", "jit", "overrides", "Tensor.numel")):
        make_fx(traced)(torch.ones(2))
    remove(name)
    for feature, use in uses.items():
        try:
            assert use(torchbridge), f"{feature} gave a wrong result"
        except RuntimeError as error:
            if f"torch {RELEASE}" not in str(error) or not re.search(
                rf"no torch\.[\w.]*\b{name.rpartition('.')[2]}\b", str(error)
            ):
                raise
            refusals.append(feature)
        except (AttributeError, ImportError, NameError) as error:
            # Torch's own Python code may miss the name, which a real release would have mended.
            files = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
            if not [file for file in files if file != __file__][-1].startswith(
                torch.__path__[0] + os.sep
            ):
                raise
    return refusals


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[1:]:
        if os.fork():
            assert os.wait()[1] == 0, f"the process died without {name}"
            continue
        try:
            outcome = try_without(name)
        except BaseException:
            outcome = traceback.format_exc()
        print(json.dumps([name, outcome]), flush=True)
        os._exit(0)
