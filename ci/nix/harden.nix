# lib.harden, which needs no nixpkgs. imgtool is a package with bin/imgtool, and shell the path of
# any POSIX shell.
{ imgtool, shell, system }:

{ image
, name ? image.imageName or "image"
, tag ? image.imageTag or "latest"
, policy ? null
, user ? null
}:

let
  inline = builtins.isAttrs policy && !(policy ? outPath);
in
derivation {
  name = "hardened-${baseNameOf name}.tar";
  inherit system;

  # dockerTools sets the same attributes, and NixOS's modules read them.
  imageName = name;
  imageTag = tag;

  # toString would leave a path where it is, outside the sandbox.
  image = "${image}";
  streams = image.isExe or false;
  policyFile = if policy == null || inline then "" else "${policy}";
  policyText = if inline then builtins.toJSON policy else "";
  passAsFile = [ "policyText" ];
  inherit inline;
  user = toString user;

  preferLocalBuild = true;
  builder = shell;
  args = [
    "-euc"
    ''
      # buildLayeredImage's tarball has its stream's isExe too.
      if [ "$streams" ] && [ -x "$image" ]; then
        "$image" >streamed.tar
        image=$PWD/streamed.tar
      fi
      [ -z "$inline" ] || policyFile=$policyTextPath
      exec ${imgtool}/bin/imgtool harden "$image" --to "docker-archive:$out:$imageName:$imageTag" \
        ''${policyFile:+--policy "$policyFile"} ''${user:+--user "$user"}
    ''
  ];
}
