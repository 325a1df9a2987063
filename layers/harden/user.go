package harden

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/user"

	"github.com/imgtool/imgtool/layers/tree"
)

const (
	defaultUID  = "1000"
	defaultName = "agent"
)

// chooseUser sets the user to run as, and tells whether it differs from the image's own.
func (j *job) chooseUser(ctx context.Context, asked string) (changed bool, err error) {
	own, ownErr := j.tree.User(ctx, j.config.User)
	canKeep := ownErr == nil && own.UID != 0
	switch {
	case asked != "":
		j.user, err = j.lookUpUser(ctx, asked)
	case j.policy.NamesUser:
		j.user, err = j.policyUser(ctx)
	case canKeep:
		j.user = own
	case ownErr != nil:
		err = fmt.Errorf("the image's user, %q: %w; name one with --user UID", j.config.User, ownErr)
	case j.ownPolicy:
		j.user, err = j.policyUser(ctx)
	default:
		j.user, err = j.lookUpUser(ctx, defaultUID)
	}
	if err != nil {
		return false, err
	}
	if named, _ := j.policyUser(ctx); j.policy.NamesUser && named.String() != j.user.String() {
		return false, fmt.Errorf("--user gives %s and the policy's launch.user %s; leave one out", j.user, named)
	}
	j.policy.Launch.User = j.user.String()
	j.configUser = j.user.String()
	// As for an engine, a user that is named with a group has no other.
	if spec := cmp.Or(asked, j.config.User); !strings.Contains(spec, ":") && (asked != "" || canKeep && own.String() == j.user.String()) {
		j.keepGroups(ctx)
	}
	changed = !canKeep || own.String() != j.user.String()
	if ownErr == nil && own.UID == 0 {
		j.note("the image ran as root, and now runs as user %s", j.user)
	} else if changed {
		j.note("the image ran as user %s, and now runs as user %s", j.config.User, j.user)
	}
	return changed, nil
}

// keepGroups names a user with supplementary groups by its UID alone, so that engines look them up.
// That is safe only if the user can't change what they find.
func (j *job) keepGroups(ctx context.Context) {
	if !slices.ContainsFunc(j.user.Groups, func(gid uint32) bool { return gid != j.user.GID }) {
		return
	}
	uid := strconv.FormatUint(uint64(j.user.UID), 10)
	found, _ := j.tree.User(ctx, uid)
	changeable := cmp.Or(j.tree.Resolve(tree.PasswdFile).ChangeableBy(j.user), j.tree.Resolve(tree.GroupFile).ChangeableBy(j.user))
	switch {
	case changeable != nil:
		j.note("user %s won't have its supplementary groups, since it could choose them by changing %s", j.user, changeable.Path)
	case found.String() != j.user.String():
		j.note("user %s won't have its supplementary groups, since another account has the same UID", j.user)
	default:
		j.configUser = uid
	}
}

func (j *job) policyUser(ctx context.Context) (tree.User, error) {
	uid, gid, err := j.policy.Launch.IDs()
	if err != nil {
		return tree.User{}, fmt.Errorf("policy: launch.user: %w", err)
	}
	return j.lookUpUser(ctx, fmt.Sprintf("%d:%d", uid, gid))
}

// lookUpUser resolves a USER[:GROUP] and refuses root. A new user gets a group of the same number,
// where a runtime would give it root's.
func (j *job) lookUpUser(ctx context.Context, spec string) (tree.User, error) {
	spec = strings.TrimSuffix(spec, ":")
	found, err := j.tree.User(ctx, spec)
	if err == nil && found.Name == "" && !strings.Contains(spec, ":") {
		found, err = j.tree.User(ctx, spec+":"+spec)
	}
	switch {
	case errors.Is(err, tree.ErrUnknownUser):
		return found, fmt.Errorf("the user %q is neither a UID[:GID] nor in the image's user database; pass a number, such as --user 1000", spec)
	case err == nil && found.UID == 0:
		return found, fmt.Errorf("the user %q is root, and the command never runs as root; pass another, such as --user 1001", spec)
	}
	return found, err
}

// ensureAccount gives a user that is new to the image an account, which git and ssh want, and a
// home.
func (j *job) ensureAccount(ctx context.Context) error {
	passwd, err := j.tree.Text(ctx, tree.PasswdFile)
	if err != nil {
		return err
	}
	accounts, _ := user.ParsePasswd(strings.NewReader(passwd))
	name := cmp.Or(j.user.Name, freeName(j.user.UID, func(name string) bool {
		return slices.ContainsFunc(accounts, func(u user.User) bool { return u.Name == name })
	}))
	set := j.env("HOME")
	home := "/home/" + name
	for _, candidate := range []string{j.user.Home, set} {
		if j.usableAsHome(candidate) {
			home = candidate
		}
	}
	j.ensureWritable("home", home)
	if home != cmp.Or(set, j.user.Home, home) {
		j.setEnv("HOME", home)
		j.note("HOME is now %s, since %s is not the user's to write", home, cmp.Or(set, j.user.Home))
	}
	if j.user.Name != "" {
		return nil
	}
	shell := "/bin/sh"
	if j.tree.Resolve("/bin/bash").File != nil {
		shell = "/bin/bash"
	}
	j.patch.appendLine(tree.PasswdFile, cmp.Or(passwd, "root:x:0:0:root:/root:/bin/sh"),
		fmt.Sprintf("%s:x:%s::%s:%s", name, j.user, home, shell))
	j.note("added the user %s to %s", name, tree.PasswdFile)
	return j.addGroup(ctx)
}

// usableAsHome tells whether a folder can be the user's home. Root's home can't, nor can the
// placeholders that system accounts have.
func (j *job) usableAsHome(name string) bool {
	if !strings.HasPrefix(name, "/") || strings.ContainsAny(name, ":\n") || name == "/root" || name == "/nonexistent" {
		return false
	}
	route := j.tree.Resolve(name)
	if route.File == nil {
		return route.ClosedTo(j.user, 0) == nil
	}
	return route.File.Mode.IsDir() && (route.ClosedTo(j.user, tree.Write|tree.Run) == nil || strings.HasPrefix(route.End, "/home/"))
}

func (j *job) addGroup(ctx context.Context) error {
	text, err := j.tree.Text(ctx, tree.GroupFile)
	if err != nil {
		return err
	}
	text = cmp.Or(text, "root:x:0:")
	groups, _ := user.ParseGroup(strings.NewReader(text))
	if !slices.ContainsFunc(groups, func(g user.Group) bool { return g.Gid == int(j.user.GID) }) {
		name := freeName(j.user.GID, func(name string) bool {
			return slices.ContainsFunc(groups, func(g user.Group) bool { return g.Name == name })
		})
		j.patch.appendLine(tree.GroupFile, text, fmt.Sprintf("%s:x:%d:", name, j.user.GID))
	}
	return nil
}

func freeName(id uint32, taken func(string) bool) string {
	name := defaultName
	for n := int(id); taken(name); n++ {
		name = defaultName + strconv.Itoa(n)
	}
	return name
}
