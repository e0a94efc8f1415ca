"""Compiles the kernels of one call with NVRTC, as one module. It needs no driver and no GPU."""

import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from . import c_types, diagnostics, packages, ptx, substitutes
from .sources import Files
from .toolkit import toolkit

_DEBUG = ("-G", "--device-debug")
# The headers that each request has its own text for.
_MEMBERS, _MACROS = "torchbridge_members.cuh", "torchbridge_macros.cuh"


class Wanted(NamedTuple):
    instantiation: str  # Such as "scale<float, 4>".
    parts: tuple[c_types.Path, ...]  # Of its parameters, whose types are wanted too.
    shared: str  # C++ for the bytes of shared memory, or nothing.


class Request(NamedTuple):
    files: Files
    kernels: tuple[Wanted, ...]
    headers: tuple[str, ...]  # For the types in the instantiations.
    arch: str


class Kernel(NamedTuple):
    symbol: str
    types: list[c_types.Type]  # Of each parameter, and then of each part that was wanted.
    shared: int  # The value of that C++.
    needs: ptx.Needs


class Compiled(NamedTuple):
    kernels: list[Kernel]
    unset_variables: list[str]
    log: str
    ptx: str
    image: bytes


class CompileError(RuntimeError):
    def __init__(self, log: str, request: Request) -> None:
        names = list(dict.fromkeys(one.instantiation for one in request.kernels))
        super().__init__(diagnostics.explain(log, names, request.arch))
        self.log = log


class _Output(NamedTuple):
    symbols: list[str]  # For each kernel, its own and its probe's.
    log: str
    ptx: str
    image: bytes


def _target(arch: str) -> str:
    tools, number = toolkit(), int(re.sub(r"\D", "", arch))
    older = [one for one in tools.architectures if one < number]
    if number in tools.architectures:
        # The code serves one kind of device, so it may use that kind's own instructions.
        return f"{arch}a" if number >= 90 else arch
    if older:  # The driver compiles this PTX for a device that NVRTC does not know.
        return f"compute_{max(older)}"
    raise RuntimeError(
        "NVRTC {}.{} cannot compile for {}, since its oldest target is sm_{}; for such a device,"
        " install a build of torch for an older CUDA".format(
            *tools.version, arch, min(tools.architectures)
        )
    )


def _options(request: Request, headers: Sequence[str]) -> list[str]:
    tools, files = toolkit(), request.files
    options = [f"-arch={_target(request.arch)}", "--device-as-default-execution-space"]
    every = *substitutes.ALWAYS, _MEMBERS, *headers, _MACROS
    options += [f"--pre-include={header}" for header in every]
    # NVRTC's own cache would start the driver, after which a process cannot fork.
    if tools.version >= (12, 9):
        options.append("--no-cache")
    options += substitutes.put_off_macros(files.options)[0]
    return [*options, *(f"-I{one}" for one in files.cuda_folders + tools.folders)]


def _fetch(program: Any, what: str) -> bytes:
    nvrtc = toolkit().nvrtc
    size = packages.result(getattr(nvrtc, f"nvrtcGet{what}Size")(program), f"nvrtcGet{what}Size")
    contents = bytearray(size)
    if size:
        packages.result(getattr(nvrtc, f"nvrtcGet{what}")(program, contents), f"nvrtcGet{what}")
    return bytes(contents)


def _text(program: Any, what: str) -> str:
    return _fetch(program, what).decode(errors="replace").rstrip("\0\n")


def _run(request: Request, options: list[str]) -> _Output:
    nvrtc, (source, *own) = toolkit().nvrtc, request.files.texts
    members = c_types.declarations_for(path for one in request.kernels for path in one.parts)
    macros = substitutes.put_off_macros(request.files.options)[1]
    headers = substitutes.HEADERS | {_MEMBERS: members, _MACROS: macros} | dict(own)
    text, *texts = (one.encode(errors="replace") for one in (source[1], *headers.values()))
    name, *names = map(os.fsencode, (source[0], *headers))
    created = nvrtc.nvrtcCreateProgram(text, name, len(headers), texts, names)
    program = packages.result(created, "nvrtcCreateProgram")
    try:
        expressions = [
            one.encode()
            for wanted in request.kernels
            for one in (wanted.instantiation, c_types.probe_for(*wanted))
        ]
        for one in dict.fromkeys(expressions):
            packages.result(nvrtc.nvrtcAddNameExpression(program, one), "nvrtcAddNameExpression")
        (status,) = nvrtc.nvrtcCompileProgram(
            program, len(options), list(map(os.fsencode, options))
        )
        log = _text(program, "ProgramLog")
        if status:
            raise CompileError(log or status.name, request)
        symbols = [
            packages.result(nvrtc.nvrtcGetLoweredName(program, one), "nvrtcGetLoweredName").decode()
            for one in expressions
        ]
        image = _fetch(program, "CUBIN") or _fetch(program, "PTX")
        return _Output(symbols, log, _text(program, "PTX"), image)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _run_with_what_it_needs(request: Request) -> tuple[_Output, list[str]]:
    """Adds the slow headers only where the source fails without them. Also gives the options."""
    headers = list(request.headers)
    while True:
        options = _options(request, headers)
        try:
            return _run(request, options), options
        except CompileError as error:
            errors = "\n".join(diagnostics.errors_in(error.log))
            more = [one for one in substitutes.wanted_after(errors) if one not in headers]
            if not more or not toolkit().folders or diagnostics.missing_header(error.log):
                raise
            headers += more


def _qualified_name(symbol: str) -> str:
    """A mangled name has the length of each of its parts before that part."""
    if not symbol.startswith("_Z"):
        return symbol
    parts = []
    while found := re.search(r"\d+", symbol):
        end = found.end() + int(found[0])
        parts.append(symbol[found.end() : end])
        symbol = symbol[end:]
    return "::".join(one for one in parts if not one.startswith(("_INTERNAL_", "_GLOBAL__N")))


def _is_left_for_the_host(variable: str, request: Request, options: list[str]) -> bool:
    """PTX does not tell zeros that are meant from those that a host would overwrite."""
    wanted = request.kernels[0]._replace(shared=f"torchbridge_const<decltype({variable})>")
    try:
        output = _run(request._replace(kernels=(wanted,)), options)
    except CompileError:
        return False  # It is local to a function, or a template, which a host cannot easily name.
    return not c_types.read_probe(output.symbols[1])[1]


def compile_module(request: Request) -> Compiled:
    """Raises RuntimeError with the compiler's message."""
    output, options = _run_with_what_it_needs(request)
    # Code for a debugger keeps calls whose results are unused, so it seems to need more.
    optimised = [one for one in options if one not in _DEBUG]
    module = ptx.Module(output.ptx if optimised == options else _run(request, optimised).ptx)
    symbols, probes = output.symbols[::2], output.symbols[1::2]
    for wanted, symbol in zip(request.kernels, symbols, strict=True):
        if symbol not in module.headings:
            raise RuntimeError(
                f"the source gives no code for {wanted.instantiation}; define it, and drop -dlto"
            )
    kernels = [
        Kernel(symbol, *c_types.read_probe(probe), module.needs_of(symbol))
        for symbol, probe in zip(symbols, probes, strict=True)
    ]
    blank = map(_qualified_name, module.unset_variables(symbols))
    unset = [one for one in blank if _is_left_for_the_host(one, request, options)]
    log = diagnostics.for_the_user(output.log)
    return Compiled(kernels, unset, log, output.ptx, output.image)
