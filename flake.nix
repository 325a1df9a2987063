{
  description = "Container images in which a coding agent can't push to main";

  inputs.nixpkgs.url = "github:NixOS/nixpkgs/nixos-unstable";

  outputs = { self, nixpkgs }:
    let
      systems = [ "x86_64-linux" "aarch64-linux" ];
      forEachSystem = outputs: nixpkgs.lib.genAttrs systems (system: outputs system nixpkgs.legacyPackages.${system});
    in
    {
      packages = forEachSystem (_: pkgs: rec {
        default = imgtool;
        imgtool = pkgs.callPackage ./ci/nix/package.nix {
          src = self;
          version = self.shortRev or self.dirtyShortRev or "unknown";
        };
        # The gate layer's files, for mounting. runCommand strips and patches nothing, which the
        # entrypoint would take for tampering.
        gate = pkgs.runCommand "deny-gate-${imgtool.version}" { } ''
          ${imgtool}/bin/imgtool layer --extract $out
        '';
      });

      apps = forEachSystem (system: _: rec {
        default = imgtool;
        imgtool = {
          type = "app";
          program = "${self.packages.${system}.imgtool}/bin/imgtool";
          meta = { inherit (self.packages.${system}.imgtool.meta) description; };
        };
      });

      devShells = forEachSystem (_: pkgs: {
        default = import ./ci/nix/shell.nix pkgs;
      });

      checks = forEachSystem (system: pkgs: {
        inherit (self.packages.${system}) imgtool gate;
        harden = pkgs.callPackage ./ci/nix/check-harden.nix {
          inherit (self.packages.${system}) imgtool;
          inherit (self.lib) harden;
        };
      });

      # Adds the gate to a dockerTools image. docs/nix.md lists the arguments.
      lib.harden = { image, ... }@arguments:
        let
          system = arguments.system or image.system or (throw "lib.harden: this image is no derivation, so say where to harden it, as in system = \"x86_64-linux\"");
          packages = self.packages.${system} or (throw "lib.harden: there is no imgtool for ${system}; set system to one of ${toString systems}");
        in
        import ./ci/nix/harden.nix
          {
            inherit system;
            inherit (packages) imgtool;
            shell = nixpkgs.legacyPackages.${system}.runtimeShell;
          }
          (removeAttrs arguments [ "system" ]);
    };
}
