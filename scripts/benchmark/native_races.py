"""The benchmark's races between C and C++ functions, which it builds from peers/."""

import functools
import os
import sys
import sysconfig
from pathlib import Path
from types import ModuleType
from typing import Any

from timing import Race

import torchbridge

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "examples"))
from toolchain import compile_shared, import_library

PEERS = Path(__file__).resolve().parent / "peers"
NATIVE = [
    Race("a checked C call; `nb::ndarray`", "checked(t, u, w)", "ndarrays(t, u, w)", (8, 10, 20)),
    Race("a checked C call; tvm-ffi", "checked(t, u, w)", "tvm_call(t, u, w)", (None, None, 1)),
    Race("an unchecked C call; tvm-ffi", "unchecked(t, u, w)", "tvm_call(t, u, w)", (1.3,) * 3),
    Race(
        "an output allocated in C; `torch.empty`", "allocate()", "empty(4, 5, 6)", (0.6, 1.1, 1.15)
    ),
    Race(
        "the nanobind caster; `nb::ndarray`", "caster(t, u, w)", "constrained(t, u, w)", (8, 8, 11)
    ),
    Race(
        "the same, marking a write; `nb::ndarray`",
        "caster_writing(t, u, w)",
        "constrained(t, u, w)",
    ),
    Race(
        "the nanobind caster; tvm-ffi", "caster(t, u, w)", "tvm_call(t, u, w)", (None, None, 0.72)
    ),
    Race("the pybind11 caster; `at::Tensor`", "pybind11_caster(t, u, w)", "aten(t, u, w)"),
]
CALL = "(x, scale, 1e-6)"
CPP_OPERATORS = [
    Race("a C++ operator; `STABLE_TORCH_LIBRARY`", f"in_cpp{CALL}", f"stable{CALL}", (1, 1.6, 1.6)),
    Race(
        "that by `torch.ops`; the same", f"in_cpp_by_ops{CALL}", f"stable{CALL}", (0.55, 0.65, 0.65)
    ),
    Race("a C++ operator; `TORCH_LIBRARY`", f"in_cpp{CALL}", f"on_aten{CALL}"),
    Race(
        "a C++ operator; tvm-ffi, with no operator",
        f"in_cpp{CALL}",
        "tvm_call(x, scale, empty_like(x), 1e-6)",
        (0.48, 0.85, 0.85),
    ),
]


def torch_free_peer(source: Path, directory: Path, *flags: str) -> ModuleType:
    """One build serves every torch release, until its source or a header changes."""
    inputs = [source, *Path(torchbridge.get_include()).rglob("*.h*")]
    changed = max(path.stat().st_mtime for path in inputs)
    for built in (*directory.glob(f"{source.stem}*.so"), *directory.glob(f"{source.stem}.pyd")):
        if built.stat().st_mtime > changed:
            return import_library(built)
    return import_library(compile_shared(source, directory, *flags))


def torch_peer(name: str, directory: Path, is_module: bool) -> Any:
    """Each torch release gets its own build, which ninja keeps up to date."""
    import torch
    from torch.utils import cpp_extension

    directory /= f"{name}-{torch.__version__}"
    directory.mkdir(exist_ok=True)
    os.environ["PATH"] = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    return cpp_extension.load(
        name,
        [str(PEERS / f"{name}.cpp")],
        extra_cflags=["-O3", "-DNDEBUG", "-fvisibility=hidden"],
        extra_include_paths=[torchbridge.get_include()],
        build_directory=str(directory),
        is_python_module=is_module,
    )


def nanobind_peer(directory: Path) -> ModuleType:
    import nanobind

    root = Path(nanobind.include_dir()).parent
    return torch_free_peer(
        PEERS / "ndarrays.cpp",
        directory,
        *(str(root / "src/nb_combined.cpp"), "-DNDEBUG", "-O3", "-fvisibility=hidden"),
        *("-fno-strict-aliasing", f"-I{root}/include", f"-I{root}/ext/robin_map/include"),
    )


@functools.cache
def native_names(directory: Path) -> dict[str, Any]:
    import torch
    import tvm_ffi.testing

    directory = directory.resolve() / sysconfig.get_config_var("EXT_SUFFIX").split(".")[1]
    directory.mkdir(parents=True, exist_ok=True)
    borrows = torch_free_peer(PEERS / "borrows.c", directory)
    ndarrays = nanobind_peer(directory)
    extension = torch_peer("torch_extension", directory, is_module=True)
    torch_peer("stable_operator", directory, is_module=False)
    return {
        "checked": borrows.checked,
        "unchecked": borrows.unchecked,
        "allocate": borrows.allocate,
        "ndarrays": ndarrays.take,
        "constrained": ndarrays.constrained,
        "caster": ndarrays.caster,
        "caster_writing": ndarrays.caster_writing,
        "pybind11_caster": extension.caster,
        "aten": extension.aten,
        "tvm_call": tvm_ffi.get_global_func("testing.nop"),
        "empty": torch.empty,
        "empty_like": torch.empty_like,
        "in_cpp": torch_free_peer(PEERS / "own_operator.cpp", directory, "-O3").in_cpp,
        "in_cpp_by_ops": torch.ops.races.in_cpp.default,
        "stable": torch.ops.stable_peer.norm.default,
        "on_aten": torch.ops.aten_peer.norm.default,
    }
