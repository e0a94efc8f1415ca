#!/usr/bin/env bash
# Sets up .venv, builds torchbridge and runs the first example.
set -euo pipefail
cd "$(dirname "$0")/.."
. scripts/venv.sh
echo "Installing into .venv. The first run downloads torch, which is several GB."
install_here
python examples/first_view.py
