# Sourced from the checkout's root. `install_here EXTRAS` builds torchbridge in place, in .venv.
install_here() {
  [ -x .venv/bin/python ] || python3 -m venv .venv
  export PATH=$PWD/.venv/bin:$PATH
  # With these present, the build uses this torch and does not download a second one.
  python -m pip install --quiet 'torch>=2.11' 'numpy>=2' 'setuptools>=77' ninja
  python -m pip install --quiet --no-build-isolation --editable ".${1:-}"
}
