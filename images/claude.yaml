# Claude Code. Its settings come from imgtool run, so that an image of your own gets the same.
version: 1
extends: seat
packages: [jq, node-corepack, nodejs, python3, ripgrep]
run:
  # Debian's npm would bring over 300 packages.
  - command: corepack npm@10.9.11 install --global --no-fund --no-audit npm@10.9.11
    caches: [/root/.npm, /root/.cache]
  - command: |
      # Install Claude Code
      # This package holds the program itself, and needs no install script.
      package=@anthropic-ai/claude-code-linux-$(node --print process.arch)
      npm install --global --ignore-scripts --no-fund --no-audit "$package@2.1.358"
      ln -s "$(npm root --global)/$package/claude" /usr/local/bin/claude
    caches: [/root/.npm]
env:
  NPM_CONFIG_UPDATE_NOTIFIER: "false"
command: [claude]
