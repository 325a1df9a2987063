package clearance

import (
	"fmt"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/shim/receipt"
)

// machines says which boxes may be one machine under several names.
type machines struct {
	// Same are the groups of boxes that ran on one kernel.
	Same [][]string `json:"same"`
	// SameID are the other groups that have one machine ID: one machine across a reboot, or its clones.
	SameID [][]string `json:"same_id"`
	// Unknown are the boxes whose receipts name no machine.
	Unknown []string `json:"unknown"`
}

func (t *Table) machines() machines {
	m := machines{
		Same:    t.groups(func(m receipt.Machine) string { return m.Boot }),
		SameID:  t.groups(func(m receipt.Machine) string { return m.ID }),
		Unknown: t.names(func(b *box) bool { return b.receipt != nil && b.receipt.Machine == receipt.Machine{} }),
	}
	m.SameID = slices.DeleteFunc(m.SameID, func(group []string) bool {
		return slices.ContainsFunc(m.Same, func(same []string) bool {
			return !slices.ContainsFunc(group, func(name string) bool { return !slices.Contains(same, name) })
		})
	})
	return m
}

// groups returns the names of the boxes that share a value with another box.
func (t *Table) groups(valueOf func(receipt.Machine) string) [][]string {
	groups := [][]string{}
	for _, first := range t.boxes {
		if first.receipt == nil || valueOf(first.receipt.Machine) == "" {
			continue
		}
		group := t.names(func(b *box) bool {
			return b.receipt != nil && valueOf(b.receipt.Machine) == valueOf(first.receipt.Machine)
		})
		if len(group) > 1 && group[0] == first.name {
			groups = append(groups, group)
		}
	}
	return groups
}

// machineWarnings says why the boxes may be fewer machines than they seem.
func (t *Table) machineWarnings() []string {
	var warnings []string
	m := t.machines()
	for _, group := range m.Same {
		warnings = append(warnings, fmt.Sprintf("The receipts of %s come from one machine.", strings.Join(group, ", ")))
	}
	for _, group := range m.SameID {
		warnings = append(warnings, fmt.Sprintf("The receipts of %s come from one machine or its clones.", strings.Join(group, ", ")))
	}
	if len(m.Unknown) > 0 && len(t.boxes) > 1 {
		warnings = append(warnings, fmt.Sprintf("No machine is recorded for %s, so these boxes may be fewer machines.", strings.Join(m.Unknown, ", ")))
	}
	return warnings
}
