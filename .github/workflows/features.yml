name: Features

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  matrix:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        cuda: ["", "cuda,"]
        hip: ["", "hip,"]
        xpu: ["", "xpu,"]
        custom: ["", "custom-device"]
    steps:
      - uses: actions/checkout@v4
      - run: scripts/ci/check-features "$FEATURES"
        env:
          FEATURES: ${{ matrix.cuda }}${{ matrix.hip }}${{ matrix.xpu }}${{ matrix.custom }}

  systems:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: rustup target add aarch64-apple-darwin x86_64-pc-windows-msvc x86_64-pc-windows-gnu
      - run: scripts/ci/check-systems
      - run: sudo apt-get update && sudo apt-get install -y --no-install-recommends wine wine64 gcc-mingw-w64-x86-64
      - run: scripts/ci/check-wine

  fronts:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: scripts/test
      - uses: mamba-org/setup-micromamba@v2
      - run: scripts/ci/check-pythons
      - run: scripts/lint
      - run: scripts/ci/lint-framework-examples
      - run: scripts/ci/check-crates
