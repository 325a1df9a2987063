{ lib
, buildGoLatestModule
, installShellFiles
, makeWrapper
, buildkit
, rootlesskit
, runc
, util-linux
, src
, version
}:

# A builder that names its Go becomes an error at that Go's end of life, and the default one may be
# older than go.mod allows.
buildGoLatestModule {
  pname = "imgtool";
  inherit src version;

  # ci/nix/vendor-hash writes this file.
  vendorHash = lib.fileContents ./vendor-hash.txt;

  subPackages = [ "cmd/imgtool" ];
  env.CGO_ENABLED = "0";
  ldflags = [ "-s" "-w" "-X main.version=${version}" ];
  nativeBuildInputs = [ installShellFiles makeWrapper ];

  # The tests start containers and daemons, which a build can't.
  doCheck = false;

  # imgtool finds its gate layers beside its executable. The machine's own tools come before these,
  # and nix is always the machine's.
  postInstall = ''
    mkdir -p $out/libexec/imgtool
    mv $out/bin/imgtool $out/libexec/imgtool
    XDG_CACHE_HOME=$TMPDIR/cache go run ./ci/prebuild $out/libexec/imgtool gate-amd64 gate-arm64
    makeWrapper $out/libexec/imgtool/imgtool $out/bin/imgtool \
      --suffix PATH : ${lib.makeBinPath [ buildkit rootlesskit runc util-linux ]}

    for kind in bash fish zsh; do
      $out/bin/imgtool completion $kind >imgtool.$kind
    done
    installShellCompletion imgtool.bash imgtool.fish imgtool.zsh
  '';

  meta = {
    description = "Builds, hardens and verifies container images in which a coding agent can't push to main";
    license = lib.licenses.asl20;
    mainProgram = "imgtool";
    platforms = [ "x86_64-linux" "aarch64-linux" ];
  };
}
