#!/usr/bin/env bash
# Sets up .venv, builds torchbridge and runs the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
. scripts/venv.sh
install_here '[test]'
python -m pytest -q "$@"
