version: 1
git:
  lanes: [refs/heads/wip/*]
  protected:
    - refs/heads/release
  workspaces: [/work]
  real: /bin/git
launch:
  user: 1001
  allow_sockets: [/run/agent.sock]
repositories:
  - url: https://git.example.com/acme/app.git
    credential: {file: token.txt, username: 007}
    ca_file: /etc/company.pem
  - url: git@git.example.com:acme/lib.git
    credential:
      ssh_key: ~/.ssh/agent
    known_hosts: hosts
egress:
  allow: [api.example.com:443, "*.example.org:443", 192.0.2.0/24:5432]
