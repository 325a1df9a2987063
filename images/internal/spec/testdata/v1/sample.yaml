# Every later release must read this file as it is.
version: 1
extends: sandbox
base: docker://registry.example.com/debian:13
packages: [jq, make=4.4.1-2]
env:
  LEVEL: 1.10
  DEBUG: no
  EMPTY:
files:
  - {from: sample.yaml, to: /etc/, mode: 0640, owner: agent}
  - content: |
      two
      lines
    to: /etc/motd
run:
  - |
    echo one
    echo two
  - command: make install
    user: agent
    workdir: /home/agent
    caches: [/home/agent/.cache]
    secrets: [{env: TOKEN}, {file: token.txt}]
user: 1001
command: [sleep, 60]
labels:
  org.example.build: 007
policy:
  git:
    protected: [refs/heads/release]
