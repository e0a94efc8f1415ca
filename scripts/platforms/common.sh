# Sourced by the scripts beside it. It takes the cache folder from the first argument, and copies
# the checkout into it, so that no foreign binary lands among the sources.
set -euo pipefail
cache=$(realpath -m "${1:?the first argument is a folder in which to keep the environments}")
cache+=/$(basename "$0" .sh)
shift
torch=${TORCH:-2.11}
site=$cache/torch-$torch
source=$cache/source
# Torch is slow to import without its bytecode.
unset PYTHONDONTWRITEBYTECODE PYTHONPATH

rm -rf "$source"
mkdir -p "$source"
cd "$(dirname "$0")/../.."
git ls-files -z --cached --others --exclude-standard |
  tar --create --null --files-from - --ignore-failed-read | tar --extract -C "$source"
cd "$source"

# conda_create FOLDER PACKAGE...
conda_create() {
  [ -d "$1/conda-meta" ] || micromamba create --quiet --yes --channel conda-forge --prefix "$@"
}

test_requirements() {
  python3 -c 'import tomllib
print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"]["test"], sep="\n")'
}

# install_packages PLATFORM PYTHON_VERSION [PACKAGE...] fills $site with what the tests need.
install_packages() {
  test_requirements | uv pip install --quiet --target "$site" --python-platform "$1" \
    --python-version "$2" --only-binary :all: --requirements - "torch==$torch.*" ml_dtypes "${@:3}"
}
