package push

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/imgtool/imgtool/shim/audit"
	"github.com/imgtool/imgtool/shim/keeper/internal/pkt"
)

// The limits of one push.
const (
	MaxRequest = 16 << 30
	maxRefs    = 1000
	maxRefName = 1000
	// maxShallow bounds the lines in which a shallow clone lists the ends of its history.
	maxShallow = 100_000
)

// request is what comes before a push's pack. None of its bytes go upstream: the push there is
// made anew from these fields, so upstream can't read the request differently.
type request struct {
	refs         []audit.Ref
	capabilities []string
	// unsupported names a part that the keeper does not offer and the client sent anyway.
	unsupported string
}

func (r request) requests(capability string) bool { return slices.Contains(r.capabilities, capability) }

// readRequest reads every command, and leaves the pack in body.
func readRequest(body io.Reader) (request, error) {
	var r request
	shallow := 0
	err := pkt.NewReader(body).Lines(func(line string) error {
		if id, found := strings.CutPrefix(line, "shallow "); found {
			// Upstream has the history that the client lacks.
			shallow++
			if shallow > maxShallow || !isObjectID(id) {
				return errors.New("too many shallow lines, or a malformed one")
			}
			return nil
		}
		command, capabilities, found := strings.Cut(line, "\x00")
		if command == "push-cert" {
			return errors.New("the keeper takes no signed push, since it pushes in its own name")
		}
		if found && len(r.refs) == 0 {
			r.capabilities = strings.Fields(capabilities)
		} else if found {
			return errors.New("capabilities follow a later command")
		}
		return r.add(command)
	})
	if r.requests("push-options") {
		r.unsupported = "push options, with which a forge may merge"
	}
	return r, err
}

func (r *request) add(command string) error {
	words := strings.SplitN(command, " ", 3)
	if len(words) != 3 || !isObjectID(words[0]) || !isObjectID(words[1]) || len(words[0]) != len(words[1]) {
		return fmt.Errorf("%.200q is not OLD NEW REF", command)
	}
	ref := audit.Ref{Old: words[0], New: words[1], Name: words[2]}
	switch {
	case len(r.refs) == maxRefs:
		return fmt.Errorf("a push is limited to %d refs", maxRefs)
	case len(ref.Name) > maxRefName:
		return fmt.Errorf("a ref's name is limited to %d bytes", maxRefName)
	case !isRefName(ref.Name):
		return fmt.Errorf("%q is not a ref's name", ref.Name)
	case slices.ContainsFunc(r.refs, func(other audit.Ref) bool { return other.Name == ref.Name }):
		return fmt.Errorf("%q is named twice", ref.Name)
	}
	if hasGerritOptions(ref.Name) {
		r.unsupported = "options after the % in " + ref.Name + ", with which Gerrit may merge"
	}
	r.refs = append(r.refs, ref)
	return nil
}

// hasGerritOptions reports whether Gerrit would read options out of a ref's name, as it does from
// refs/for/main%submit. Elsewhere a % means nothing.
func hasGerritOptions(name string) bool {
	namespace, rest, _ := strings.Cut(strings.TrimPrefix(name, "refs/"), "/")
	return slices.Contains([]string{"for", "drafts", "publish"}, namespace) && strings.Contains(rest, "%")
}

func isObjectID(id string) bool {
	return (len(id) == 40 || len(id) == 64) && strings.Trim(id, "0123456789abcdef") == ""
}

func isZero(id string) bool { return strings.Trim(id, "0") == "" }

// isRefName reports whether git check-ref-format would accept a name. A lane's pattern alone would
// let refs/heads/wip/../main in. It also requires UTF-8, which the audit log can hold unchanged.
func isRefName(name string) bool {
	if !utf8.ValidString(name) || strings.ContainsAny(name, "~^:?*[\\\x7f") ||
		strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' }) ||
		strings.Contains(name, "..") || strings.Contains(name, "@{") || strings.HasSuffix(name, ".") || name == "@" {
		return false
	}
	return !slices.ContainsFunc(strings.Split(name, "/"), func(part string) bool {
		return part == "" || part[0] == '.' || strings.HasSuffix(part, ".lock")
	})
}
