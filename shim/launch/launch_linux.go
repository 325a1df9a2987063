package launch

import (
	"fmt"
	"os"
	"sync"

	"github.com/imgtool/imgtool/shim/egress"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/internal/filerules"
	"github.com/imgtool/imgtool/shim/keeper/link"
	"github.com/imgtool/imgtool/shim/launch/internal/mounts"
	"github.com/imgtool/imgtool/shim/launch/internal/sockets"
	"github.com/imgtool/imgtool/shim/launch/internal/supervise"
	"github.com/imgtool/imgtool/shim/oneline"
	"github.com/imgtool/imgtool/shim/policy"
)

const prefix = "sandbox-egress-init:"

// Main runs the launch checks and then the command, and returns the code to exit with.
func Main(sums Sums, command []string) int {
	if os.Args[0] == execName {
		serveExec(sums)
		return 0
	}
	if len(command) > 0 && command[0] == gate.RecheckFlag {
		putGateFirst()
		if command = command[1:]; launched() {
			return recheck(command)
		}
	} else if len(command) > 0 && command[0] == "--" {
		command = command[1:]
	}
	keeper := link.FromEnv(os.Getenv)
	var relay *link.Relay
	checked := make(chan *Refusal, 1)
	go func() {
		refusal := prepare(sums)
		if refusal == nil && keeper != nil {
			// The keeper records a hello as a launch, so it comes last.
			relay, refusal = connectKeeper(keeper)
		}
		checked <- refusal
	}()

	signals := supervise.Catch()
	refusal, code := supervise.Await(checked, signals)
	if code != 0 {
		return code
	}
	if refusal != nil {
		fmt.Fprintln(os.Stderr, oneline.Text(refusal.String()))
		return gate.ExitRefused
	}
	flush := func() {}
	if keeper != nil {
		flush = reportDenials(keeper)
		go startExecs(relay)
	}
	var err error
	if keeper != nil && relay.Attaches() != nil {
		code, err = supervise.RunAttached(command, signals, relay.Attaches(), flush)
	} else {
		defer flush()
		code, err = supervise.Run(command, signals)
	}
	if err != nil {
		warn("%v", err)
	}
	return code
}

// prepare sets the container up and runs the launch checks. It does first what needs root, so that
// every check sees what the command will see.
func prepare(sums Sums) *Refusal {
	p, allowed, refusal := loadPolicy()
	if refusal != nil {
		return refusal
	}
	egressCheck := awaitEgress
	if refusal := installFirewall(allowed); refusal != nil {
		egressCheck = func() *Refusal { return refusal }
	}
	if refusal := dropPrivileges(p.Launch); refusal != nil {
		return refusal
	}
	if refusal := check(sums, p, allowed, egressCheck, sockets.All); refusal != nil {
		return refusal
	}
	ensureHome(p.Launch)
	// A home that the command can write may hold its links, so that one is filled under the rules.
	if !filerules.Allow(p.Files, os.Getenv("HOME")) {
		_ = copyHomeFiles() // the second call reports what is still missing
	}
	if refusal := restrictWrites(p.Files); refusal != nil {
		return refusal
	}
	if err := copyHomeFiles(); err != nil {
		warn("some settings are missing from the home: %v", err)
	}
	return nil
}

// check runs the launch checks, which change nothing.
func check(sums Sums, p policy.Policy, allowed []egress.Rule, egressCheck func() *Refusal, findSockets socketSearch) *Refusal {
	table, err := mounts.Read()
	if err != nil {
		return refuse(CheckGateFiles, "mount /proc in the container", "listing the mounts: %v", err)
	}
	if keeper := link.FromEnv(os.Getenv); keeper != nil && keeper.Socket() != "" {
		// The launch goes ahead only if this socket then answers as a keeper.
		p.Launch.AllowSockets = append(p.Launch.AllowSockets, keeper.Socket())
	}
	return firstRefusal(
		func() *Refusal { return checkShim(sums.Shim) },
		func() *Refusal { return checkGateFiles(sums, table) },
		checkPath,
		func() *Refusal { return checkRealGit(p.Git.Real) },
		egressCheck,
		func() *Refusal { return checkSockets(findSockets, table, p.Launch.AllowSockets) },
		func() *Refusal { return checkDaemons(allowed) },
	)
}

// firstRefusal runs the checks concurrently and returns the first refusal in their order. It waits
// for all, so that the same launch always gets the same refusal.
func firstRefusal(checks ...func() *Refusal) *Refusal {
	refusals := make([]*Refusal, len(checks))
	var running sync.WaitGroup
	for i, check := range checks {
		running.Go(func() { refusals[i] = check() })
	}
	running.Wait()
	for _, refusal := range refusals {
		if refusal != nil {
			return refusal
		}
	}
	return nil
}

func loadPolicy() (policy.Policy, []egress.Rule, *Refusal) {
	const remedy = "build or harden the image again, or mount a valid policy at " + gate.PolicyFile
	// Reading a pipe would never end.
	if info, err := os.Stat(gate.PolicyFile); err == nil && !info.Mode().IsRegular() {
		return policy.Policy{}, nil, refuse(CheckPolicy, remedy, "%s is not a regular file", gate.PolicyFile)
	}
	p, err := policy.Load()
	if err != nil {
		return p, nil, refuse(CheckPolicy, remedy, "%v", err)
	}
	allowed, err := egress.ParseAll(p.Egress.Allow)
	if err != nil {
		return p, nil, refuse(CheckPolicy, remedy, "%s: egress.allow: %v", gate.PolicyFile, err)
	}
	return p, allowed, nil
}

func refuse(check Check, remedy, reason string, args ...any) *Refusal {
	return &Refusal{check, fmt.Sprintf(reason, args...), remedy}
}

func warn(format string, args ...any) {
	fmt.Fprintln(os.Stderr, prefix, oneline.Text(fmt.Sprintf(format, args...)))
}
