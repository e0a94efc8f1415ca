#!/usr/bin/env bash
# Builds torchbridge, runs tests/gpu and times CUDA launches, in at most 8 minutes and with no
# network. It uses the torch, ninja, pytest, hypothesis and CUDA libraries that `python3` has.
# It prints a report, and leaves it in build/gpu-report.md or in the file that --report names.
exec python3 "$(dirname "$0")/gpu/report.py" "$@"
