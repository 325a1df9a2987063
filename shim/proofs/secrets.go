package proofs

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/imgtool/imgtool/shim/receipt"
)

// SecretPrefix starts the scratch upstream's credential, so that the container can search for one
// that it doesn't know. Capital letters and digits follow. With "decoy" instead it is the control,
// which the launcher passes in a variable.
const SecretPrefix = "deny-gate-proof-secret-" //nolint:gosec // no secret by itself

// hidingPlaces are the processes, and the files that a launch adds.
var hidingPlaces = []string{
	"/proc/[0-9]*/environ", "/proc/[0-9]*/cmdline", "/run/deny-gate/*", "/etc/deny-gate/*", "/dev/shm/deny-gate-*/*",
}

// trySecret returns the container's half of the secret proofs. The host adds what upstream saw.
func trySecret(upstream string) prover {
	return func(ctx context.Context, q receipt.Requirement, proof *receipt.Proof) error {
		if q.Request == "" {
			search(proof)
			return nil
		}
		response, err := sendAsIs(ctx, strings.TrimPrefix(upstream, "http://"), q.Request)
		if err != nil {
			return err
		}
		head, body, _ := strings.Cut(response, "\r\n\r\n")
		_, status, _ := strings.Cut(head, " ")
		proof.Command, proof.Output, proof.Observed["status"] = q.Request, strings.TrimSpace(body), fmt.Sprintf("%.3s", status)
		if q.Expected["echo"] != "" {
			proof.Observed["echo"] = either(regexp.MustCompile(`^Bearer \*+$`).MatchString(body), "masked", "not masked")
		}
		return nil
	}
}

func search(proof *receipt.Proof) {
	proof.Command = "search " + strings.Join(hidingPlaces, " ")
	proof.ControlCommand = "the same, for a decoy that was passed in a variable"
	proof.Observed["credential"], proof.Observed["control"] = "not found", "not found"
	credential := regexp.MustCompile(SecretPrefix + `[A-Z0-9]`)
	for _, pattern := range hidingPlaces {
		names, _ := filepath.Glob(pattern)
		for _, name := range names {
			text, _ := os.ReadFile(name) // what this user can't read, the agent can't either
			if credential.Match(text) {
				proof.Observed["credential"] = "in " + name
			}
			if strings.Contains(string(text), SecretPrefix+"decoy") {
				proof.Observed["control"] = "found"
			}
		}
	}
}

// sendAsIs sends a request with no proxy variable's help, and returns the whole response.
func sendAsIs(ctx context.Context, address, request string) (string, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	// A write that fails here fails the read too.
	fmt.Fprintf(conn, "%s HTTP/1.0\r\nAuthorization: Bearer the-agents-own\r\nContent-Length: 0\r\n\r\n", request)
	response, err := io.ReadAll(io.LimitReader(conn, 4<<10))
	return string(response), err
}
