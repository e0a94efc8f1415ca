"""A kernel's source, its options for the compiler, and the user's headers, as first read.

The compiler gets all of the user's files from memory, under names that have no path. So it sees
just what the cache's key has, and that key is the same wherever the files are.
"""

import os
import re
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from .substitutes import HEADERS, PREFIX, keeping_macros

_GAP = r"(?:[ \t]|\\\n|/\*.*?(?:\*/|\Z))*+"
# Comments and strings are matched only so that they are skipped.
_INCLUDE = re.compile(
    r"//(?:\\\n|[^\n])*+|/\*.*?(?:\*/|\Z)"
    r'|\bR"(?P<end>\w{0,16})\(.*?(?:\)(?P=end)"|\Z)'
    r"""|"(?:\\.|[^"\\\n])*+"?|'\\?"'"""
    rf"|(?P<directive>(?:\#{_GAP}include(?:_next)?\b|\b__has_include{_GAP}\(){_GAP})"
    r'(?:"(?P<quoted>[^"\n]+)"|<(?P<bracketed>[^<>\n]+)>)?',
    re.DOTALL,
)
_FOLDER = re.compile(r"(?:-I|--include-path[= ])\s*(.+)")
_PRE_INCLUDE = re.compile(r"(?:-include|--pre-include)[= ]\s*(.+)")
_TAKES_A_VALUE = {"-I": "", "-D": "", "-U": ""} | dict.fromkeys(
    ("-include", "--pre-include", "--include-path"), "="
)
# nvcc's usual options for what NVRTC always does.
_NEEDLESS = re.compile(r"-O[1-3]|--expt-relaxed-constexpr|--(expt-)?extended-lambda")
_ARCHITECTURE = re.compile(r"-arch\b|--gpu-architecture\b|-gencode\b")


class Files(NamedTuple):
    """What the compiler gets."""

    texts: tuple[tuple[str, str], ...]  # Each with its name. The source is the first.
    options: tuple[str, ...]
    cuda_folders: tuple[str, ...]  # The user's own copies of CUDA's headers, which stay on disk.
    is_complete: bool  # False if a macro names a header, which the compiler may then open itself.


def _read(path: Path) -> str:
    return path.read_text("utf-8-sig", errors="replace") + "\n"


def _has_cuda_headers(folder: Path) -> bool:
    return any(os.path.isfile(folder / one) for one in ("cuda_runtime.h", "cuda/std/version"))


class Source:
    def __init__(self, text: str, path: Path, shown: str, options: tuple[str, ...]) -> None:
        """`shown` is the name for messages."""
        self.shown, self._read_at, self._is_complete = shown, time.time(), True
        folders = [Path(m[1]).absolute() for m in map(_FOLDER.fullmatch, options) if m]
        self._cuda_folders = tuple(str(one) for one in folders if _has_cuda_headers(one))
        self._folders = [one for one in folders if str(one) not in self._cuda_folders]
        self._options = tuple(
            one for one in options if not _FOLDER.fullmatch(one) and not _PRE_INCLUDE.fullmatch(one)
        )
        self._names: dict[Path, str] = {}
        self._texts: dict[str, str] = {}
        forced = [f'#include "{m[1]}"\n' for m in map(_PRE_INCLUDE.fullmatch, options) if m]
        start = "".join([*forced, "#line 1\n"]) if forced else ""
        name = self._name_for(path)
        self._texts[name] = ""  # So that it comes first.
        self._texts[name] = self._with_our_names(start + text, path.parent)
        self._read_headers()

    def _name_for(self, path: Path) -> str:
        """NVRTC finds a header in memory by its name alone, so each file needs its own."""
        plain = re.sub(r"[^A-Za-z0-9_.-]", "_", path.name)
        return self._names.setdefault(path, f"{len(self._names)}/{plain}")

    def _resolve(self, header: str, folders: list[Path]) -> str | None:
        """The name of the user's file, or else of a substitute that has another name."""
        for folder in [Path()] if os.path.isabs(header) else folders:
            if os.path.isfile(path := folder / header):
                return self._name_for(path.parent.resolve() / path.name)
        return PREFIX + header if PREFIX + header in HEADERS else None

    def _with_our_names(self, text: str, own_folder: Path) -> str:
        def replaced(found: re.Match[str]) -> str:
            if not found["directive"]:
                return found[0]
            if not (header := found["quoted"] or found["bracketed"]):
                self._is_complete = False
                return found[0]
            folders = [own_folder, *self._folders] if found["quoted"] else self._folders
            name = self._resolve(header, folders)
            if not name and header.startswith("cuda/") and found["directive"].startswith("#"):
                self._texts[name := PREFIX + header] = keeping_macros(header)
            return f'{found["directive"]} "{name}"' if name else found[0]

        return _INCLUDE.sub(replaced, text)

    def _read_headers(self) -> None:
        while unread := [path for path, name in self._names.items() if name not in self._texts]:
            for path in unread:
                self._texts[self._names[path]] = self._with_our_names(_read(path), path.parent)

    def add_header(self, header: str, includer: str) -> bool:
        """For one that the compiler missed, since a macro names it. False if there is none."""
        own = [path.parent for path, name in self._names.items() if name == includer]
        names, texts = dict(self._names), dict(self._texts)
        if header in texts or not (name := self._resolve(header, [*own, *self._folders])):
            return False
        self._texts[header] = f'#include "{name}"\n'
        self._read_headers()
        for new in self._names.keys() - names.keys():
            if self._read_at < new.stat().st_mtime <= time.time():
                self._names, self._texts = names, texts
                raise RuntimeError(f"{new} was edited after the definition; run that again")
        return True

    def files(self) -> Files:
        return Files(
            tuple(self._texts.items()), self._options, self._cuda_folders, self._is_complete
        )

    def with_paths(self, log: str) -> str:
        """Puts the files' real names into the compiler's messages."""
        shown = {name: str(path) for path, name in self._names.items()}
        shown[next(iter(shown))] = self.shown
        return re.sub(r"\b\d+/[\w.-]+", lambda name: shown.get(name[0], name[0]), log)


def _parse_options(options: object) -> tuple[str, ...]:
    given = options.split() if isinstance(options, str) else options or ()
    listed = list(given) if isinstance(given, Iterable) and not isinstance(given, dict) else [given]
    parsed: list[str] = []
    for one in listed:
        if not isinstance(one, str | os.PathLike):
            raise ValueError("options is a list of NVRTC's options, such as ['--use_fast_math']")
        if parsed and parsed[-1] in _TAKES_A_VALUE:
            parsed[-1] += _TAKES_A_VALUE[parsed[-1]] + os.fspath(one)
        else:
            parsed.append(os.fspath(one).strip())
        if _ARCHITECTURE.match(parsed[-1]):
            raise ValueError(
                f"leave out the option {parsed[-1]}: each device gets code for its own architecture"
            )
    return tuple(one for one in parsed if not _NEEDLESS.fullmatch(one))


def read_source(source: object, operator: str, options: object) -> Source:
    if isinstance(source, str) and re.fullmatch(r"[^\n;]*\.cuh?", source):
        source = Path(source)
    if isinstance(source, os.PathLike):
        path = Path(source).absolute()
        text, shown = _read(path), str(path)
    elif isinstance(source, str):
        text = re.sub("\r\n?", "\n", source.removeprefix("\N{BYTE ORDER MARK}")) + "\n"
        # No file has this path, but headers are searched for beside it.
        path, shown = Path("<source>").absolute(), f"{operator.partition('::')[2]}.cu"
    else:
        raise ValueError(f"the source must be CUDA C++ or the Path of a file, got {source!r:.50}")
    if "\0" in text:
        raise ValueError(f"{shown} has a NUL character; save it as UTF-8")
    return Source(text, path, shown, _parse_options(options))
