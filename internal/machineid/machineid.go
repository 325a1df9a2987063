// Package machineid tells machines apart without revealing their IDs, which systemd asks programs to
// keep private. Each result is an HMAC of a fixed text under the ID, or "" if there is no such ID.
package machineid

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"strings"
)

// Host identifies the installed system. It outlasts a reboot, and clones of one disk may share it.
// In a container it would identify the image.
func Host() string { return hashFile("/etc/machine-id") }

// Boot identifies the running kernel, and so is the same in all of a machine's containers.
func Boot() string { return hashFile("/proc/sys/kernel/random/boot_id") }

func hashFile(name string) string {
	text, _ := os.ReadFile(name)
	id, err := hex.DecodeString(strings.ReplaceAll(strings.TrimSpace(string(text)), "-", ""))
	if err != nil || len(id) != 16 {
		return ""
	}
	mac := hmac.New(sha256.New, id)
	mac.Write([]byte("deny-gate receipt"))
	return fmt.Sprintf("sha256:%x", mac.Sum(nil))
}
