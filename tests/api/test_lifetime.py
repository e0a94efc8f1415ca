import gc
import sys
import weakref

import numpy as np
import pytest
import torch
from modes import Plain, as_subclass, in_every_mode
from support import bytes_through, run_quietly

from torchbridge import Signature, Spec, from_blob, view

either_access = pytest.mark.parametrize("readonly", [False, True])
EXPORTS = {
    "numpy": lambda v: v.numpy(),
    "dlpack": np.from_dlpack,
    "buffer": memoryview,
    "interface": np.asarray,
    "to_torch": lambda v: v.to_torch(),
    "view": view,
    "reinterpreted": lambda v: v.view(shape=(-1,)),
    "bound": Signature(x=Spec()).bind,
}


def watched():
    """A tensor, and a list that says when its memory is freed."""
    memory, freed = np.arange(8.0), []
    return from_blob(
        memory.ctypes.data, 8, dtype="float64", owner=memory, deleter=freed.append
    ), freed


def test_a_view_keeps_its_source():
    t, freed = watched()
    v, source = view(t), weakref.ref(t)
    del t
    assert source() is v.exporting_obj
    del v
    assert (source(), len(freed)) == (None, 1)


@either_access
@pytest.mark.parametrize("replace", ["data", "set_", "twice", "swap"])
@in_every_mode
def test_replacing_the_tensors_memory_leaves_the_old_alive(replace, readonly, mode):
    t, freed = watched()
    with mode():
        v = view(t, readonly=readonly)
    if replace == "set_":
        t.set_()
    elif replace == "swap":
        torch.utils.swap_tensors(t, torch.zeros(3))
    else:
        for _ in range(1 + (replace == "twice")):
            t.data = torch.zeros(8, dtype=torch.float64)
    assert not freed
    assert bytes_through(v) == np.arange(8.0).tobytes()
    v.release()
    assert len(freed) == 1


@pytest.mark.parametrize("export", EXPORTS)
@pytest.mark.parametrize("kind", [torch.Tensor, Plain])
def test_an_export_owns_the_storage(export, kind):
    t, freed = watched()
    t = t if kind is torch.Tensor else as_subclass(t, kind)
    with view(t) as v:
        exported = EXPORTS[export](v)
    t.data = torch.zeros(5)
    del t, v
    assert not freed
    assert np.asarray(exported.views[0] if export == "bound" else exported).tolist() == [*range(8)]
    del exported
    assert len(freed) == 1


def test_an_interface_consumer_holds_only_the_view():
    t, freed = watched()
    with view(t) as v:
        v.__array_interface__
    del t
    assert not freed
    del v
    assert len(freed) == 1


@either_access
@pytest.mark.parametrize("start", [0, 3])
@pytest.mark.parametrize("move", ["grow", "free", "shrink", "share"])
def test_moved_memory_is_never_handed_out(move, start, readonly):
    t = torch.ones(64)
    v, bound = view(t[start:], readonly=readonly), EXPORTS["bound"](t[start:])
    if move == "grow":
        t.resize_(10**6)
    elif move == "share":
        t.share_memory_()
    else:
        t.untyped_storage().resize_(0 if move == "free" else 16)
    for use in (lambda v: v.ptr, lambda _: bound.ptrs, lambda v: v.__array_interface__):
        with pytest.raises(BufferError, match="resized or moved"):
            use(v)
    for export in EXPORTS.values():
        with pytest.raises(BufferError, match="resized or moved"):
            export(v)
    assert "ptr=moved" in repr(v)


def test_shape_and_strides_are_a_snapshot():
    t = torch.ones(2, 3)
    v, address = view(t), t.data_ptr()
    t.t_().unsqueeze_(0).resize_(1)
    assert (v.ptr, v.shape, v.strides) == (address, (2, 3), (3, 1))


def test_use_after_release():
    t = torch.ones(2)
    before = sys.getrefcount(t)
    with view(t) as v:
        assert sys.getrefcount(t) > before
    assert sys.getrefcount(t) == before
    v.release()
    assert repr(v) == "StridedView(released)"
    for name in (name for name in dir(v) if name[0] != "_" and name != "release"):
        with pytest.raises(BufferError, match="released"):
            getattr(v, name)()
    for use in (*EXPORTS.values(), type(v).__enter__):
        with pytest.raises(BufferError, match="released"):
            use(v)


class Bytes(bytearray):
    pass


class Array(np.ndarray):
    pass


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.ones(2),
        lambda: torch.nn.Parameter(torch.ones(2)),
        lambda: as_subclass(torch.ones(2), Plain),
        lambda: Bytes(4),
        lambda: np.ones(2).view(Array),
    ],
)
@pytest.mark.parametrize(
    "hold", [view, lambda x: view(x, readonly=True), lambda x: view(view(x)), EXPORTS["bound"]]
)
def test_a_cycle_is_collected(make, hold):
    source = make()
    source.held = hold(source)
    alive = weakref.ref(source)
    del source
    gc.collect()
    assert alive() is None


def test_weak_references_die_with_the_view():
    t = torch.ones(2)
    dead = weakref.ref(view(t))
    reused = view(t)
    assert dead() is None
    assert weakref.ref(reused)() is reused


def test_a_long_chain_of_exports_does_not_overflow_the_stack():
    links = [
        "view(x)",
        "view(x).view(shape=(2,))",
        "view(view(x).__dlpack__())",
        "view(view(x).to_torch())",
        "view(x).numpy()",
        "np.asarray(view(x))",
        "np.from_dlpack(view(x))",
        "torch.from_dlpack(view(x))",
        "memoryview(view(x))",
        "to_torch(view(x))",
        "to_torch(view(x).numpy())",
        "imported_by_table(view(x))",
        "bind(x).views[0]",
        "np.asarray(bind(x).views[0])",
        "from_blob(view(x).ptr, 2, dtype='float32', owner=x)",
    ]
    # A thread with a small stack needs a shorter chain than the main thread would.
    program = f"""
        import faulthandler, threading, weakref, numpy as np, torch
        from sources import bind, imported_by_table
        from torchbridge import from_blob, to_torch, view
        def chain(link):
            step, x = eval("lambda x: " + link), np.ones(2, np.float32)
            first = weakref.ref(x)
            for _ in range(30_000):
                x = step(x)
            del x
            print(link, first() is None, flush=True)
        faulthandler.enable()
        threading.stack_size(2**20)
        for link in {links}:
            thread = threading.Thread(target=chain, args=[link])
            thread.start()
            thread.join()
    """
    assert run_quietly(program).splitlines() == [f"{link} True" for link in links]


@in_every_mode
@pytest.mark.parametrize("through", [lambda v: v, view, lambda v: v.view(dtype="int32")])
def test_mark_modified_makes_autograd_refuse(through, mode):
    y = torch.ones(3, requires_grad=True).exp()
    v = through(view(y))
    with mode():
        v.mark_modified()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_mark_modified_where_autograd_has_no_part():
    with torch.inference_mode():
        inference = torch.ones(2)
    assert view(inference).mark_modified() is view(np.ones(2)).mark_modified() is None
    with pytest.raises(BufferError, match="read-only"):
        view(torch.ones(2), readonly=True).mark_modified()
