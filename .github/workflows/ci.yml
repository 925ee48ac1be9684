name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - { targets: lint lint-frontend test, python: "3.11" }
          - { targets: test, python: "3.12" }
          - { targets: test-install, python: "3.11" }
          - { targets: test-browser, python: "3.11" }
          # The hosts and Ray get networks of their own, which takes root.
          - { targets: test-hosts, python: "3.11", as: sudo --preserve-env=PATH }
          - { targets: test-ray, python: "3.11", as: sudo --preserve-env=PATH }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.11
            3.12
      - run: ${{ matrix.as }} make ${{ matrix.targets }} PYTHON=python${{ matrix.python }}
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: notebooks-${{ strategy.job-index }}
          path: build/notebooks

  # The test cluster needs root on Debian 12 with cgroup v1, which hosted runners lack. Set the repository
  # variables CLUSTER_RUNNER (such a runner's label) and SHARED_FOLDER (see CONTRIBUTING.md) to turn this on.
  cluster:
    if: vars.CLUSTER_RUNNER != '' && github.event_name == 'push'
    runs-on: ${{ vars.CLUSTER_RUNNER }}
    timeout-minutes: 30
    env:
      JAXTRAIN_TEST_SHARED: ${{ vars.SHARED_FOLDER }}
    steps:
      - uses: actions/checkout@v4
      - run: make test-cluster
