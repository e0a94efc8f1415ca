"""Compiled code on disk. Each entry is a file that is replaced in one step."""

import contextlib
import hashlib
import json
import os
import uuid
from pathlib import Path

from .._release import VERSION
from . import compiler, substitutes
from .c_types import Type
from .compiler import Compiled, Kernel, Request
from .ptx import Needs
from .toolkit import toolkit

_DIGEST_SIZE = hashlib.sha256().digest_size
# These tell one release of CUDA's headers from another, and show which parts are installed.
_LANDMARKS = ("cuda_runtime_api.h", "cuda/std/__cccl/version.h", "crt/mma.h", "curand.h")


def _key(request: Request) -> str:
    """Of all that affects the code, and of no path."""
    tools, files = toolkit(), request.files
    described = request._replace(files=files._replace(cuda_folders=()))
    digest = hashlib.sha256(
        repr((VERSION, substitutes.HEADERS, tools.version, tools.size, described)).encode()
    )
    for folder in files.cuda_folders + tools.folders:
        for path in filter(os.path.isfile, (Path(folder, one) for one in _LANDMARKS)):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def _folder() -> Path | None:
    """None for a user with no home."""
    base = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return base / "torchbridge/cuda" if base.is_absolute() else None


def _packed(key: str, compiled: Compiled) -> bytes:
    contents = json.dumps(compiled[:-1]).encode() + b"\0" + compiled.image
    return hashlib.sha256(key.encode() + contents).digest() + contents


def _unpacked(key: str, entry: bytes) -> Compiled | None:
    digest, contents = entry[:_DIGEST_SIZE], entry[_DIGEST_SIZE:]
    if hashlib.sha256(key.encode() + contents).digest() != digest:
        return None
    fields, _, image = contents.partition(b"\0")
    rows, *rest = json.loads(fields)
    kernels = [
        Kernel(symbol, list(map(Type._make, types)), shared, Needs(*needs))
        for symbol, types, shared, needs in rows
    ]
    return Compiled._make([kernels, *rest, image])


def _store(path: Path, entry: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        partial.write_bytes(entry)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def compiled_for(request: Request) -> Compiled:
    """A cache that cannot be read or written only costs time."""
    if not request.files.is_complete or not (folder := _folder()):
        return compiler.compile_module(request)
    key = _key(request)
    with contextlib.suppress(OSError):
        if found := _unpacked(key, (folder / key).read_bytes()):
            return found
    compiled = compiler.compile_module(request)
    with contextlib.suppress(OSError):
        _store(folder / key, _packed(key, compiled))
    return compiled
