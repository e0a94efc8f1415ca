"""Puts compiled code on a device.

It is loaded as a library, whose kernels belong to no context: a launch takes that of its stream.
Nothing is ever unloaded, since a captured graph may still hold the kernel.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

from . import packages
from .compiler import Compiled


class Loaded(NamedTuple):
    handle: int
    most_grid: tuple[int, ...]
    most_block: tuple[int, ...]
    most_threads: int  # In a block. The kernel's registers or __launch_bounds__ may lower that.
    most_shared: int  # Dynamic bytes.


@functools.cache
def _driver() -> Any:
    driver = packages.load("bindings.driver")
    try:
        packages.result(driver.cuInit(0), "cuInit")
    except (OSError, RuntimeError) as error:
        raise RuntimeError(
            f"an operator from CUDA source needs NVIDIA's driver, for CUDA 12 or later ({error})"
        ) from error
    return driver


def _call(function: str, *arguments: Any) -> Any:
    return packages.result(getattr(_driver(), function)(*arguments), function)


def _of_device(index: int, name: str) -> int:
    attribute = getattr(_driver().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(_call("cuDeviceGetAttribute", attribute, _call("cuDeviceGet", index)))


def architecture(index: int) -> str:
    return "sm_" + "".join(
        str(_of_device(index, f"COMPUTE_CAPABILITY_{one}")) for one in ("MAJOR", "MINOR")
    )


def multiprocessors(index: int) -> int:
    return _of_device(index, "MULTIPROCESSOR_COUNT")


@contextlib.contextmanager
def _beside_a_capture() -> Iterator[None]:
    """Loading may allocate, which would otherwise spoil a graph capture that is under way."""
    relaxed = _driver().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    before = _call("cuThreadExchangeStreamCaptureMode", relaxed)
    try:
        yield
    finally:
        _call("cuThreadExchangeStreamCaptureMode", before)


def _kernel_in(library: Any, symbol: str, index: int, has_shared_memory: bool) -> Loaded:
    device = _call("cuDeviceGet", index)

    def attribute(name: str) -> Any:
        return getattr(_driver().CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")

    kernel = _call("cuLibraryGetKernel", library, symbol.encode())
    _call("cuKernelGetFunction", kernel)  # Or the driver would load it only at the launch.
    threads, static = (
        _call("cuKernelGetAttribute", attribute(one), kernel, device)
        for one in ("MAX_THREADS_PER_BLOCK", "SHARED_SIZE_BYTES")
    )
    shared = _of_device(index, "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN") - static
    if has_shared_memory:  # This is only a limit. Each launch takes what it asks for.
        limit = attribute("MAX_DYNAMIC_SHARED_SIZE_BYTES")
        _call("cuKernelSetAttribute", limit, shared, kernel, device)
    grid, block = (
        tuple(_of_device(index, f"MAX_{one}_DIM_{axis}") for axis in "XYZ")
        for one in ("GRID", "BLOCK")
    )
    return Loaded(int(kernel), grid, block, threads, shared)


def load(compiled: Compiled, index: int, has_shared_memory: bool) -> list[Loaded]:
    """Each of the module's kernels. The device's context must be current."""
    with _beside_a_capture():
        library = _call("cuLibraryLoadData", compiled.image, [], [], 0, [], [], 0)
        return [
            _kernel_in(library, kernel.symbol, index, has_shared_memory)
            for kernel in compiled.kernels
        ]
