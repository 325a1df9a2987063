# For long interactive work.
version: 1
extends: common
packages: [less, procps, tmux]
