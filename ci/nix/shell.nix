pkgs:

let
  # One program of a package, under the name that the tests call it by.
  only = name: program: pkgs.runCommand name { } ''
    mkdir -p $out/bin
    ln -s ${program} $out/bin/${name}
  '';

  # The Nix package for each package in ci/setup. A null marks one that has to come from the
  # machine, because it is setuid, is a file at a fixed path, or exists only in Debian.
  tools = with pkgs; {
    arch-test = null;
    busybox-static = only "busybox" "${pkgsStatic.busybox}/bin/busybox";
    ca-certificates = null;
    inherit chromium containerd cosign curl etcd gcc git-lfs gitea iproute2 ipset iptables nftables openssl passt patchelf podman rootlesskit runc shellcheck skopeo slirp4netns strace time tini tmux umoci xdg-dbus-proxy;
    conntrack = conntrack-tools;
    containernetworking-plugins = null;
    dbus-bin = dbus;
    dbus-daemon = dbus;
    debian-archive-keyring = null;
    default-jdk-headless = jdk_headless;
    docker-cli = docker;
    "docker.io" = docker;
    docker-registry = only "docker-registry" "${distribution}/bin/registry";
    gpg = gnupg;
    kube-apiserver = kubernetes;
    kubelet = kubernetes;
    libc6-dev = gcc; # nixpkgs' compiler brings its own C library
    libxml2-utils = libxml2;
    mmdebstrap = null;
    nix-bin = nix;
    npm = nodejs;
    openssh-client = openssh;
    openssh-server = openssh;
    python3 = null;
    qemu-user-static = null;
    uidmap = null;
  };
in
pkgs.mkShellNoCC {
  packages = with pkgs; [ go_latest gnumake git util-linux ] ++ builtins.filter (tool: tool != null) (builtins.attrValues tools);
  passthru = { inherit tools; };
}
