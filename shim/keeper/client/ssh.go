package client

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/imgtool/imgtool/shim/keeper/internal/wire"
)

// sshFailed is ssh's own exit code for a failure.
const sshFailed = 255

// ssh is the gate's ssh, the script at self. It takes git's calls for the policy's repositories to
// the keeper, and leaves every other call to the real ssh.
func ssh(self string, args []string) int {
	call, isGit := parseSSH(args)
	base := keeperURL() + wire.SSHPath + base64.RawURLEncoding.EncodeToString([]byte(call.url))
	var err error
	switch {
	case !isGit || !isListed(base):
		err = execRealSSH(self, args)
	case call.program == "git-upload-pack":
		err = session{base, call.program, os.Getenv("GIT_PROTOCOL"), os.Stdin, os.Stdout}.fetch()
	case call.program == "git-receive-pack":
		err = session{base, call.program, "", os.Stdin, os.Stdout}.push()
	case call.program == "git-lfs-authenticate":
		err = json.NewEncoder(os.Stdout).Encode(map[string]string{"href": base + "/info/lfs"})
	default:
		err = errors.New("the keeper serves only fetches, pushes and LFS over HTTP")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "deny-gate:", strings.TrimPrefix(err.Error(), "deny-gate: "))
		return sshFailed
	}
	return 0
}

// isListed asks the keeper for the repository, and shows its refusal. The real ssh is still worth a
// try then, since its configuration may turn the host into an allowed one.
func isListed(base string) bool {
	response, err := (&http.Client{Transport: keeper}).Get(base)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusForbidden {
		_, _ = io.Copy(os.Stderr, response.Body)
	}
	return response.StatusCode == http.StatusNoContent
}

// sshCall is a git program that is to run on the repository at url.
type sshCall struct{ program, url string }

// sshValueOptions are the letters of ssh's options that take a value.
const sshValueOptions = "BbcDEeFIiJLlmOoPpQRSWw"

// parseSSH reads ssh's arguments as git and git-lfs give them.
func parseSSH(args []string) (call sshCall, isGit bool) {
	values := map[byte]string{}
	for len(args) > 1 && strings.HasPrefix(args[0], "-") {
		option := args[0]
		args = args[1:]
		if at := strings.IndexAny(option, sshValueOptions); at == len(option)-1 {
			values[option[at]], args = args[0], args[1:]
		} else if at > 0 {
			values[option[at]] = option[at+1:]
		}
	}
	if len(args) < 2 {
		return call, false
	}
	program, path, _ := strings.Cut(strings.Join(args[1:], " "), " ")
	if strings.HasPrefix(program, "git-lfs-") {
		path = path[:max(0, strings.LastIndexByte(path, ' '))] // the operation follows
	}
	if len(path) > 1 && path[0] == '\'' {
		path = strings.NewReplacer(`'\''`, "'", `'\!'`, "!").Replace(path[1 : len(path)-1])
	}
	user, host := values['l'], args[0]
	if at := strings.LastIndexByte(host, '@'); at >= 0 {
		user, host = host[:at], host[at+1:]
	}
	address := strings.TrimPrefix(user+"@", "@") + strings.TrimSuffix(net.JoinHostPort(host, values['p']), ":")
	if values['p'] == "" {
		address += ":" + path
	} else {
		address = "ssh://" + address + (&url.URL{Path: "/" + strings.TrimPrefix(path, "/")}).EscapedPath()
	}
	return sshCall{program, address}, strings.HasPrefix(program, "git-") && path != ""
}

// execRealSSH replaces this process with the ssh that follows self on PATH.
func execRealSSH(self string, args []string) error {
	own, _ := os.Stat(self)
	folders := filepath.SplitList(os.Getenv("PATH"))
	isSelf := func(folder string) bool {
		other, err := os.Stat(filepath.Join(folder, "ssh"))
		return err == nil && os.SameFile(own, other)
	}
	for _, folder := range slices.Concat(folders[slices.IndexFunc(folders, isSelf)+1:], []string{"/usr/bin"}) {
		if program, err := exec.LookPath(folder + "/ssh"); err == nil && filepath.IsAbs(folder) && !isSelf(folder) {
			return syscall.Exec(program, append([]string{"ssh"}, args...), os.Environ())
		}
	}
	return errors.New("ssh is not installed in this image; only git reaches the policy's repositories without it")
}
