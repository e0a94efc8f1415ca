"""Prints the device and the versions, for the report."""

import ctypes
import importlib.metadata
import platform
import shutil

import torch

LIBRARIES = "cuda-bindings", "cuda-core", "cupy", "numba", "triton", "jax", "nanobind"

print(f"- Python {platform.python_version()}, torch {torch.__version__}")
installed = {f"{d.name} {d.version}".replace("_", "-") for d in importlib.metadata.distributions()}
found = sorted(name for name in installed if name.startswith(LIBRARIES))
missing = [wanted for wanted in LIBRARIES if not any(name.startswith(wanted) for name in found)]
missing += [] if shutil.which("nvcc") else ["nvcc"]
print(f"- Libraries: {', '.join(found)}. Missing: {', '.join(missing) or 'none'}.")

if not torch.cuda.is_available():
    raise SystemExit("torch sees no CUDA device")
version = ctypes.c_int()
ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
print(f"- Driver: CUDA {version.value // 1000}.{version.value % 1000 // 10}")
name, (major, minor) = torch.cuda.get_device_name(), torch.cuda.get_device_capability()
print(f"- Devices: {torch.cuda.device_count()} of {name}, compute capability {major}.{minor}")
if name == "CUDA stand-in":
    print("- This is no GPU: no kernel ran, and the timings are the host's alone.")
