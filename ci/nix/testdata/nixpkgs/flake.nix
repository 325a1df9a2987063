{
  description = "A stand-in for the little of nixpkgs that imgtool's flake uses";

  outputs = _: rec {
    lib = {
      genAttrs = names: value: builtins.listToAttrs (map (name: { inherit name; value = value name; }) names);
      fileContents = file: builtins.replaceStrings [ "\n" ] [ "" ] (builtins.readFile file);
      makeBinPath = packages: builtins.concatStringsSep ":" (map (package: "${package}/bin") packages);
      licenses.asl20 = { spdxId = "Apache-2.0"; };
    };

    legacyPackages = lib.genAttrs [ "x86_64-linux" "aarch64-linux" ] (import ./packages.nix lib);
  };
}
