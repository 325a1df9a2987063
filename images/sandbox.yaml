# For an agent's short tasks. It records the commands that the agent wanted and didn't find.
version: 1
extends: common
files:
  - {from: toolgap.sh, to: /etc/profile.d/toolgap.sh}
# A login shell reads profile.d, any other interactive one bash.bashrc, and the rest BASH_ENV.
run:
  - echo '. /etc/profile.d/toolgap.sh' >>/etc/bash.bashrc
env:
  BASH_ENV: /etc/profile.d/toolgap.sh
