#!/usr/bin/env bash
# Builds with clang and libc++, as on macOS, with warnings as errors, and runs the tests.
# Needs clang, lld, libc++, uv, and libomp for torch.compile.
#   [TORCH=2.16] clang.sh CACHE [pytest arguments]
. "$(dirname "$0")/common.sh"

uv venv --quiet --allow-existing --python 3.11 "$site"
export PATH=$site/bin:$PATH
# These come first, since some are plugins of setuptools, which must not be half installed.
test_requirements | uv pip install --quiet --python "$site" --requirements - "torch==$torch.*"
CC=clang CXX=clang++ LDFLAGS="-stdlib=libc++ -fuse-ld=lld" \
  CFLAGS="-stdlib=libc++ -Wall -Wextra -Wpedantic -Werror" \
  uv pip install --quiet --python "$site" --no-build-isolation --reinstall-package torchbridge \
  --editable .
objdump -p torchbridge/_native*.so | grep 'NEEDED.*libc++'
export CC=clang CXX=clang++
CXXFLAGS=-stdlib=libc++ python -m pytest -q tests/project/test_manual.py -k test_a_native_example
# On macOS, torch and every extension share one runtime for exceptions. Here that must be torch's,
# so the tests' own extensions are built on libstdc++, and ours is made to throw through it.
LD_PRELOAD="libstdc++.so.6 libgcc_s.so.1" python -m pytest -q "$@"
