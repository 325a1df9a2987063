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
	// views has the place below path of each folder that is mapped. source is the first of them.
	views   map[string]string
	removal *removal
}

// accessFlags returns the flags for the user and the mounts. They give that user the same access as
// the owner of a mount with Own. The caller removes the mapped mount, if there is one.
func (p *loadedImage) accessFlags(l Launch, name string) (flags []string, v *mappedMount, err error) {
	flags = []string{"--user=" + l.User}
	var own []string
	for _, m := range l.Mounts {
		if m.Own {
			own = append(own, m.Source)
		}
	}
	if own != nil {
		if flags, v, err = p.ownerFlags(own, l.User, name); err != nil {
			return nil, nil, err
		}
	}
	for _, m := range l.Mounts {
		at := slices.IndexFunc(own, func(source string) bool { return paths.Within(m.Source, source) })
		if v != nil && at >= 0 {
			m.Source = v.views[own[at]] + strings.TrimPrefix(m.Source, own[at])
		}
		flags = append(flags, mountFlag(m))
	}
	return flags, v, nil
}

func (p *loadedImage) ownerFlags(sources []string, user, name string) ([]string, *mappedMount, error) {
	source := sources[0]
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
	v, err := mountMapped(p.journal, name, sources, userID, groupID)
	if err != nil {
		return nil, nil, p.errRootOwned(source, err)
	}
	return []string{"--user=" + uid + ":" + gid, "--security-opt=seccomp=" + v.profile}, v, nil
}

func (p *loadedImage) errRootOwned(source string, cause error) error {
	return fmt.Errorf("%s belongs to root, and its IDs can't be mapped for %s (%w); chown it to an ordinary user, or use runc as root", source, p.name, cause)
}
