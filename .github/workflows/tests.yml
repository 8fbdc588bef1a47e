name: Tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    name: ${{ matrix.os }}, Python ${{ matrix.python }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
        python: ["3.11", "3.14"]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install -e ".[dev]"
      - run: python -m tracejit info
      - run: python examples/demo.py
      - name: The portable tests
        if: matrix.os != 'ubuntu-24.04'
        run: python -m pytest -n 2 -m "not slow" "@tests/platforms/portable.txt"
      - name: All tests
        if: matrix.os == 'ubuntu-24.04'
        run: python -m pytest -n 2 -m "not slow"
      - name: Kernels as Mach-O
        if: matrix.os == 'ubuntu-24.04-arm'
        run: python -m pytest -n 2 -m "not slow" -p mach_o "@tests/platforms/mach_o.txt"
