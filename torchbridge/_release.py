"""What this build is. setup.py reads it, and scripts/wheels/retarget.py sets TORCH_TARGET."""

VERSION = "0.5.0"
OLDEST_TORCH = (2, 11)
TORCH_TARGET = (2, 11)
