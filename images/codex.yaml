# Codex. Its settings come from imgtool run, so that an image of your own gets the same.
version: 1
extends: seat
packages: [jq, nodejs, npm, python3, ripgrep]
run:
  - command: npm install --global --ignore-scripts --no-fund --no-audit @openai/codex@0.177.3
    caches: [/root/.npm]
command: [codex]
