"""Tests the `cuda` extra beside the oldest CUDA packages that a supported torch allows.

Installing it must upgrade none of them, and must be enough for the tests of CUDA source.
"""

import argparse
import json
import re
import sys
import tempfile
from pathlib import Path

from environments import OLDEST_TORCH, Environment, add_cache_option
from matrix import CONFIGURATION, copy_tests

# What torch 2.11 requires, in its builds for CUDA 12.6 and 13.0.
OLDEST = {"12.6.3": "12.9.4", "13.0.2": "13.0.3"}
EXTRA = " ".join(CONFIGURATION["project"]["optional-dependencies"]["cuda"])
FINDER = re.findall(r"cuda-pathfinder>=([\d.]+)", EXTRA)[0]
VERSIONS = """
import importlib.metadata, json
print(json.dumps({one.name: one.version for one in importlib.metadata.distributions()}))
"""


def add_extra(user: Environment, wheel: Path) -> None:
    before = json.loads(user.output(VERSIONS))
    user.install(f"{wheel}[cuda]")
    after = json.loads(user.output(VERSIONS))
    if changed := [name for name in before if after.get(name) != before[name]]:
        sys.exit(f"the extra changed {', '.join(changed)}")


def main() -> int:
    oldest = "{}.{}".format(*OLDEST_TORCH)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=lambda name: Path(name).resolve())
    parser.add_argument(
        "--cpu-torch",
        default=f"{oldest}+cpu",
        help="as in matrix.py; it must bring no NVRTC of its own (default: %(default)s)",
    )
    add_cache_option(parser)
    options, failures = parser.parse_args(), 0
    for toolkit, bindings in OLDEST.items():
        packages = f"cuda-toolkit[nvrtc,cudart]=={toolkit}", f"cuda-bindings=={bindings}"
        packages += f"cuda-pathfinder=={FINDER}", "hypothesis", "pytest-xdist"
        user = Environment(options.cache, "3.11", options.cpu_torch, *packages)
        add_extra(user, options.wheel)
        with tempfile.TemporaryDirectory() as folder:
            copy_tests(Path(folder))
            tests = Path(folder).glob("tests/cuda/test_source*.py")
            failures += bool(user.run("-m", "pytest", "-q", "-n", "auto", *tests, cwd=Path(folder)))
    add_extra(Environment(options.cache, "3.11", oldest), options.wheel)
    return failures


if __name__ == "__main__":
    sys.exit(main())
