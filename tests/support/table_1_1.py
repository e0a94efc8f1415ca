"""Calls table 1.1 of the C API from plain C, through tests/native/probe_1_1.c."""

import functools
import tempfile
from typing import NamedTuple

from support import ROOT, STRICT
from toolchain import build_extension

CPU, CUDA = 1, 2
READONLY, WRITES, UNCHECKED = 1, 2, 4
INT8, FLOAT32, FLOAT64, BFLOAT16 = 0x10800, 0x12002, 0x14002, 0x11004
SPEC_FLAGS = {"writes": 1, "optional": 2, "restrict": 4, "allocate": 8, "index32": 16}
SPEC_TEXTS = "dtype", "shape", "strides", "like", "contiguous", "device"
NULL = ...


@functools.cache
def table():
    # Windows cannot delete a library that is loaded.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        return build_extension(ROOT / "tests/native/probe_1_1.c", folder, *STRICT)


class Taken(NamedTuple):
    array: dict
    owner: object
    pending: object


class Bound(NamedTuple):
    arguments: object
    arrays: tuple
    device: tuple
    stream: int


def take(array, name="x", *, dtype=0, ndim=-1, device_type=0, align=0, flags=0):
    return Taken(*table().take(array, name, dtype, ndim, device_type, align, flags))


def spec(name, *flags, align=0, **texts):
    fields = [texts.pop(field, None) for field in SPEC_TEXTS]
    assert not texts
    return name, *fields, align, sum(SPEC_FLAGS.get(flag, flag) for flag in flags)


def declare(*specs, conditions=()):
    return table().declare(specs, tuple(conditions))


def bind(signature, *arrays, stream=NULL):
    return Bound(*table().bind(signature, arrays, stream))
