# Builds a wheel for each Python, free-threaded ones too, and tests it as pyproject.toml says.
name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheels:
    name: ${{ matrix.platform }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        include:
          - { platform: manylinux_x86_64, runner: ubuntu-24.04 }
          - { platform: musllinux_x86_64, runner: ubuntu-24.04 }
          - { platform: manylinux_aarch64, runner: ubuntu-24.04-arm }
          - { platform: musllinux_aarch64, runner: ubuntu-24.04-arm }
          - { platform: macosx_arm64, runner: macos-15 }
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.14"
      - run: python -m pip install -r requirements/packaging.txt
      - run: python -m cibuildwheel --output-dir wheelhouse
        env:
          CIBW_BUILD: cp3*-${{ matrix.platform }}
      - uses: actions/upload-artifact@v6
        with:
          name: wheels-${{ matrix.platform }}
          path: wheelhouse/*.whl
          if-no-files-found: error
