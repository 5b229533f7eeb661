name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 26
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install 1.100 --profile default && rustup default 1.100
      # Ubuntu forbids unprivileged user namespaces, which the sandbox's network tests need.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      # The hosts and chaos suites make network namespaces and mounts.
      - run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" .ci/run
