// Package owner gives a container's user access to a folder without changing any file's owner, and
// keeps that user from leaving a program there that would run as root or with root's group.
package owner

// noGroup is the group that by convention owns nothing.
const noGroup = 65534

// Group returns the group of what a command creates in a folder of this group. It is never root's,
// so the kernel itself drops a setgid bit for that group. A seccomp rule could not do that: it
// can't tell a program from the setgid folders of a shared git repository.
func Group(folder uint32) uint32 {
	if folder == 0 {
		return noGroup
	}
	return folder
}
