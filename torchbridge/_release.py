"""What this build is. setup.py reads it; scripts/release.py sets TORCH_TARGET for each wheel."""

VERSION = "0.2.0"
OLDEST_TORCH = (2, 11)
TORCH_TARGET = (2, 11)
