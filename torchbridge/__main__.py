"""`python -m torchbridge` prints build_info()."""

import argparse

from . import build_info

if __name__ == "__main__":
    argparse.ArgumentParser(
        prog="python -m torchbridge", description="Show how torchbridge reaches the running torch."
    ).parse_args()
    for key, value in build_info().items():
        print(f"{key}: {value}")
