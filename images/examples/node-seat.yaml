# A seat with Node and a coding agent's command-line tool: imgtool build node-seat.yaml
# List the model's API under services in the run's policy, so that its key stays outside.
version: 1
extends: seat
packages: [nodejs, npm, ripgrep]
run:
  - command: npm install --global --no-fund --no-audit @anthropic-ai/claude-code@2.1.358
    caches: [/root/.npm]
env:
  # The image is the unit of update, and the agent can't write where the tool lies.
  DISABLE_AUTOUPDATER: 1
command: [claude]
labels:
  org.opencontainers.image.title: Node seat
