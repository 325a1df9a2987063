# Builds agent.yaml, verifies the image, and shows the findings under the repository's code scanning.
name: Agent image

on:
  push:
    branches: [main]
  pull_request:

permissions:
  actions: read # a private repository needs it for the upload
  contents: read
  security-events: write

jobs:
  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-go@v7
        with:
          go-version: stable
          cache: false # your repository may have no go.mod
      - run: sudo apt-get update && sudo apt-get install -y --no-install-recommends mmdebstrap debian-archive-keyring
      - run: go install github.com/imgtool/imgtool/cmd/imgtool@main
      # As root, imgtool needs no user namespace, which Ubuntu's AppArmor would restrict.
      - id: build
        run: sudo env "PATH=$PATH" imgtool build agent.yaml
      - run: sudo env "PATH=$PATH" imgtool verify out/agent --format sarif | tee verify.sarif
        shell: bash
      - if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        uses: github/codeql-action/upload-sarif@v4
        with:
          sarif_file: verify.sarif
          category: agent-image
