"""A kernel's source, its options for the compiler, and the user's headers that it includes."""

import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

_DIRECTIVE = re.compile(
    rb"(?:#[ \t]*include(?:_next)?\b|__has_include[ \t]*\()[ \t]*(.?)([^\">\r\n]*)"
)
_FOLDER = re.compile(r"(?:-I|--include-path[= ])\s*(.+)")
_PRE_INCLUDE = re.compile(r"(?:-include|--pre-include)[= ]\s*(.+)")
_ARCHITECTURE = re.compile(r"-arch\b|--gpu-architecture\b|-gencode\b")


class Source(NamedTuple):
    text: str
    name: str  # For the compiler's messages. Its folder is searched for includes.
    options: tuple[str, ...]

    def digest_of_headers(self) -> str | None:
        """Of each file that an #include could mean. None if a macro names one."""
        folders = [Path(found[1]) for one in self.options if (found := _FOLDER.fullmatch(one))]
        forced = "".join(
            f'#include "{m[1]}"\n' for m in map(_PRE_INCLUDE.fullmatch, self.options) if m
        )
        pending = [(Path(self.name).parent, (forced + self.text).encode(errors="replace"))]
        seen: set[Path] = set()
        digest = hashlib.sha256()
        while pending:
            own_folder, text = pending.pop()
            for opening, name in _DIRECTIVE.findall(text):
                if opening not in (b'"', b"<"):
                    return None
                for place, folder in enumerate([own_folder, *folders]):
                    path = (folder / os.fsdecode(name)).resolve()
                    if os.path.isfile(path):
                        contents = b"" if path in seen else path.read_bytes()
                        digest.update(repr((place, name, contents)).encode())
                        pending.append((path.parent, contents))
                        seen.add(path)
        return digest.hexdigest()


def _parse_options(options: object) -> tuple[str, ...]:
    given = options.split() if isinstance(options, str) else options or ()
    listed = list(given) if isinstance(given, Iterable) and not isinstance(given, dict) else [given]
    parsed: list[str] = []
    for one in listed:
        if not isinstance(one, str | os.PathLike):
            raise ValueError("options is a list of NVRTC's options, such as ['--use_fast_math']")
        if parsed and parsed[-1] in ("-I", "-D", "-U"):
            parsed[-1] += os.fspath(one)
        else:
            parsed.append(os.fspath(one).strip())
        if _ARCHITECTURE.match(parsed[-1]):
            raise ValueError(
                f"leave out the option {parsed[-1]}: each device gets code for its own architecture"
            )
    # The compiler runs later, perhaps in another working directory.
    return tuple(
        f"-I{Path(m[1]).absolute()}" if (m := _FOLDER.fullmatch(one)) else one for one in parsed
    )


def read_source(source: object, operator: str, options: object) -> Source:
    if isinstance(source, str) and re.fullmatch(r"[^\n;]*\.cuh?", source):
        source = Path(source)
    if isinstance(source, os.PathLike):
        path = Path(source).absolute()
        text, name = path.read_text("utf-8", errors="replace"), str(path)
    elif isinstance(source, str):
        text, name = source.replace("\r\n", "\n"), f"{operator.partition('::')[2]}.cu"
    else:
        raise ValueError(f"the source must be CUDA C++ or the Path of a file, got {source!r:.50}")
    if "\0" in text:
        raise ValueError(f"{name} has a NUL character; save it as UTF-8")
    return Source(
        text.removeprefix("\N{ZERO WIDTH NO-BREAK SPACE}") + "\n", name, _parse_options(options)
    )
