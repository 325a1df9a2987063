# What every image has. A spec that extends nothing else extends this.
version: 1
packages: [bash, ca-certificates, curl, git, git-lfs, openssh-client, passwd]
env:
  LANG: C.UTF-8
run:
  - |
    # Add the user agent
    # Many bases come with a user 1000 of their own, who makes way.
    for taken in 1000 agent; do
      if entry=$(getent passwd $taken); then userdel "${entry%%:*}"; fi
      if entry=$(getent group $taken); then groupdel --force "${entry%%:*}"; fi
    done
    groupadd --gid 1000 agent
    useradd --uid 1000 --gid 1000 --create-home --no-log-init --shell /bin/bash agent
    install -d -o agent -g agent /home/agent /sandbox/workspaces
    rm -f /etc/{passwd,group,shadow,gshadow,subuid,subgid}-
user: agent
command: [bash]
