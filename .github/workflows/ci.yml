name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # Some tests run the released source.
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install
        run: |
          python -m venv .venv
          .venv/bin/pip install -q -c constraints.txt -e ".[dev]"
      - name: Lint
        if: runner.os == 'Linux'
        run: |
          .venv/bin/ruff check
          .venv/bin/ruff format --check
          .venv/bin/mypy
          .venv/bin/lint-imports
      # A test whose outside program the runner lacks is skipped; .ci/run installs them all.
      - name: Test
        run: .venv/bin/pytest -q -n auto
