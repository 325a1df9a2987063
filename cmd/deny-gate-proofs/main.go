// Command deny-gate-proofs proves inside a live container that the gate holds, and prints a receipt.
package main

import (
	"fmt"
	"os"
)

func main() {
	fmt.Fprintln(os.Stderr, "deny-gate-proofs: this build holds no proofs")
	os.Exit(2)
}
