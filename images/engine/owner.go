package engine

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/imgtool/imgtool/images/engine/internal/owner"
	"github.com/imgtool/imgtool/internal/paths"
)

// mappedMount is an ID-mapped mount in which the container's user owns a folder of root's. Neither
// Docker nor Podman on runc 1.1 can make one, so imgtool mounts it for them.
type mappedMount struct {
	// profile is the seccomp profile that must go with it.
	source, path, profile string
	removal               *removal
}

// accessFlags returns the flags for the user and the mounts. They give that user the same access as
// the owner of a mount with Own. The caller removes the mapped mount, if there is one.
func (p *loadedImage) accessFlags(l Launch, name string) (flags []string, v *mappedMount, err error) {
	flags = []string{"--user=" + l.User}
	if at := slices.IndexFunc(l.Mounts, func(m Mount) bool { return m.Own }); at >= 0 {
		if flags, v, err = p.ownerFlags(l.Mounts[at].Source, l.User, name); err != nil {
			return nil, nil, err
		}
	}
	for _, m := range l.Mounts {
		if v != nil && paths.Within(m.Source, v.source) {
			m.Source = v.path + strings.TrimPrefix(m.Source, v.source)
		}
		flags = append(flags, mountFlag(m))
	}
	return flags, v, nil
}

func (p *loadedImage) ownerFlags(source, user, name string) ([]string, *mappedMount, error) {
	var folder syscall.Stat_t
	if err := syscall.Stat(source, &folder); err != nil {
		return nil, nil, fmt.Errorf("mounting %s: %w", source, err)
	}
	uid, gid, hasGroup := strings.Cut(user, ":")
	if !hasGroup {
		gid = uid
	}
	switch {
	case p.rootless && p.name == "podman" && int(folder.Uid) == os.Geteuid():
		return []string{"--user=" + user, "--userns=keep-id:uid=" + uid + ",gid=" + gid}, nil, nil
	case p.rootless:
		return nil, nil, fmt.Errorf("rootless %s can't give %s to the container's user; use a folder of your own, on runc or Podman", p.name, source)
	case strconv.Itoa(int(folder.Uid)) == uid, folder.Uid == 0 && folder.Mode&0o002 != 0:
		return []string{"--user=" + user}, nil, nil
	case folder.Uid != 0:
		return []string{fmt.Sprintf("--user=%d:%d", folder.Uid, owner.Group(folder.Gid))}, nil, nil
	}
	var userID, groupID uint32
	if _, err := fmt.Sscan(uid+" "+gid, &userID, &groupID); err != nil {
		return nil, nil, p.errRootOwned(source, fmt.Errorf("the user %q is not UID:GID", user))
	}
	v, err := mountMapped(p.journal, name, source, userID, groupID)
	if err != nil {
		return nil, nil, p.errRootOwned(source, err)
	}
	return []string{"--user=" + uid + ":" + gid, "--security-opt=seccomp=" + v.profile}, v, nil
}

func (p *loadedImage) errRootOwned(source string, cause error) error {
	return fmt.Errorf("%s belongs to root, and its IDs can't be mapped for %s (%w); chown it to an ordinary user, or use runc as root", source, p.name, cause)
}
