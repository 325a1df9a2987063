name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    # The tests make namespaces and mounts and start their own daemons, on the Debian that they
    # are written for. Overlay mounts need a folder that is not itself on an overlay.
    container:
      image: debian:bookworm
      options: --privileged --init
      volumes: [/tmp, /github/home/.cache]
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends ca-certificates git make
      - uses: actions/checkout@v4
        with:
          # The compatibility tests build earlier releases from the history.
          fetch-depth: 0
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      - run: git config --global safe.directory "$PWD"
      - run: make lint
      - run: make images
      - run: make test
      - run: make race
