# Claude Code with your own tools: imgtool build node-seat.yaml
# Write agent: claude in the run's policy, and it gets the built-in agent's key and settings.
version: 1
extends: claude
run:
  - command: npm install --global --no-fund --no-audit prettier@3.6.2
    caches: [/root/.npm]
labels:
  org.opencontainers.image.title: Node seat
