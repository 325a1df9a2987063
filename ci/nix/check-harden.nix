# Hardens both kinds of dockerTools image, and verifies what comes out.
{ runCommand, dockerTools, bashInteractive, gitMinimal, imgtool, harden }:

let
  arguments = {
    name = "agent";
    tag = "check";
    contents = [ bashInteractive gitMinimal ];
  };
in
runCommand "imgtool-harden-check" { } ''
  ${imgtool}/bin/imgtool verify --static \
    ${harden { image = dockerTools.buildLayeredImage arguments; }} \
    ${harden { image = dockerTools.streamLayeredImage arguments; policy.git.protected = [ "refs/heads/release" ]; }}
  touch $out
''
