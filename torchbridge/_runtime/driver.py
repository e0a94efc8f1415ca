"""Finds the CUDA driver's functions, through cuda.bindings. csrc/cuda/driver.cpp calls them."""

_VERSION = 12000  # Fixes each function's parameters, whatever the driver's own version.


def driver_function(name: str) -> int:
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise ImportError(
            "ordering CUDA streams, or locating CUDA memory, needs cuda.bindings: install"
            " torchbridge's `cuda` extra, or `pip install cuda-bindings`"
        ) from error
    try:
        status, address, _ = driver.cuGetProcAddress(name.encode(), _VERSION, 0)
        if status or not address:
            raise RuntimeError(f"it has no {name} of CUDA 12.0: {status.name}")
    except (OSError, RuntimeError) as error:
        raise BufferError(
            f"the CUDA driver cannot be loaded ({str(error).splitlines()[0]}); install it, or"
            " pass stream=-1 with a DLPack array"
        ) from error
    return int(address)
