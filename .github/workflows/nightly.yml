name: nightly

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  release-checks:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v3
      - name: Make room for three torch installations
        run: sudo rm -rf /usr/share/dotnet /usr/local/lib/android /opt/ghc
      - run: python -m pip install 'pip>=25.1' && python -m pip install --group release
      - run: .ci/nightly

  next-torch:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v3
      - name: Make room for three torch installations
        run: sudo rm -rf /usr/share/dotnet /usr/local/lib/android /opt/ghc
      - run: python -m pip install 'pip>=25.1' && python -m pip install --group release
      - run: python scripts/wheels/release.py --targets 2.11 --pythons 3.11
      - run: python scripts/wheels/matrix.py dist/torchbridge-*.whl --cells 3.14:pre
        env:
          # Set this repository variable to torch's nightly index; without it, `pre` finds only
          # the pre-releases on the default index.
          UV_INDEX: ${{ vars.TORCH_NIGHTLY_INDEX }}
          UV_INDEX_STRATEGY: unsafe-best-match
