//go:build !linux

package audit

import "os"

func stampsAreSound(*os.File) bool { return false }

func bootID() (id [36]byte) { return id }
