name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  sdist:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
      - uses: astral-sh/setup-uv@v7
      - run: uv build --sdist
      - run: uv build --wheel scripts/headers --out-dir dist
      - uses: actions/upload-artifact@v7
        with:
          name: dist-source
          path: dist

  wheels:
    runs-on: ${{ matrix.system }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-latest, ubuntu-24.04-arm, windows-latest, macos-latest]
        target: ["2.11", "2.14", "2.16"]
    env:
      DISTUTILS_USE_SDK: 1
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - uses: astral-sh/setup-uv@v7
      # The tests compile extensions of their own.
      - if: runner.os == 'Windows'
        uses: egor-tensin/vs-shell@v2
      - run: python scripts/wheels/retarget.py . ${{ matrix.target }}
      - name: Build, audit and test each wheel
        run: uvx "cibuildwheel~=4.4" --output-dir dist
      - uses: actions/upload-artifact@v7
        with:
          name: dist-${{ matrix.system }}-${{ matrix.target }}
          path: dist

  linux:
    needs: [sdist, wheels]
    runs-on: ubuntu-latest
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        command:
          - audit_proofs.py
          - installs.py dist --sources
          - example_project.py dist
          - matrix.py dist/torchbridge-*.*.?-cp311-abi3-manylinux*x86_64.whl
          - matrix.py dist/torchbridge-*.*.?-cp314-cp314t-manylinux*x86_64.whl
          - matrix.py dist/*+torch2.14-cp311-abi3-manylinux*x86_64.whl
          - matrix.py dist/*+torch2.16-cp311-abi3-manylinux*x86_64.whl
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v3
      - name: Make room for every torch release
        run: sudo rm -rf /usr/share/dotnet /usr/local/lib/android /opt/ghc
      - uses: actions/download-artifact@v8
        with:
          pattern: dist-*
          merge-multiple: true
          path: dist
      - run: python -m pip install 'pip>=25.1' && python -m pip install --group release
      - run: python scripts/wheels/${{ matrix.command }}
