# Builds agent.yaml, verifies the image, and shows the findings under the repository's code scanning.
name: Agent image

on: [push, pull_request]

permissions:
  contents: read
  security-events: write

jobs:
  image:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version: "1.26"
          check-latest: true
      - run: sudo apt-get update && sudo apt-get install -y mmdebstrap debian-archive-keyring
      - run: go install github.com/imgtool/imgtool/cmd/imgtool@main
      - run: sudo env "PATH=$PATH" imgtool build agent.yaml
      - run: sudo env "PATH=$PATH" imgtool verify out/agent --format sarif | tee verify.sarif
        shell: bash
      - if: ${{ !cancelled() }}
        uses: github/codeql-action/upload-sarif@v3
        with:
          sarif_file: verify.sarif
