name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    # The oldest runner, since its glibc sets the wheels' manylinux tag.
    runs-on: ubuntu-22.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Make room for three torch installations
        run: sudo rm -rf /usr/share/dotnet /usr/local/lib/android /opt/ghc
      - run: python -m pip install 'pip>=25.1' && python -m pip install --group release
      - run: python scripts/release.py
      - run: python scripts/installs.py dist/torchbridge-*.*.?-cp311*.whl dist/*.tar.gz
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist

  matrix:
    needs: build
    runs-on: ubuntu-latest
    timeout-minutes: 120
    strategy:
      matrix:
        wheel: ["torchbridge-*.*.?-cp311*", "*+torch2.14-*", "*+torch2.16-*"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Make room for every torch release
        run: sudo rm -rf /usr/share/dotnet /usr/local/lib/android /opt/ghc
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - run: python -m pip install uv
      - run: python scripts/matrix.py "$(find dist -name "$WHEEL")"
        env:
          WHEEL: ${{ matrix.wheel }}
