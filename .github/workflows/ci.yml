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
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v7
        with:
          # The compatibility tests build earlier releases from the history.
          fetch-depth: 0
          persist-credentials: false
      # ci/setup installs the programs that Debian lacks with it.
      - uses: mamba-org/setup-micromamba@v3
        with:
          init-shell: none
      - name: Make room for the tests' images and caches
        run: sudo rm -rf /usr/local/lib/android /usr/local/.ghcup /usr/share/dotnet /usr/share/swift
      - name: Let the tests' ordinary users make user namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: ci/in-docker
