#!/usr/bin/env bash
# Builds torchbridge, runs tests/gpu and times CUDA views, with no network. It uses the torch,
# ninja, pytest and CUDA libraries that `python3` already has. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
python3 -c '
import ctypes, torch
assert not hasattr(ctypes.CDLL(None), "stand_in_stall"), "run this without the CUDA stand-in"
assert torch.cuda.is_available(), "torch sees no CUDA device"'

site=$(mktemp -d)
trap 'rm -rf "$site"' EXIT
python3 -m pip install --quiet --no-index --no-deps --no-build-isolation --target "$site" .
export PYTHONPATH=$site${PYTHONPATH:+:$PYTHONPATH} PYTHONSAFEPATH=1

status=0
python3 -m pytest -q tests/gpu "$@" || status=$?
python3 scripts/benchmark.py --only cuda
exit $status
