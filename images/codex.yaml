# Codex. Its settings come from imgtool run, so that an image of your own gets the same.
version: 1
extends: seat
packages: [jq, node-corepack, nodejs, python3, ripgrep]
run:
  # Debian's npm would bring over 300 packages.
  - command: corepack npm@10.9.11 install --global --no-fund --no-audit npm@10.9.11
    caches: [/root/.npm, /root/.cache]
  - command: npm install --global --ignore-scripts --no-fund --no-audit @openai/codex@0.177.3
    caches: [/root/.npm]
env:
  NPM_CONFIG_UPDATE_NOTIFIER: "false"
command: [codex]
