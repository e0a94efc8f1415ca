"""The headers that take the place of the standard ones, which NVRTC lacks.

include/ has the longer ones. The C library is cheap, so every source gets it. libcu++ takes a
second or more, so the C++ headers are empty until the compiler shows that it needs them.
"""

import re
from collections.abc import Iterable
from pathlib import Path

_C = "assert ctype errno fenv float inttypes limits math stdarg stdbool stddef stdint stdio stdlib"
_C += " string time"
_OF_THE_HOST = """
dlfcn.h fcntl.h malloc.h memory.h omp.h pthread.h sys/stat.h sys/time.h sys/types.h unistd.h
cublas.h cublas_v2.h cublasLt.h cuda_profiler_api.h cudnn.h cufft.h cusolverDn.h cusparse.h
nccl.h nvml.h nvToolsExt.h nvtx3/nvToolsExt.h nvtx3/nvToolsExtCudaRt.h
"""
# NVRTC cannot compile <cub/cub.cuh>, which also has the algorithms that the host launches.
_OF_CUB = """
block/block_adjacent_difference block/block_discontinuity block/block_exchange block/block_histogram
block/block_load block/block_merge_sort block/block_radix_rank block/block_radix_sort
block/block_reduce block/block_scan block/block_store warp/warp_exchange warp/warp_load
warp/warp_merge_sort warp/warp_reduce warp/warp_scan warp/warp_store thread/thread_load
thread/thread_operators thread/thread_store util_type version
"""
# libcu++ has more of these in each release. One that it lacks stays empty.
_CPP = """
algorithm any array atomic barrier bit bitset charconv chrono compare complex concepts
condition_variable deque exception execution expected filesystem format forward_list fstream
functional future initializer_list iomanip ios iosfwd iostream istream iterator latch limits list
locale map mdspan memory mutex new numbers numeric optional ostream queue random ranges ratio regex
semaphore set shared_mutex source_location span sstream stack stdexcept string string_view
system_error thread tuple type_traits typeindex typeinfo unordered_map unordered_set utility
valarray variant vector version
"""
_MACRO = re.compile(
    r"(?:-D|--define-macro|(?P<undefines>-U|--undefine-macro))=? *"
    r"(?P<name>[A-Za-z]\w*)(?P<parameters>\([\w, .]*\))?(?P<value>=.*)?",
    re.DOTALL,
)


def keeping_macros(header: str) -> str:
    """Includes a header of libcu++."""
    return f'#include <{header}>\n#include "torchbridge_infinity.cuh"\n'


def _cpp_header(name: str) -> str:
    condition = f"defined(TORCHBRIDGE_HAS_STD) && __has_include(<cuda/std/{name}>)"
    return f"#if {condition}\n{keeping_macros(f'cuda/std/{name}')}#endif\n"


# A header in memory hides any other of its name, and older releases of libcu++ include their own
# "limits" or "climits". So the user's includes of such names are given this prefix.
PREFIX = "torchbridge/"
HEADERS = {
    **{
        path.name: path.read_text("utf-8") for path in sorted(Path(__file__).parent.glob("*/*.cuh"))
    },
    **{name: "" for one in _C.split() for name in (f"{one}.h", f"{PREFIX}c{one}")},
    **{PREFIX + name: _cpp_header(name) for name in _CPP.split()},
    **dict.fromkeys(_OF_THE_HOST.split(), ""),
    "cub/cub.cuh": "".join(f"#include <cub/{one}.cuh>\n" for one in _OF_CUB.split()),
    "crt/host_defines.h": "",  # NVRTC has read its own copy, and CUDA 12's wheels lack the file.
}
ALWAYS = ("torchbridge_c.cuh", "torchbridge_probe.cuh")
SCALAR, STD = "torchbridge_scalar.cuh", "torchbridge_std.cuh"


def put_off_macros(options: Iterable[str]) -> tuple[list[str], str]:
    """An option such as -DT=float would break our headers, so it becomes a line after them.

    Gives the other options, and those lines.
    """
    ours, others, lines = set(re.findall(r"\w+", " ".join(HEADERS.values()))), [], ""
    for option in options:
        if not (found := _MACRO.fullmatch(option)) or found["name"] not in ours:
            others.append(option)
            continue
        lines += f"#undef {found['name']}\n"
        if not found["undefines"]:
            value = " ".join((found["value"] or "=1")[1:].split())
            lines += f"#define {found['name']}{found['parameters'] or ''} {value} \n\n"
    return others, lines


def wanted_after(errors: str) -> list[str]:
    """The headers that may cure these errors. nvcc or torch's headers would have included them."""
    wanted = []
    if re.search(r"half|bfloat16|\b(at|c10)::", errors, re.IGNORECASE):
        wanted.append("torchbridge_torch.cuh")
    if re.search(r'identifier "cuda[A-Z]', errors):
        wanted += "cuda_runtime_api.h", "cuda_device_runtime_api.h"
    if re.search("annotation on lambda|marked as a __host__", errors):
        wanted.append("torchbridge_spaces.cuh")
    if re.search(r'identifier "CU', errors):
        wanted.append("cuda.h")
    return [*wanted, STD]
