package launch

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/moby/sys/user"
	"golang.org/x/sys/unix"

	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/policy"
)

// replaceRootVariables sets HOME, USER and LOGNAME for the new user where the runtime set them for
// root. It keeps any other value.
func replaceRootVariables(uid int) {
	account, err := user.LookupUid(uid)
	if err != nil {
		account = user.User{Home: "/"}
	}
	root, _ := user.LookupUid(0)
	if home := os.Getenv("HOME"); home == "" || home == "/" || home == "/root" || home == root.Home {
		_ = os.Setenv("HOME", account.Home)
	}
	for _, name := range []string{"USER", "LOGNAME"} {
		if os.Getenv(name) == "root" {
			_ = os.Setenv(name, account.Name)
		}
	}
}

// ensureHome gives a temporary home to a user whom the image wasn't made for, such as the owner of
// a mounted workspace. Few tools work without one.
func ensureHome(launch policy.Launch) {
	if uid, _, _ := launch.IDs(); uid == os.Getuid() {
		return
	}
	if home := os.Getenv("HOME"); !writable(home) || os.MkdirAll(home, 0o700) != nil {
		if home, err := os.MkdirTemp("", "home-"); err == nil {
			_ = os.Setenv("HOME", home)
		}
	}
	for _, cache := range []string{"XDG_CACHE_HOME", "UV_CACHE_DIR"} {
		if !writable(os.Getenv(cache)) {
			_ = os.Unsetenv(cache)
		}
	}
}

// copyHomeFiles copies those of the launcher's files that the home lacks. Unlike mounted ones, the
// command can change them.
func copyHomeFiles() error {
	files, home := os.DirFS(gate.HomeFiles), os.Getenv("HOME")
	if _, err := os.Stat(gate.HomeFiles); err != nil || home == "" {
		return nil
	}
	return fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		target := filepath.Join(home, name)
		if _, missing := os.Lstat(target); err != nil || missing == nil {
			return err
		}
		if entry.IsDir() {
			return os.Mkdir(target, 0o700)
		}
		text, err := fs.ReadFile(files, name)
		if err != nil {
			return err
		}
		return os.WriteFile(target, text, 0o600)
	})
}

// writable reports whether this user can write a path, or make it in the folder above.
func writable(name string) bool {
	err := unix.Access(name, unix.W_OK)
	if errors.Is(err, unix.ENOENT) && name != "" {
		err = unix.Access(filepath.Dir(name), unix.W_OK)
	}
	return err == nil
}
