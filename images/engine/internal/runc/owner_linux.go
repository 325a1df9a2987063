package runc

import (
	"fmt"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/imgtool/imgtool/images/engine/internal/owner"
)

// grantOwnerAccess gives the container's user the same access as source's owner, and reports
// whether files that the user creates there belong to root. It may put an ID-mapped mount over
// source, in the helper's namespace alone.
func grantOwnerAccess(source string, who *specs.User, rootless bool) (rootOwned bool, err error) {
	var stat unix.Stat_t
	if err := unix.Stat(source, &stat); err != nil {
		return false, fmt.Errorf("mounting %s: %w", source, err)
	}
	if stat.Uid == who.UID {
		return false, nil
	}
	if rootless {
		return false, fmt.Errorf("without root, only a folder of your own can be given to the container's user, who must be the image's; %s is not one", source)
	}
	err = owner.Map(source, source, who.UID, who.GID)
	if err != nil && stat.Uid == 0 {
		return false, fmt.Errorf("%s belongs to root, and its file system can't map IDs (%w); chown it to an ordinary user", source, err)
	}
	if err != nil {
		*who = specs.User{UID: stat.Uid, GID: owner.Group(stat.Gid)}
	}
	return stat.Uid == 0, nil
}
