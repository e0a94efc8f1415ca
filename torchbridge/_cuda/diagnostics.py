"""The compiler's log, cut down to what is about the user's code, and the remedy for its errors."""

import re
from collections.abc import Sequence

from .toolkit import toolkit

_ERROR = re.compile(r"[^\n]*?\berror\b *(#\S+)?:|ptxas[^\n]*\bfatal")
_MISSING = re.compile(
    r'^(.*?)(?:\(\d+\): catastrophic)? error: cannot open source file "(.*)"', re.M
)
_NAME_MAP = "__nv_name_map"  # NVRTC's name for the lines that it makes of the instantiations.
_PACKAGES = {
    "cccl": r"(cub|cuda|thrust|nv)/",
    "curand": r"curand",
    "cudart": r"cuda[\w.]+$|cooperative_groups|mma\.h|(device|math|vector)_\w+\.h|cuComplex\.h",
}
_HOST_CODE = re.compile(
    r'device-side kernel launch|namespace "std" has no member "(vector|string|c(out|err))"'
    r'|identifier "(TORCH|AT|C10|PYBIND11)_\w+"|\b(torch|at)::Tensor\b'
)
_FOR_HOST_CODE = (
    "Delete the host code and torch's headers, or put them between `#ifndef __CUDACC_RTC__` and"
    " `#endif`, with which the file still serves nvcc."
)


def _messages(log: str) -> list[str]:
    """A message's later lines are indented."""
    return [one.rstrip() for one in re.split(r"^(?=\S)", log, flags=re.MULTILINE) if one.strip()]


def errors_in(log: str) -> list[str]:
    return [one for one in _messages(log) if _ERROR.match(one)]


def for_the_user(log: str) -> str:
    """With the errors first, and no warning about CUDA's headers or ours."""
    others = ("torchbridge_", "torchbridge/", "Remark: ", _NAME_MAP, *toolkit().folders)
    rest = [one for one in _messages(log) if not _ERROR.match(one) and not one.startswith(others)]
    return "\n".join([*errors_in(log), *rest])


def missing_header(log: str) -> tuple[str, str] | None:
    """Its name, and that of the file that includes it."""
    found = _MISSING.search(log)
    return (found[2], found[1]) if found else None


def _remedy(log: str) -> str:
    tools, errors = toolkit(), "\n".join(errors_in(log))
    if missing := missing_header(log):
        parts = _PACKAGES | {"crt" if tools.version >= (13,) else "nvcc": "crt/"}
        for part, pattern in parts.items():
            if re.match(pattern, missing[0]):
                wanted = part if tools.folders or part == "cudart" else f"cudart,{part}"
                return (
                    f"For that header, of the same release as NVRTC: {tools.command_for(wanted)}."
                )
        if re.match(r"(torch|ATen|c10|pybind11)/|Python\.h", missing[0]):
            return _FOR_HOST_CODE
        return f"If that header is yours, pass options=['-I', folder]. If not: {_FOR_HOST_CODE}"
    if "requires .target" in errors:
        return "That needs a newer device. Put it under a test such as `#if __CUDA_ARCH__ >= 900`."
    if _HOST_CODE.search(errors):
        return _FOR_HOST_CODE
    if 'namespace "std" has no member' in errors:
        if tools.has_library:
            return f"Device code has only libcu++'s part of std. {_FOR_HOST_CODE}"
        return f"For the standard library: {tools.command_for('cudart,cccl')}."
    if re.search(r"\b(at|c10)::", errors):
        return "Of torch's device code, only the names of element types are here. Define the rest."
    return ""


def explain(log: str, instantiations: Sequence[str], arch: str) -> str:
    errors = errors_in(log)
    if errors and errors[0].startswith(_NAME_MAP):
        name = next((one for one in instantiations if one in errors[0]), instantiations[0])
        reason = errors[0].partition("\n")[0].partition("error: ")[2]
        if all("torchbridge_probe<" in one for one in errors) and "(long long)(0)" not in errors[0]:
            return f"the shared memory of {name} is not a constant of the source's ({reason})"
        return (
            f"the source has no __global__ function {name} ({reason}); check its name, write out"
            " each of its template arguments, and do not overload it"
        )
    shown = "\n".join(one for one in _messages(for_the_user(log)) if not one.startswith(_NAME_MAP))
    return (
        f"{', '.join(instantiations)} does not compile for {arch}:\n{shown}\n{_remedy(log)}".strip()
    )
