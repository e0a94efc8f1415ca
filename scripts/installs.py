"""Installs from the wheel, the sdist and this repository's HEAD, and uses each installation."""

import argparse
from pathlib import Path

from environments import BUILD_TOOLS, OLDEST_TORCH, ROOT, environment

USE = """
import torch, torchbridge
t = torch.ones(4, 6)[1:, ::2]
v = torchbridge.view(t)
assert (v.ptr, v.shape, v.strides) == (t.data_ptr(), (3, 3), (6, 2))
print("works on torch", torch.__version__)
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("sdist", type=Path)
    options = parser.parse_args()
    ways = [[str(options.wheel.resolve())]] + [
        [source, *isolation]
        for source in (str(options.sdist.resolve()), f"git+{ROOT.as_uri()}")
        for isolation in ([], ["--no-build-isolation"])
    ]
    for way in ways:
        # An isolated build takes the newest torch, so this also runs such a build on the oldest.
        tools = BUILD_TOOLS if "--no-build-isolation" in way else ()
        with environment("{}.{}".format(*OLDEST_TORCH), *tools) as user:
            user.install("--reinstall-package", "torchbridge", *way)
            print(*way, user.output(USE))


if __name__ == "__main__":
    main()
