#!/usr/bin/env bash
# Sets up .venv, builds torchbridge and runs the tests, on the CUDA stand-in where torch is a CUDA
# build. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
. scripts/venv.sh
install_here '[test]'
python scripts/stand_in.py python -m pytest -q --numprocesses=auto --maxprocesses=4 "$@"
