"""Interrupts calls with real signals. Run with the probe's path, it reports on each way as JSON."""

import array
import ctypes
import functools
import gc
import itertools
import json
import random
import signal
import sys
import weakref
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from capsules import Versioned, delete, table_of
from modes import Plain, as_subclass
from sources import forwarding, interface
from toolchain import import_library

from torchbridge import Signature, Spec, from_blob, to_torch, view

SIGNALS = 150
MOST_CALLS_PER_SIGNAL = 100_000


class Call:
    """`begin` makes the arguments and `end` clears up, as C code would. Neither is interrupted."""

    def __init__(self, function, *arguments, **options):
        self.function = functools.partial(function, *arguments, **options)

    def begin(self):
        return ()

    def end(self, results):
        pass


class Storm:
    """Counts how each call ended. A signal raises only while a call is under way."""

    def __init__(self):
        self.armed = self.arrived = self.raised = False
        self.delay = functools.partial(random.Random(0).uniform, 2e-5, 4e-4)
        self.counts = Counter()
        signal.signal(signal.SIGALRM, self.handle)

    def handle(self, *_):
        self.arrived = True
        if self.armed:
            self.armed, self.raised = False, True
            raise KeyboardInterrupt

    def attempt(self, call):
        # C code stores the result, so a signal that lands just after the return cannot lose it.
        results, pending = [], itertools.starmap(call.function, [call.begin()])
        self.raised = False
        try:
            self.armed = True
            results.extend(pending)
            self.armed = False
            self.counts["swallowed"] += self.raised
        except KeyboardInterrupt:
            self.counts["interrupted"] += 1
        except Exception as error:
            self.armed = False
            self.counts[f"became {type(error).__name__}"] += 1
        self.counts["returned"] += len(results)
        call.end(results)

    def run(self, call):
        for sent in range(100 * SIGNALS):
            # Where clearing up takes far longer than the call, few signals land inside it.
            if sent >= SIGNALS and self.counts["interrupted"]:
                break
            self.arrived = False
            signal.setitimer(signal.ITIMER_REAL, self.delay())
            for _ in range(MOST_CALLS_PER_SIGNAL):
                self.attempt(call)
                if self.arrived:
                    break
            assert self.arrived


def tensor():
    return torch.ones(4)


def ndarray():
    return np.ones(4, np.float32)


def bits():
    """A dtype that DLPack lacks, so it takes a longer way into torch."""
    return torch.ones(4, dtype=torch.uint8).view(torch.bits8)


class Holder:
    def __init__(self, protocols):
        vars(self).update(vars(protocols))


def by_interface():
    values = ndarray()
    return Holder(interface(values.__array_interface__, values))


def call(function, *arguments, **options):
    return lambda source, probe: Call(function, source, *arguments, **options)


def on_view(method, **options):
    return lambda source, probe: Call(getattr(view(source), method), **options)


def in_c(flags):
    return lambda source, probe: Call(probe.describe, source, getattr(probe, flags))


class Acquire(Call):
    def __init__(self, source, probe):
        super().__init__(probe.acquire, source, probe.READONLY)
        self.release = probe.on_thread

    def end(self, results):
        for _, release in results:
            self.release(*release)


class Handle(Call):
    def __init__(self, source, probe):
        super().__init__(probe.tensor_handle, source)
        self.release = probe.on_thread

    def end(self, results):
        for release in results:
            self.release(*release)


class TableExport(Call):
    def __init__(self, source, probe):
        v, self.out = view(source), ctypes.c_void_p()
        super().__init__(table_of(v).export_owned, v, self.out)

    def end(self, results):
        if results:
            delete(Versioned.from_address(self.out.value))


class TableImport(Call):
    def __init__(self, source, probe):
        self.view = view(source)
        super().__init__(table_of(self.view).import_owned)

    def begin(self):
        self.header, self.out = table_of(self.view).own(self.view), ctypes.py_object()
        return ctypes.addressof(self.header), self.out

    def end(self, results):
        if results:
            ctypes.pythonapi.Py_DecRef(self.out)
        else:
            delete(self.header)


def use_and_release(source):
    with view(source) as v:
        v.mark_modified()


signature = Signature(x=Spec("float32", "N", writes=True), y=Spec(shape="N"))

# The source, and what makes the call from it.
WAYS = {
    "view": (tensor, call(view)),
    "read-only view": (tensor, call(view, readonly=True)),
    "subclass": (lambda: as_subclass(tensor(), Plain), call(view)),
    "read-only subclass": (lambda: as_subclass(tensor(), Plain), call(view, readonly=True)),
    "complex tensor": (lambda: torch.ones(4, dtype=torch.complex64), call(view)),
    "bits": (bits, call(view)),
    "ndarray": (ndarray, call(view)),
    "buffer": (lambda: array.array("f", [1]), call(view)),
    "interface": (by_interface, call(view)),
    "producer": (lambda: Holder(forwarding(ndarray())), call(view)),
    "capsule": (ndarray, call(lambda a: view(a.__dlpack__(max_version=(1, 0))))),
    "with": (tensor, call(use_and_release)),
    "to_torch of a tensor": (tensor, call(to_torch)),
    "to_torch of an ndarray": (ndarray, call(to_torch)),
    "to_torch of bits": (bits, on_view("to_torch")),
    "to_torch's copy": (ndarray, call(to_torch, copy=True)),
    "to_torch's copy of a tensor": (tensor, call(to_torch, copy=True)),
    "numpy": (tensor, on_view("numpy")),
    "__array__": (tensor, on_view("__array__", dtype=np.float64)),
    "__dlpack__": (tensor, on_view("__dlpack__", max_version=(1, 3), stream=-1)),
    "__dlpack__'s copy": (tensor, on_view("__dlpack__", copy=True)),
    "memoryview": (tensor, call(lambda t: memoryview(view(t)))),
    "__array_interface__": (tensor, call(lambda t: view(t).__array_interface__)),
    "reinterpret": (tensor, on_view("view", dtype="int16", shape=[2, -1])),
    "mark_modified": (tensor, on_view("mark_modified")),
    "bind": (tensor, call(signature.bind, by_interface())),
    "bound views": (tensor, call(lambda t: signature.bind(t, t).views)),
    "decorator": (tensor, call(signature(lambda x, y: None), ndarray())),
    "C read": (tensor, in_c("READONLY")),
    "C write": (tensor, in_c("WRITES")),
    "C acquire": (tensor, Acquire),
    "C handle": (tensor, Handle),
    "C allocate": (tensor, lambda _, probe: Call(probe.allocate, probe.FLOAT32, (1, 0), (4,))),
    "the table's export": (tensor, TableExport),
    "the table's import": (tensor, TableImport),
    "C foreign": (by_interface, in_c("WRITES")),
}


def report(make, prepare, probe):
    """Beside the counts: references to the source gained or lost, and whether it was freed."""
    storm, source = Storm(), make()
    call = prepare(source, probe)
    storm.attempt(call)
    gc.collect()
    references = sys.getrefcount(source)
    storm.run(call)
    gc.collect()
    storm.counts["references"] = sys.getrefcount(source) - references
    owner = weakref.ref(source.untyped_storage() if torch.is_tensor(source) else source)
    del source, call
    gc.collect()
    storm.counts["leaked"] = int(owner() is not None)
    return storm.counts


def report_blob(dtype, shape, probe):
    freed = []

    def prepare(owner, probe):
        options = {"dtype": dtype, "owner": owner, "deleter": freed.append}
        return Call(from_blob, owner.ctypes.data, shape, **options)

    counts = report(ndarray, prepare, probe)
    counts["extra deletions"] = len(freed) - counts["returned"]
    return counts


def report_wrap(probe):
    def prepare(owner, probe):
        layout = probe.FLOAT32, (1, 0), (4,), None
        return Call(probe.wrap, owner.ctypes.data, *layout, True)

    counts = report(ndarray, prepare, probe)
    counts["extra deletions"] = probe.deleted() - counts["returned"]
    return counts


REPORTS = {name: functools.partial(report, *way) for name, way in WAYS.items()} | {
    "from_blob": functools.partial(report_blob, "float32", 4),
    "from_blob of bits": functools.partial(report_blob, "bits8", (2, 2)),
    "from_blob of nothing": functools.partial(report_blob, "float32", 0),
    "C wrap": report_wrap,
}

if __name__ == "__main__":
    probe = import_library(Path(sys.argv[1]))
    gc.freeze()  # Each collection then passes over torch's own objects.
    gc.disable()  # A collection's callbacks would take signals that are meant for the call.
    print(json.dumps({name: run(probe) for name, run in REPORTS.items()}))
