# This workflow passes actionlint, but it has never run on GitHub.
name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  check:
    name: ${{ matrix.script }}
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        script:
          - scripts/test
          - scripts/deep/dist
          - scripts/deep/free-threaded
          - scripts/deep/released
          - scripts/deep/torch
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # scripts/deep/released takes the last release from the history
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      # A later clippy may have new warnings, which are errors here.
      - run: rustup toolchain install 1.95 --profile default && rustup default 1.95
      - run: ${{ matrix.script }}
      - if: matrix.script == 'scripts/deep/dist'
        uses: actions/upload-artifact@v4
        with:
          name: packages
          path: build/packages
          if-no-files-found: error
