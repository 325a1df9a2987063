package layers

import (
	"context"
	"debug/dwarf"
	"debug/elf"
	"maps"
	"os"
	"path/filepath"
)

// With this tag and flag, the shim reads the caller's signal settings from private variables of the
// Go runtime, and hands them on to git. See shim/gitshim/signals_linux.go.
const (
	keepSignalsTag      = "keepsignals"
	keepSignalsLinkFlag = "-checklinkname=0"
)

// signalVariables gives the type that the shim declares for each of those variables.
var signalVariables = map[string]string{
	"runtime.fwdSig":      "[65]uintptr",
	"runtime.initSigmask": "[2]uint32",
}

// runtimeHasSignalVariables reports whether the toolchain's runtime defines signalVariables, going
// by the debug information of an empty program. The linker never objects: it gives the shim zeros
// for a missing variable, and the raw bytes of one of another type.
func runtimeHasSignalVariables(ctx context.Context, source, arch string) (bool, error) {
	dir, err := os.MkdirTemp("", "imgtool-runtime-")
	if err != nil {
		return false, err
	}
	defer os.RemoveAll(dir)
	program := filepath.Join(dir, "empty")
	if err := os.WriteFile(program+".go", []byte("package main\nfunc main() {}\n"), 0o600); err != nil {
		return false, err
	}
	if _, err := runGo(ctx, source, arch, "build", "-o", program, program+".go"); err != nil {
		return false, err
	}
	file, err := elf.Open(program)
	if err != nil {
		return false, err
	}
	defer file.Close()
	// Debug information that can't be read is no reason to have no gate.
	data, err := file.DWARF()
	return err == nil && maps.Equal(signalVariableTypes(data), signalVariables), nil
}

// signalVariableTypes returns the underlying type of each of signalVariables that it finds.
func signalVariableTypes(data *dwarf.Data) map[string]string {
	found := map[string]string{}
	for entries := data.Reader(); ; {
		entry, err := entries.Next()
		if entry == nil || err != nil {
			return found
		}
		name, _ := entry.Val(dwarf.AttrName).(string)
		if entry.Tag != dwarf.TagVariable || signalVariables[name] == "" {
			continue
		}
		offset, _ := entry.Val(dwarf.AttrType).(dwarf.Offset)
		t, err := data.Type(offset)
		if err != nil {
			continue
		}
		for named, ok := t.(*dwarf.TypedefType); ok; named, ok = t.(*dwarf.TypedefType) {
			t = named.Type
		}
		found[name] = t.String()
	}
}
