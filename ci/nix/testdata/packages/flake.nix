{
  description = "Packages for tests, made of the programs that ci/testnix copies to ./host";

  outputs = _: {
    packages.x86_64-linux = import ./packages.nix "x86_64-linux";
    packages.aarch64-linux = import ./packages.nix "aarch64-linux";
  };
}
