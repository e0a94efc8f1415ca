"""Compiles one instantiation of a kernel with NVRTC. It needs no driver and no GPU.

cuda.core's Program takes neither the compiler's own options nor headers from memory, so this calls
NVRTC through cuda.bindings.
"""

import functools
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from . import packages
from .sources import Source

PRELUDE = Path(__file__).with_name("prelude.cuh").read_text("utf-8")
# NVRTC or the prelude has what kernels use of these, so each is empty.
_STANDARD = ("stdint", "stddef", "stdio", "stdlib", "math", "float", "limits", "assert")
HEADERS = {
    "torchbridge_prelude.cuh": PRELUDE,
    **{name: "" for one in _STANDARD for name in (f"{one}.h", f"c{one}")},
    "cuda.h": "#pragma once\nstruct alignas(64) CUtensorMap { char opaque[128]; };\n",
}


class Request(NamedTuple):
    source: Source
    instantiation: str  # Such as "scale<float, 4>".
    headers: tuple[str, ...]  # Of CUDA's, for the types in that.
    arch: str


class Compiled(NamedTuple):
    symbol: str
    codes: list[int]  # Of the parameters' types; see prelude.cuh.
    entry: str  # The kernel's heading in the PTX: its parameters and its directives.
    uses_dynamic_shared: bool
    syncs_grid: bool
    image: bytes


class Toolkit(NamedTuple):
    nvrtc: Any
    version: tuple[int, ...]
    size: int  # Of the library, which tells one patch release from another.
    folders: tuple[str, ...]
    architectures: list[int]


@functools.cache
def toolkit() -> Toolkit:
    nvrtc, finder = packages.load("bindings.nvrtc"), packages.load("pathfinder")
    try:
        version = tuple(packages.result(nvrtc.nvrtcVersion(), "nvrtcVersion"))
        library = finder.load_nvidia_dynamic_lib("nvrtc").abs_path
    except (OSError, RuntimeError) as error:
        raise ImportError(
            "an operator from CUDA source needs NVRTC, which comes with a CUDA build of torch;"
            " without one, `pip install 'cuda-toolkit[nvrtc,cudart]'`"
        ) from error
    folders = filter(None, map(finder.find_nvidia_header_directory, ("cudart", "cccl", "nvcc")))
    supported = packages.result(nvrtc.nvrtcGetSupportedArchs(), "nvrtcGetSupportedArchs")
    size = os.path.getsize(library) if library else 0
    return Toolkit(nvrtc, version, size, tuple(folders), supported)


def _options(request: Request) -> list[str]:
    tools, number = toolkit(), int(re.sub(r"\D", "", request.arch))
    # For a device that is newer than the compiler, the driver compiles the PTX of an older one.
    older = [one for one in tools.architectures if one < number]
    is_too_new = older and number not in tools.architectures
    # The code serves one kind of device, so it may use that kind's own instructions, as wgmma is.
    own = f"{request.arch}a" if number >= 90 else request.arch
    options = [f"-arch={f'compute_{max(older)}' if is_too_new else own}"]
    options += ["--pre-include=torchbridge_prelude.cuh", "--device-as-default-execution-space"]
    options += [f"--pre-include={header}" for header in request.headers]
    # NVRTC's own cache would start the driver, after which a process cannot fork.
    if tools.version >= (12, 9):
        options.append("--no-cache")
    return [*options, *request.source.options, *(f"-I{folder}" for folder in tools.folders)]


def _fetch(program: Any, what: str) -> bytes:
    nvrtc = toolkit().nvrtc
    size = packages.result(getattr(nvrtc, f"nvrtcGet{what}Size")(program), f"nvrtcGet{what}Size")
    contents = bytearray(size)
    if size:
        packages.result(getattr(nvrtc, f"nvrtcGet{what}")(program, contents), f"nvrtcGet{what}")
    return bytes(contents)


def _text(program: Any, what: str) -> str:
    return _fetch(program, what).decode(errors="replace").rstrip("\0\n")


def compile_kernel(request: Request) -> Compiled:
    """Raises RuntimeError with the compiler's message."""
    nvrtc, source, name = toolkit().nvrtc, request.source, request.instantiation
    headers = HEADERS | dict(source.headers)
    text, *texts = (one.encode(errors="replace") for one in (source.text, *headers.values()))
    path, *paths = map(os.fsencode, (source.name, *headers))
    created = nvrtc.nvrtcCreateProgram(text, path, len(headers), texts, paths)
    program = packages.result(created, "nvrtcCreateProgram")
    try:
        wanted = (
            name.encode(),
            f"torchbridge_probe<torchbridge_codes_of<decltype({name})>::all_codes>".encode(),
        )
        for one in wanted:
            packages.result(nvrtc.nvrtcAddNameExpression(program, one), "nvrtcAddNameExpression")
        options = list(map(os.fsencode, _options(request)))
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status:
            raise RuntimeError(_explained(request, _text(program, "ProgramLog") or status.name))
        symbol, probe = (
            packages.result(nvrtc.nvrtcGetLoweredName(program, one), "nvrtcGetLoweredName").decode()
            for one in wanted
        )
        ptx = _text(program, "PTX")
        entry = re.search(rf"(\.entry {re.escape(symbol)}\b[^{{;]*)\{{(.*?)^\}}", ptx, re.M | re.S)
        if not entry:
            raise RuntimeError(f"{source.name} gives no code for {name}; define it, and drop -dlto")
        heading, body = entry.groups()
        return Compiled(
            symbol,
            list(map(int, re.findall(r"Li(\d+)E", probe))),
            heading,
            any(one in body for one in re.findall(r"\.extern \.shared .* (\S+)\[\]", ptx)),
            "%envreg" in body,  # A cooperative launch passes the grid's barrier there.
            _fetch(program, "CUBIN") or _fetch(program, "PTX"),
        )
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _hint(log: str) -> str:
    if re.search(r'cannot open source file "(cub/|cuda/|thrust/|nv/|crt/)', log):
        release = "{}.{}.*".format(*toolkit().version)
        return f"For that header, `pip install 'cuda-toolkit[cccl,crt,nvcc]=={release}'`."
    if re.search(r'cannot open source file "(torch/|ATen/|c10/)|device-side kernel launch', log):
        return "Remove the host code and torch's headers. The declaration takes their place."
    if re.search(r'cannot open source file "\w+"', log):
        return "NVRTC has no standard library. Use CUDA's, as in <cuda/std/limits> and cuda::std."
    return ""


def _explained(request: Request, log: str) -> str:
    name, source = request.instantiation, request.source.name
    # NVRTC gives this name to the lines that it makes of the instantiations.
    own, is_about_launch, rest = log.partition("__nv_name_map")
    if is_about_launch and not re.search(r"\): (catastrophic )?error", own):
        reason = rest.partition(": ")[2].partition("\n")[0]
        return (
            f"{source} has no __global__ function {name} ({reason}); check its name, write out"
            " each of its template arguments, and do not overload it"
        )
    return f"{name} does not compile for {request.arch}:\n{own.rstrip()}\n{_hint(own)}".rstrip()
