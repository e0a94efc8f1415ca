name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tests:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0 # scripts/checks/compatibility.py reads the releases from the history.
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v3
      - name: Make room for three torch installations
        run: sudo rm -rf /usr/share/dotnet /usr/local/lib/android /opt/ghc
      - run: .ci/run

  workflows:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
      - run: go run github.com/rhysd/actionlint/cmd/actionlint@latest
