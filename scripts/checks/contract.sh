#!/usr/bin/env bash
# Builds the contract layer and its property test as a plain program, with AddressSanitizer and
# UBSan, and runs it. The one argument is a seed.
set -euo pipefail
cd "$(dirname "$0")/../.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# As one unit, which builds several times as fast.
printf '#include "%s"\n' csrc/contract/*.cpp tests/contract/properties.cpp |
  "${CXX:-c++}" -std=c++17 -g -Wall -Wextra -Werror -fsanitize=address,undefined \
    -fno-sanitize-recover=all -I. -Icsrc -x c++ - -o "$work/properties"
"$work/properties" "$@"
