package launch

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

// Privileges are what a process may do beyond an ordinary user.
type Privileges struct {
	// UID and GID are the lowest of the real, effective, saved and file-system IDs.
	UID, GID int
	// Capabilities joins the permitted, effective, inheritable and ambient sets.
	Capabilities uint64
	NoNewPrivs   bool
}

// ObservePrivileges reads the privileges of a process in this container.
func ObservePrivileges(pid int) (Privileges, error) {
	status, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status")
	if err != nil {
		return Privileges{}, err
	}
	return parsePrivileges(string(status))
}

// Confined returns an error unless the process is not root, has no capabilities and can gain
// neither.
func (p Privileges) Confined() error {
	switch {
	case p.UID == 0:
		return errors.New("the process is root")
	case p.Capabilities != 0:
		return fmt.Errorf("the process has capabilities (%#x)", p.Capabilities)
	case !p.NoNewPrivs:
		return errors.New("no_new_privs is not set")
	}
	return nil
}

func parsePrivileges(status string) (Privileges, error) {
	fields := map[string][]string{}
	for line := range strings.Lines(status) {
		name, values, _ := strings.Cut(line, ":")
		fields[name] = strings.Fields(values)
	}
	var parseErr error
	lowest := func(name string, base int) uint64 {
		var numbers []uint64
		for _, value := range fields[name] {
			if number, err := strconv.ParseUint(value, base, 64); err == nil {
				numbers = append(numbers, number)
			}
		}
		if len(numbers) == 0 {
			parseErr = fmt.Errorf("the kernel does not report the process's %s", name)
			return 0
		}
		return slices.Min(numbers)
	}
	p := Privileges{
		UID: int(lowest("Uid", 10)),
		GID: int(lowest("Gid", 10)),
		// The effective and ambient sets lie within the permitted one.
		Capabilities: lowest("CapPrm", 16) | lowest("CapInh", 16),
		NoNewPrivs:   lowest("NoNewPrivs", 10) == 1,
	}
	return p, parseErr
}
