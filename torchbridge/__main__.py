"""`python -m torchbridge` prints build_info(), or a folder that a build needs."""

import argparse
import os

from . import build_info, get_include

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        prog="python -m torchbridge", description="Show how torchbridge reaches the running torch."
    )
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--includedir", action="store_true", help="print the headers' folder")
    choice.add_argument("--cmakedir", action="store_true", help="print the CMake package's folder")
    options = parser.parse_args()
    if options.includedir:
        print(get_include())
    elif options.cmakedir:
        print(os.path.join(os.path.dirname(get_include()), "cmake"))
    else:
        for key, value in build_info().items():
            print(f"{key}: {value}")
