# A sandbox with a Go toolchain: imgtool build go-sandbox.yaml
version: 1
extends: sandbox
packages: [golang-go, gcc, libc6-dev, make]
env:
  # Go's caches, and what go install writes, stay in the workspace.
  GOPATH: /sandbox/workspaces/.go
  PATH: $PATH:$GOPATH/bin
run:
  - command: GOPATH=/root/go GOBIN=/usr/local/bin go install -trimpath golang.org/x/tools/cmd/goimports@v0.36.0
    caches: [/root/go, /root/.cache/go-build, /root/.config/go]
labels:
  org.opencontainers.image.title: Go sandbox
