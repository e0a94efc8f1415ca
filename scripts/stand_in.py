"""Runs a command on the CUDA stand-in: python scripts/stand_in.py COMMAND [ARGUMENTS...]

Where this interpreter's torch is not a CUDA build for Linux, the command just runs.
"""

import hashlib
import importlib.util
import os
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCES = ROOT / "tests/stand_in"
FLAGS = (
    *("-std=c++17", "-O2", "-Wall", "-Wextra", "-shared", "-fPIC", "-pthread"),
    *("-fvisibility=hidden", "-fno-semantic-interposition", "-ftls-model=initial-exec"),
    # Under this name it also answers every later dlopen of the driver.
    *("-Wl,-soname,libcuda.so.1", "-Wl,-Bsymbolic"),
)


def torch_is_a_cuda_build() -> bool:
    """Looks at the files, since importing torch takes seconds."""
    spec = importlib.util.find_spec("torch")
    folders = spec.submodule_search_locations if spec else None
    return any(Path(folder, "lib/libc10_cuda.so").exists() for folder in folders or ())


def built_library() -> Path:
    compiler = [*shlex.split(os.environ.get("CXX", "c++")), *FLAGS]
    texts = [path.read_text() for path in sorted(SOURCES.glob("*pp"))]
    digest = hashlib.sha256(repr((compiler, texts)).encode()).hexdigest()[:16]
    library = ROOT / "build/stand_in" / digest / "libcuda.so.1"
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        partial = library.with_name(f"partial.{os.getpid()}")
        subprocess.run([*compiler, SOURCES / "library.cpp", "-ldl", "-o", partial], check=True)
        partial.replace(library)
    return library


def main(command: list[str]) -> None:
    if not command:
        sys.exit(__doc__)
    if not torch_is_a_cuda_build():
        sys.exit(subprocess.call(command))
    # Last, since a sanitizer's runtime must be first.
    os.environ["LD_PRELOAD"] = f"{os.environ.get('LD_PRELOAD', '')} {built_library()}".strip()
    # Inductor would load Triton's driver even for the CPU, and that needs more than is modelled.
    os.environ["TORCHINDUCTOR_TRITON_DISABLE_DEVICE_DETECTION"] = "1"
    os.execvp(command[0], command)


if __name__ == "__main__":
    main(sys.argv[1:])
