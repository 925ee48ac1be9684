name: Nightly

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - { targets: test test-install ARGS="-m nightly" }
          - { targets: test-hosts ARGS="-m nightly", as: sudo --preserve-env=PATH }
          - { targets: test-ray ARGS="-m nightly", as: sudo --preserve-env=PATH }
          - { targets: test-newest }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.11
            3.12
      - run: ${{ matrix.as }} make ${{ matrix.targets }} PYTHON=python3.11

  # As in ci.yml, this needs a runner of your own.
  cluster:
    if: vars.CLUSTER_RUNNER != ''
    runs-on: ${{ vars.CLUSTER_RUNNER }}
    timeout-minutes: 30
    env:
      JAXTRAIN_TEST_SHARED: ${{ vars.SHARED_FOLDER }}
    steps:
      - uses: actions/checkout@v4
      - run: make test-cluster ARGS="-m nightly"
