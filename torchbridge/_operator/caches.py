"""The compiler's caches on disk know an operator only by its name, so their key gets the rest."""

import functools
import hashlib
import re
from typing import Any

from .._names import find, require
from .._release import VERSION

_OURS = re.compile(r"\|torchbridge:\w+")


@functools.lru_cache(maxsize=1)
def _digest(identities: tuple[Any, ...]) -> str:
    return hashlib.sha256(repr((VERSION, sorted(map(repr, identities)))).encode()).hexdigest()[:32]


def stamp(identities: tuple[Any, ...]) -> None:
    """Called as an operator is traced, so that it follows any tag that the program has set."""
    require("tracing an operator")
    config = find("compiler.config")
    config.cache_key_tag = (
        f"{_OURS.sub('', config.cache_key_tag)}|torchbridge:{_digest(identities)}"
    )
