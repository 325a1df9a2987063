package push

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/imgtool/imgtool/shim/audit"
	"github.com/imgtool/imgtool/shim/keeper/internal/pkt"
)

// maxAdvertisement is about a million refs.
const maxAdvertisement = 128 << 20

// advertisement is upstream's refs at one moment.
type advertisement struct {
	refs         map[string]string
	capabilities []string
	// format is sha1 or sha256, and zero the object ID that stands for no object.
	format, zero string
	// fetchedAt and sent are the time and Gate.sent at the moment when upstream was asked.
	fetchedAt time.Time
	sent      uint64
}

func readAdvertisement(from io.Reader) (*advertisement, error) {
	a := &advertisement{refs: map[string]string{}}
	err := pkt.NewReader(io.LimitReader(from, maxAdvertisement)).Lines(func(line string) error {
		line, capabilities, first := strings.Cut(line, "\x00")
		id, name, _ := strings.Cut(line, " ")
		switch {
		case id == "ERR":
			return errors.New(name)
		case id == "shallow" || id == "version":
			return nil
		case !isObjectID(id):
			return errors.New("a line is not OBJECT REF")
		case first:
			a.capabilities, a.zero = strings.Fields(capabilities), strings.Repeat("0", len(id))
		}
		// This drops .have lines: a client would leave out objects that the keeper can't fetch.
		if strings.HasPrefix(name, "refs/") && isRefName(name) {
			a.refs[name] = id
		}
		return nil
	})
	if err == nil && !a.offers("report-status") {
		err = errors.New("it would not report whether it took a push")
	}
	if err != nil {
		return nil, fmt.Errorf("reading upstream's refs: %w", err)
	}
	a.format = map[int]string{40: "sha1", 64: "sha256"}[len(a.zero)]
	return a, nil
}

func (a *advertisement) offers(capability string) bool {
	return slices.Contains(a.capabilities, capability)
}

// stale returns a ref that is not where the client believes it to be.
func (a *advertisement) stale(refs []audit.Ref) (string, bool) {
	for _, ref := range refs {
		if cmp.Or(a.refs[ref.Name], a.zero) != ref.Old {
			return ref.Name, true
		}
	}
	return "", false
}

// forClient encodes the advertisement for the agent's git. It offers delete-refs, so that a delete
// arrives and is refused with the rule's message. It offers neither push options nor certificates.
// With no-thin, a pack can be read without upstream's objects.
func (a *advertisement) forClient() string {
	var lines []string
	for _, name := range slices.Sorted(maps.Keys(a.refs)) {
		lines = append(lines, a.refs[name]+" "+name)
	}
	if len(lines) == 0 {
		lines = []string{a.zero + " capabilities^{}"}
	}
	lines[0] += "\x00" + strings.Join(append(a.supported("atomic"), "report-status", "delete-refs",
		"side-band-64k", "quiet", "ofs-delta", "no-thin", "agent=deny-gate-keeper"), " ")
	var out strings.Builder
	for _, line := range lines {
		out.WriteString(pkt.Line(line))
	}
	return out.String() + pkt.Flush
}

// supported returns those of the capabilities, and the object format, that upstream offers.
func (a *advertisement) supported(capabilities ...string) []string {
	return slices.DeleteFunc(append(capabilities, "object-format="+a.format), func(c string) bool { return !a.offers(c) })
}
