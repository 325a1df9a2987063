system:
let
  # A test writes another version here to change one package.
  version = builtins.readFile ./version;

  make = name: attributes: script:
    derivation ({
      inherit name system;
      builder = "${./host}/bin/busybox";
      args = [ "sh" "-euc" script ];
    } // attributes);
in
rec {
  libraries = make "libraries-1" { } ''
    mkdir $out
    cp -r ${./host}/lib $out/lib
  '';

  # Like those of nixpkgs, these programs load nothing from outside the store.
  relocate = name: programs: finish: make name { } ''
    mkdir -p $out/bin
    cd $out/bin
    loader=$(echo ${libraries}/lib/ld-*)
    for program in ${programs}; do
      cp ${./host}/bin/$program .
      chmod u+w $program
      for change in "--set-interpreter $loader" "--force-rpath --set-rpath ${libraries}/lib"; do
        $loader --library-path ${libraries}/lib ${./host}/bin/patchelf $change $program
      done
    done
    ${finish}
  '';

  git = relocate "git-2" "git git-remote-http" "ln -s git git-receive-pack; ln -s git git-upload-pack";
  bash = relocate "bash-5" "bash" "ln -s bash sh";

  busybox = make "busybox-1" { } ''
    mkdir -p $out/bin
    cp ${./host}/bin/busybox $out/bin
    for applet in cat env id ls mkdir rm sleep touch; do ln -s busybox $out/bin/$applet; done
  '';

  script = name: text: make name { } ''
    mkdir -p $out/bin
    printf '#!%s\n%s\n' ${bash}/bin/bash '${text}' >$out/bin/hello
    chmod +x $out/bin/hello
  '';

  hello = script "hello-${version}" "echo hello ${version}";
  # Sorts before hello, and has a program of the same name.
  greeter = script "greeter-1" "echo greeter";

  # What buildEnv makes of a single package: bin is a link.
  linked = make "linked" { } "mkdir $out; ln -s ${git}/bin $out/bin";

  cacert = make "cacert-1" { } ''
    mkdir -p $out/etc/ssl/certs
    echo public certificates >$out/etc/ssl/certs/ca-bundle.crt
  '';

  oddities = make "oddities" { } ''
    mkdir -p $out/empty "$out/a b" $out/a
    echo text >$out/a/text
    ln $out/a/text $out/a/twin
    echo run >$out/a.sh
    chmod 700 $out/a.sh
    touch $out/$(printf 'n%0200d' 0) $out/$(printf 'caf\351')
    ln -s ${plainFile} $out/file
    ln -s ${plainLink} $out/link
  '';
  plainFile = make "plain-file" { } "echo alone >$out";
  plainLink = make "plain-link" { } "ln -s nowhere $out";

  whiteout = make "whiteout" { } "mkdir $out; touch $out/.wh.file";
  failing = make "failing" { } "echo the compiler is on strike; exit 3";
  throwing = throw "this package was withdrawn";

  # With git, bash, their libraries and itself, 300 paths and about 500 MB, of which a half
  # compresses. Its one leaf has the version.
  large =
    let
      count = 295;
      part = i: make "part${toString i}-1.0" { } ''
        mkdir $out
        echo ${toString (if i < 8 then [ ] else map (builtins.elemAt parts) [ (i / 2) (i / 3) ])} >$out/uses
        ${fill (if i / 30 * 30 == i then 48 else 4 + i - i / 5 * 5)}
      '';
      parts = builtins.genList part count;
      leaf = make "leaf-${version}" { } "mkdir $out; ${fill 8}";
      fill = files: ''
        for n in $(seq ${toString files}); do
          { head -c 110000 /dev/urandom; yes $out | head -c 110000; } >$out/$n
        done
      '';
    in
    make "large" { } ''
      mkdir -p $out/bin
      ln -s ${git}/bin/* ${bash}/bin/* $out/bin
      echo ${toString parts} ${leaf} >$out/uses
    '';
}
