package tree

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/user"
)

// The user database.
const (
	PasswdFile = "/etc/passwd"
	GroupFile  = "/etc/group"
)

// ErrUnknownUser is a user or group that a runtime would not find in the image.
var ErrUnknownUser = errors.New("no runtime can start as that user")

// User is the identity that a container's process runs as.
type User struct {
	// UID is 0 if any reading of the user's name gives root.
	UID, GID uint32
	// Groups has every group that some runtime gives the process, GID too.
	Groups []uint32
	// Name and Home are empty for a user that PasswdFile doesn't list.
	Name, Home string
}

// User looks up a config's USER[:GROUP], by name or number, in the image's user database.
func (t *Tree) User(ctx context.Context, spec string) (User, error) {
	passwd, err := t.Text(ctx, PasswdFile)
	if err != nil {
		return User{}, err
	}
	group, err := t.Text(ctx, GroupFile)
	if err != nil {
		return User{}, err
	}
	found, err := user.GetExecUser(spec, nil, strings.NewReader(passwd), strings.NewReader(group))
	if err != nil {
		return User{}, fmt.Errorf("%w: %w", ErrUnknownUser, err)
	}
	// The kernel cuts IDs to 32 bits.
	u := User{UID: uint32(found.Uid), GID: uint32(found.Gid), Groups: []uint32{uint32(found.Gid)}}

	// Runtimes differ on which of several matching lines counts, on whether a number may be a name,
	// and on whether a named group drops the others. So every match counts.
	accounts, _ := user.ParsePasswd(strings.NewReader(passwd))
	name, _, _ := strings.Cut(spec, ":")
	names := map[string]bool{}
	for _, account := range accounts {
		if account.Name != name && account.Uid != found.Uid {
			continue
		}
		if len(names) == 0 {
			u.Name, u.Home = account.Name, account.Home
		}
		if uint32(account.Uid) == 0 {
			u.UID = 0
		}
		names[account.Name] = true
		u.Groups = append(u.Groups, uint32(account.Gid))
	}
	groups, _ := user.ParseGroup(strings.NewReader(group))
	for _, g := range groups {
		if slices.ContainsFunc(g.List, func(member string) bool { return names[member] }) {
			u.Groups = append(u.Groups, uint32(g.Gid))
		}
	}
	return u, nil
}

// Text returns the contents of the file that a path leads to, or "" if it leads nowhere.
func (t *Tree) Text(ctx context.Context, name string) (string, error) {
	f := t.Resolve(name).File
	if f == nil {
		return "", nil
	}
	contents, err := t.Contents(ctx, f)
	if err != nil {
		return "", fmt.Errorf("%s: %w", name, err)
	}
	return contents, nil
}

// String returns UID:GID.
func (u User) String() string {
	return strconv.FormatUint(uint64(u.UID), 10) + ":" + strconv.FormatUint(uint64(u.GID), 10)
}

// Permissions, as in a mode's last digit.
const (
	Read  fs.FileMode = 4
	Write fs.FileMode = 2
	Run   fs.FileMode = 1
)

// Has tells whether the file's mode gives the user these permissions under every runtime.
func (u User) Has(f *File, want fs.FileMode) bool {
	owner, group, other := f.Mode>>6&want == want, f.Mode>>3&want == want, f.Mode&want == want
	switch {
	case f.UID == u.UID:
		return owner
	case f.GID == u.GID:
		return group
	case slices.Contains(u.Groups, f.GID):
		return group && other
	}
	return other
}

// CanChange tells whether the user may be able to write the file or folder. An owner can, whatever
// the mode, and an access control list is taken to allow it.
func (u User) CanChange(f *File) bool {
	return f.UID == u.UID || f.ACL || f.Mode&0o002 != 0 || f.Mode&0o020 != 0 && slices.Contains(u.Groups, f.GID)
}

// ChangeableBy returns the first file or folder through which the user can change what the route
// leads to, or nil. A link's own mode doesn't count: its folder decides who can replace it.
func (r Route) ChangeableBy(u User) *File {
	for _, f := range r.files() {
		if !f.IsLink() && u.CanChange(f) {
			return f
		}
	}
	return nil
}

// ClosedTo returns the first folder that the user can't enter, or the file if the user lacks the
// permissions on it, or nil. The root is left out: runtimes make their own.
func (r Route) ClosedTo(u User, want fs.FileMode) *File {
	for _, f := range r.Steps {
		if f.Mode.IsDir() && f.Path != "/" && !u.Has(f, Run) {
			return f
		}
	}
	if r.File != nil && !u.Has(r.File, want) {
		return r.File
	}
	return nil
}
