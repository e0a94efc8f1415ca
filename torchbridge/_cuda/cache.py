"""Compiled code on disk. cuda.core replaces a file in one step, so processes may share it."""

import contextlib
import hashlib
import json

from .._release import VERSION
from . import compiler, packages
from .compiler import Compiled, Request

_DIGEST_SIZE = hashlib.sha256().digest_size


def _key(request: Request) -> bytes:
    """Of all that affects the code. The source's name does too, by __FILE__."""
    tools = compiler.toolkit()
    described = VERSION, compiler.HEADERS, tools.version, tools.size, tools.folders, request
    return hashlib.sha256(repr(described).encode()).digest()


def _packed(key: bytes, compiled: Compiled) -> bytes:
    contents = json.dumps(compiled[:-1]).encode() + b"\0" + compiled.image
    return hashlib.sha256(key + contents).digest() + contents


def _unpacked(key: bytes, entry: bytes) -> Compiled | None:
    digest, contents = entry[:_DIGEST_SIZE], entry[_DIGEST_SIZE:]
    if hashlib.sha256(key + contents).digest() != digest:
        return None
    fields, _, image = contents.partition(b"\0")
    return Compiled._make([*json.loads(fields), image])


def compiled_for(request: Request) -> Compiled:
    """A cache that cannot be read or written only costs time."""
    open_cache = packages.load("core.utils").FileStreamProgramCache
    request = request._replace(source=request.source.with_headers())
    if not request.source.has_all_headers:
        return compiler.compile_kernel(request)
    key = _key(request)
    with contextlib.suppress(OSError), open_cache() as cache:
        if found := _unpacked(key, cache.get(key) or b""):
            return found
    compiled = compiler.compile_kernel(request)
    with contextlib.suppress(OSError), open_cache() as cache:
        cache[key] = _packed(key, compiled)
    return compiled
