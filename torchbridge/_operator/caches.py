"""The compiler's caches know an operator only by its name, and must be told of the rest."""

import functools
import hashlib
import re
import secrets
from typing import Any

import torch

from .._names import find, require
from .._release import VERSION

_OURS = r"\|torchbridge:\w+"
_ONCE = r"\|torchbridge-once:\w+"


@functools.lru_cache(maxsize=1)
def _digest(identities: tuple[Any, ...]) -> str:
    return hashlib.sha256(repr((VERSION, sorted(map(repr, identities)))).encode()).hexdigest()[:32]


def stamp(identities: tuple[Any, ...]) -> None:
    """For those on disk. Each trace calls it, since the program may have set a tag of its own."""
    require("tracing an operator")
    config = find("compiler.config")
    config.cache_key_tag = (
        f"{re.sub(_OURS, '', config.cache_key_tag)}|torchbridge:{_digest(identities)}"
    )


def note_gradient() -> None:
    """For a trace of torch.ops that needs a backward function, which may read and call anything.

    Torch searches one cache after Dynamo's trace, and a tag that is never repeated misses that. It
    then traces the backward pass by make_fx, and the next cache goes by that graph, so it is safe.
    """
    config = find("compiler.config")
    is_in_make_fx = find("fx.experimental.proxy_tensor.get_proxy_mode", bool)()
    once = "" if is_in_make_fx else f"|torchbridge-once:{secrets.token_hex(8)}"
    config.cache_key_tag = re.sub(_ONCE, "", config.cache_key_tag) + once


def forget_kernels(handle: Any) -> None:
    """A tracer remembers that an operator had no gradient, until the operator gets a new rule."""
    handle.py_impl(type("Unused", (torch.Tensor,), {}))(None)
