#!/usr/bin/env bash
# Builds with clang and libc++, as on macOS, with warnings as errors, and runs the tests.
# Needs clang, lld, libc++, uv, and libomp for torch.compile.
#   [TORCH=2.16] clang.sh CACHE [pytest arguments]
. "$(dirname "$0")/common.sh"

uv venv --quiet --allow-existing --python 3.11 "$site"
export PATH=$site/bin:$PATH
uv pip install --quiet --python "$site" "torch==$torch.*" ninja numpy setuptools
CC=clang CXX=clang++ LDFLAGS="-stdlib=libc++ -fuse-ld=lld" \
  CFLAGS="-stdlib=libc++ -Wall -Wextra -Wpedantic -Werror" \
  uv pip install --quiet --python "$site" --no-build-isolation --reinstall-package torchbridge \
  --editable ".[test]"
objdump -p torchbridge/_native*.so | grep 'NEEDED.*libc++'
# glibc ends a daemon thread with GCC's unwinder, which crashes in frames that use LLVM's.
CC=clang CXX=clang++ CXXFLAGS=-stdlib=libc++ python -m pytest -q \
  --deselect tests/base/test_threads_and_exit.py::test_exit_while "$@"
