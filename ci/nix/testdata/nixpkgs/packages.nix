# The test puts busybox as sh, a built imgtool with its gate, and image.tar into ./host.
lib: system:
let
  runtimeShell = "${./host}/sh";

  runCommand = name: attributes: script:
    derivation ({ inherit name system; builder = runtimeShell; args = [ "-euc" script ]; } // attributes);

  empty = name: runCommand name { } "mkdir $out";

  named = name: tag: result: result // { imageName = name; imageTag = tag; };

  pkgs = lib.genAttrs [
    "bashInteractive" "buildkit" "curl" "distribution" "docker" "gcc" "git" "git-lfs" "gitMinimal" "gnumake" "gnupg"
    "go_1_26" "installShellFiles" "iproute2" "iptables" "libxml2" "makeWrapper" "nftables" "nix"
    "openssh" "passt" "patchelf" "podman" "rootlesskit" "runc" "shellcheck" "skopeo" "slirp4netns" "strace" "umoci"
    "chromium" "cosign" "gitea" "jdk_headless" "nodejs" "time" "tini" "tmux" "util-linux" "uv"
  ] empty // {
    inherit lib runCommand runtimeShell;
    pkgsStatic.busybox = empty "busybox";

    callPackage = file: given:
      let package = import file;
      in package (builtins.intersectAttrs (builtins.functionArgs package) pkgs // given);

    # Compiles nothing. It keeps its arguments, so that a test can run their scripts.
    buildGo126Module = { pname, version, src, vendorHash, meta, ... }@arguments:
      runCommand "${pname}-${version}" { inherit version vendorHash; } "mkdir $out; ln -s ${./host} $out/bin"
      // { inherit meta arguments; };

    mkShellNoCC = { packages, passthru }: runCommand "nix-shell" { inherit packages; } "touch $out" // passthru;

    dockerTools = {
      buildLayeredImage = { name, tag, contents }:
        named name tag (runCommand "${baseNameOf name}.tar.gz" { } "gzip -1 <${./host}/image.tar >$out");

      streamLayeredImage = { name, tag, contents }:
        named name tag (runCommand "stream-${baseNameOf name}" { } ''
          printf '#!${runtimeShell}\ncat ${./host}/image.tar\n' >$out
          chmod +x $out
        '') // { isExe = true; };
    };
  };
in
pkgs
