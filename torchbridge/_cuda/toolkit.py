"""Finds NVRTC, and the headers of the same CUDA release."""

import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from . import packages

# CUDA 12 has a wheel, and so a folder, for each part. In CUDA 13 they share one.
_PARTS_OF_12 = ("cuda_cccl", "cuda_nvcc", "curand")


class Toolkit(NamedTuple):
    nvrtc: Any
    version: tuple[int, ...]
    size: int  # Of the library, which tells one patch release from another.
    folders: tuple[str, ...]  # None, if that release's headers are not installed.
    architectures: list[int]

    @property
    def has_library(self) -> bool:
        return any(os.path.isdir(Path(folder, "cuda/std")) for folder in self.folders)

    def command_for(self, part: str) -> str:
        return "`pip install 'cuda-toolkit[{}]=={}.{}.*'`".format(part, *self.version)


def _release_of(folder: Path) -> tuple[int, ...] | None:
    if not os.path.isfile(header := folder / "cuda_runtime_api.h"):
        return None
    found = re.search(rb"#define CUDART_VERSION\s+(\d+)", header.read_bytes())
    return (int(found[1]) // 1000, int(found[1]) % 1000 // 10) if found else None


def _candidates(library: str | None) -> Iterator[Path]:
    """Those beside the library come first, since the finder knows nothing of releases."""
    for parent in Path(library).resolve().parents[1:3] if library else ():
        yield from (parent / "include", parent / "cuda_runtime/include")
    if found := packages.load("pathfinder").find_nvidia_header_directory("cudart"):
        yield Path(found)


def folders_for(library: str | None, version: tuple[int, ...]) -> tuple[str, ...]:
    for folder in _candidates(library):
        if _release_of(folder) == version:
            others = [folder / "cccl"]
            if folder.parent.name == "cuda_runtime":
                others = [folder.parents[1] / part / "include" for part in _PARTS_OF_12]
            return tuple(str(one) for one in (folder, *others) if one.is_dir())
    return ()


@functools.cache
def toolkit() -> Toolkit:
    nvrtc, finder = packages.load("bindings.nvrtc"), packages.load("pathfinder")
    try:
        version = tuple(packages.result(nvrtc.nvrtcVersion(), "nvrtcVersion"))
        library = finder.load_nvidia_dynamic_lib("nvrtc").abs_path
    except (OSError, RuntimeError) as error:
        raise ImportError(
            "an operator from CUDA source needs NVRTC: install torchbridge's `cuda` extra"
        ) from error
    supported = packages.result(nvrtc.nvrtcGetSupportedArchs(), "nvrtcGetSupportedArchs")
    size = os.path.getsize(library) if library else 0
    return Toolkit(nvrtc, version, size, folders_for(library, version), supported)
