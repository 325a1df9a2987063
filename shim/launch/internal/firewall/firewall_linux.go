// Package firewall closes a network namespace's egress with nftables rules in a table of their own.
package firewall

import (
	"errors"
	"fmt"
	"net"
	"os"
	"reflect"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/imgtool/imgtool/shim/egress"
)

// batchSize is how many rules are sent at a time, so that the kernel's answers fit a netlink
// socket's default buffer.
const batchSize = 32

// Install denies all egress but loopback and TCP to the allowed addresses, and reads the rules
// back. It replaces the rules of an earlier launch in this namespace, and touches no other table.
func Install(allowed []egress.Rule) error {
	conn, err := nftables.New(nftables.AsLasting())
	if err != nil {
		return fmt.Errorf("reaching nftables: %w", err)
	}
	defer func() { _ = conn.CloseLasting() }()

	drop := nftables.ChainPolicyDrop
	table := &nftables.Table{Name: "deny-gate", Family: nftables.TableFamilyINet}
	chain := &nftables.Chain{
		Name: "egress", Table: table, Type: nftables.ChainTypeFilter,
		Hooknum: nftables.ChainHookOutput, Priority: nftables.ChainPriorityFilter, Policy: &drop,
	}
	// Deleting a table that isn't there would fail the batch.
	conn.DelTable(conn.AddTable(table))
	conn.AddTable(table)
	conn.AddChain(chain)
	want := rules(allowed)
	for some := range slices.Chunk(want, batchSize) {
		for _, rule := range some {
			conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: rule})
		}
		if err := conn.Flush(); err != nil {
			return fmt.Errorf("installing the nftables rules: %w", err)
		}
	}
	if err := readBack(conn, chain, want); err != nil {
		return fmt.Errorf("reading the nftables rules back: %w", err)
	}
	return nil
}

func readBack(conn *nftables.Conn, want *nftables.Chain, rules [][]expr.Any) error {
	chain, err := conn.ListChain(want.Table, want.Name)
	if err != nil {
		return err
	}
	if !reflect.DeepEqual(chain.Hooknum, want.Hooknum) || !reflect.DeepEqual(chain.Policy, want.Policy) {
		return errors.New("the chain does not drop outgoing packets by default")
	}
	held, err := conn.GetRules(want.Table, want)
	if err != nil {
		return err
	}
	if !slices.EqualFunc(held, rules, func(got *nftables.Rule, want []expr.Any) bool { return reflect.DeepEqual(got.Exprs, want) }) {
		return errors.New("they are not the rules that were installed")
	}
	return nil
}

// Probe checks, without privilege, that the rules are in force. It sends a packet to a socket of
// its own on the one loopback address that they don't accept, so the packet is rejected like any
// other that is not allowed.
func Probe() error {
	own, err := net.ListenUDP("udp4", &net.UDPAddr{IP: dockerResolver})
	if err != nil {
		return fmt.Errorf("testing the nftables rules: %w", err)
	}
	defer own.Close()
	switch _, err := own.WriteTo([]byte{0}, own.LocalAddr()); {
	case err == nil:
		return errors.New("the nftables rules are not in force: a test packet passed them")
	case !errors.Is(err, os.ErrPermission):
		return fmt.Errorf("testing the nftables rules: %w", err)
	}
	return nil
}
