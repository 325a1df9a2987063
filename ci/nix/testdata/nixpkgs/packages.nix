# The test puts busybox as sh, a built imgtool with its gate, and image.tar into ./host.
lib: system:
let
  runtimeShell = "${./host}/sh";

  runCommand = name: attributes: script:
    derivation ({ inherit name system; builder = runtimeShell; args = [ "-euc" script ]; } // attributes);

  empty = name: runCommand name { } "mkdir $out";

  named = name: tag: result: result // { imageName = name; imageTag = tag; };

  pkgs = lib.genAttrs [
    "bashInteractive" "buildkit" "curl" "dbus" "distribution" "docker" "gcc" "git" "git-lfs" "gitMinimal" "gnumake" "gnupg"
    "go_latest" "installShellFiles" "iproute2" "iptables" "libxml2" "makeWrapper" "nftables" "nix"
    "openssh" "passt" "patchelf" "podman" "rootlesskit" "runc" "shellcheck" "skopeo" "slirp4netns" "strace" "umoci"
    "chromium" "cosign" "gitea" "jdk_headless" "nodejs" "time" "tini" "tmux" "util-linux" "xdg-dbus-proxy"
    "conntrack-tools" "containerd" "etcd" "ipset" "kubernetes" "openssl"
  ] empty // {
    inherit lib runCommand runtimeShell;
    pkgsStatic.busybox = empty "busybox";

    callPackage = file: given:
      let package = import file;
      in package (builtins.intersectAttrs (builtins.functionArgs package) pkgs // given);

    # nixpkgs turns the names of each Go into errors at its end of life.
    go_1_26 = throw "Go 1.26 is end-of-life";
    buildGo126Module = throw "Go 1.26 is end-of-life";

    # Compiles nothing. It keeps its arguments, so that a test can run their scripts.
    buildGoLatestModule = { pname, version, src, vendorHash, meta, ... }@arguments:
      runCommand "${pname}-${version}" { inherit version vendorHash; } "mkdir $out; ln -s ${./host} $out/bin"
      // { inherit meta arguments; };

    mkShellNoCC = { packages, passthru }: runCommand "nix-shell" { inherit packages; } "touch $out" // passthru;

    dockerTools = rec {
      # The tarball inherits the attributes of its stream, isExe included.
      buildLayeredImage = { name, ... }@arguments:
        let stream = streamLayeredImage arguments; in
        runCommand "${baseNameOf name}.tar.gz" { } "${stream} | gzip -1 >$out"
        // { inherit stream; inherit (stream) imageName imageTag isExe; };

      streamLayeredImage = { name, tag, contents }:
        named name tag (runCommand "stream-${baseNameOf name}" { } ''
          printf '#!${runtimeShell}\ncat ${./host}/image.tar\n' >$out
          chmod +x $out
        '') // { isExe = true; };
    };
  };
in
pkgs
