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
      - run: scripts/check-features "$FEATURES"
        env:
          FEATURES: ${{ matrix.cuda }}${{ matrix.hip }}${{ matrix.xpu }}${{ matrix.custom }}

  fronts:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - run: scripts/test
      - uses: mamba-org/setup-micromamba@v2
      - run: scripts/check-pythons
      - run: scripts/check-release
      - run: scripts/lint
      - run: scripts/check-crates
