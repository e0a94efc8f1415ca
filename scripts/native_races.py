"""The benchmark's races between C and C++ functions, which it builds from scripts/peers."""

import sys
from pathlib import Path
from typing import Any

from races import PEERS, Race

sys.path.insert(0, str(PEERS.parents[1] / "examples"))
from toolchain import build_extension

NATIVE = [
    Race("a checked C call; `nb::ndarray`", "checked(t, u, w)", "ndarrays(t, u, w)", (8, 10, 20)),
    Race("a checked C call; tvm-ffi", "checked(t, u, w)", "tvm_call(t, u, w)", (None, None, 1)),
    Race("an unchecked C call; tvm-ffi", "unchecked(t, u, w)", "tvm_call(t, u, w)", (1.3,) * 3),
    Race("an output allocated in C; `torch.empty`", "allocate()", "empty(4, 5, 6)", (1.2,) * 3),
]


def native_names(directory: Path) -> dict[str, Any]:
    import nanobind
    import torch
    import tvm_ffi.testing

    root = Path(nanobind.include_dir()).parent
    borrows = build_extension(PEERS / "borrows.c", directory)
    ndarrays = build_extension(
        PEERS / "ndarrays.cpp",
        directory,
        *(str(root / "src/nb_combined.cpp"), "-DNDEBUG", "-O3", "-fvisibility=hidden"),
        *("-fno-strict-aliasing", f"-I{root}/include", f"-I{root}/ext/robin_map/include"),
    )
    return {
        "checked": borrows.checked,
        "unchecked": borrows.unchecked,
        "allocate": borrows.allocate,
        "ndarrays": ndarrays.take,
        "tvm_call": tvm_ffi.get_global_func("testing.nop"),
        "empty": torch.empty,
    }
