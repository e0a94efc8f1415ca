"""A kernel's source, its options for the compiler, and the user's headers that it includes."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

_DIRECTIVE = r"(#[ \t]*include|__has_include[ \t]*\()[ \t]*"
_INCLUDE = re.compile(_DIRECTIVE + r'(?:"([^"\n]+)"|<([^>\n]+)>)')
_OTHER_INCLUDE = re.compile(_DIRECTIVE + r'[^ \t"<]')  # By a macro, or include_next.
_FOLDER = re.compile(r"(?:-I|--include-path[= ])\s*(.+)")
_PRE_INCLUDE = re.compile(r"(?:-include|--pre-include)[= ]\s*(.+)")
_TAKES_A_VALUE = {"-I": "", "-D": "", "-U": ""} | dict.fromkeys(
    ("-include", "--pre-include", "--include-path"), "="
)
# nvcc's usual options for what NVRTC always does.
_NEEDLESS = re.compile(r"-O[1-3]|--expt-relaxed-constexpr|--(expt-)?extended-lambda")
_ARCHITECTURE = re.compile(r"-arch\b|--gpu-architecture\b|-gencode\b")


def _read(path: Path) -> str:
    return path.read_text("utf-8-sig", errors="replace") + "\n"


class Source(NamedTuple):
    text: str
    name: str  # For the compiler's messages. Its folder is searched for includes.
    options: tuple[str, ...]
    headers: tuple[tuple[str, str], ...] = ()  # Each one's path and text, from with_headers().

    def with_headers(self) -> "Source":
        """Reads the user's headers, so that the compiler gets just what the cache's key has.

        NVRTC finds a header in memory by its name alone, so each #include gets the whole path.
        """
        folders = [Path(m[1]) for m in map(_FOLDER.fullmatch, self.options) if m]
        headers: dict[str, str] = {}
        pending: list[Path] = []

        def with_whole_paths(text: str, own_folder: Path) -> str:
            def replaced(include: re.Match[str]) -> str:
                directive, quoted, bracketed = include.groups()
                for folder in [own_folder, *folders] if quoted else folders:
                    if os.path.isfile(path := folder / (quoted or bracketed)):
                        pending.append(path := path.parent.resolve() / path.name)
                        if not re.search(r'["\r\n]', name := path.as_posix()):
                            return f'{directive} "{name}"'
                        break
                return include[0]

            return _INCLUDE.sub(replaced, text)

        forced = [f'#include "{m[1]}"\n' for m in map(_PRE_INCLUDE.fullmatch, self.options) if m]
        start = "".join([*forced, "#line 1\n"]) if forced else ""
        text = with_whole_paths(start + self.text, Path(self.name).parent)
        while pending:
            if (path := pending.pop()).as_posix() not in headers:
                headers[path.as_posix()] = with_whole_paths(_read(path), path.parent)
        options = tuple(one for one in self.options if not _PRE_INCLUDE.fullmatch(one))
        return Source(text, self.name, options, tuple(headers.items()))

    @property
    def has_all_headers(self) -> bool:
        texts = self.text, *(text for _, text in self.headers)
        return not any(map(_OTHER_INCLUDE.search, texts))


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
    # The compiler runs later, perhaps in another working directory.
    return tuple(
        f"-I{Path(m[1]).absolute()}" if (m := _FOLDER.fullmatch(one)) else one
        for one in parsed
        if not _NEEDLESS.fullmatch(one)
    )


def read_source(source: object, operator: str, options: object) -> Source:
    if isinstance(source, str) and re.fullmatch(r"[^\n;]*\.cuh?", source):
        source = Path(source)
    if isinstance(source, os.PathLike):
        path = Path(source).absolute()
        text, name = _read(path), str(path)
    elif isinstance(source, str):
        text = re.sub("\r\n?", "\n", source.removeprefix("\N{BYTE ORDER MARK}")) + "\n"
        name = f"{operator.partition('::')[2]}.cu"
    else:
        raise ValueError(f"the source must be CUDA C++ or the Path of a file, got {source!r:.50}")
    if "\0" in text:
        raise ValueError(f"{name} has a NUL character; save it as UTF-8")
    return Source(text, name, _parse_options(options))
