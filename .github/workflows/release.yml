name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheels:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
        # The first gives the abi3 wheel. Free-threaded Python needs one of its own.
        python: ["3.10", "3.14t"]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        id: python
        with:
          python-version: ${{ matrix.python }}
          update-environment: false
      - name: Build the wheel, and try it
        env:
          PYTHON: ${{ steps.python.outputs.python-path }}
        run: |
          scripts/build-wheel dist "$PYTHON"
          "$PYTHON" -m pip install dist/*.whl
          "$PYTHON" -m onestream
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.runner }}-${{ matrix.python }}
          path: dist

  sources:
    runs-on: ubuntu-22.04
    steps:
      - uses: actions/checkout@v4
      - name: Check that the tag is the version
        if: github.ref_type == 'tag'
        run: grep -qxF "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - name: Build the sdist, the crate and libonestream
        run: |
          pipx run maturin sdist --out dist
          cargo package --locked -p onestream
          cp target/package/*.crate dist/
          scripts/install-c target/libonestream
          scripts/install-check target/libonestream
          tar -czf dist/libonestream-linux-x86_64.tar.gz -C target libonestream
      - uses: actions/upload-artifact@v4
        with:
          name: sources
          path: dist
