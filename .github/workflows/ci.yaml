name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make lint
      - run: make docs
      - run: make test

  node:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          # The upgrade starts from an image of the last release.
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: helm/kind-action@v1
        with:
          install_only: true
      - run: make test-node NODE=kind

  kind:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: helm/kind-action@v1
        with:
          install_only: true
      - run: docker run --rm --entrypoint sh reconciler:dev -c 'helm version && test -s /etc/ssl/certs/ca-certificates.crt'
      - run: make kind
      - if: failure()
        run: kubectl --kubeconfig deploy/kind/kubeconfig logs --namespace reconciler-system deployment/reconciler --all-containers

  long:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    timeout-minutes: 240
    strategy:
      fail-fast: false
      matrix:
        target: [test-oldest, test-slow, crashtest, soak]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - if: matrix.target == 'test-slow'
        run: sudo apt-get update && sudo apt-get install --yes --no-install-recommends docker-registry prometheus
      - run: make ${{ matrix.target }}
