# Claude Code. Its settings come from imgtool run, so that an image of your own gets the same.
version: 1
extends: seat
packages: [jq, nodejs, npm, python3, ripgrep]
run:
  - command: |
      # Install Claude Code
      # The package that holds the program: the usual one would also fetch a build for musl.
      package=@anthropic-ai/claude-code-linux-$(node --print process.arch)
      npm install --global --ignore-scripts --no-fund --no-audit "$package@2.1.358"
      ln -s "$(npm root --global)/$package/claude" /usr/local/bin/claude
    caches: [/root/.npm]
command: [claude]
