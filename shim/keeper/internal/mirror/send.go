package mirror

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/imgtool/imgtool/shim/keeper/internal/pkt"
	"github.com/imgtool/imgtool/shim/keeper/internal/remote"
)

const (
	// maxResponse bounds upstream's report with its hooks' messages.
	maxResponse = 16 << 20
	// earlyResponseTimeout is how long git may take to end its request once upstream has answered
	// it.
	earlyResponseTimeout = 10 * time.Second
)

// Result is upstream's answer to a push.
type Result struct {
	// Rejected holds a reason for each ref that upstream has not confirmed.
	Rejected map[string]string
	// Messages are the lines that upstream's hooks have printed.
	Messages []string
}

// Send pushes objects to refs with git send-pack, which packs only what those objects reach. No
// refspec has a plus, so git itself refuses whatever is not a fast-forward from the advertisement,
// and asks upstream to move each ref only from the value there.
func (q *Quarantine) Send(ctx context.Context, advertisement string, refs map[string]string, atomic bool) (Result, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	args := []string{"send-pack", "--stateless-rpc", "--helper-status", "--thin", "--no-progress", "--stdin", "upstream"}
	if atomic {
		args = append(args, "--atomic")
	}
	p := q.git(ctx, args...)
	stdin, err := p.StdinPipe()
	if err != nil {
		return Result{}, err
	}
	stdout, err := p.StdoutPipe()
	if err != nil {
		return Result{}, err
	}
	if err := p.Start(); err != nil {
		return Result{}, err
	}
	var opening strings.Builder
	for name, id := range refs {
		opening.WriteString(pkt.Line(id + ":" + name))
	}
	// If git has gone, reading from it says so.
	_, _ = io.WriteString(stdin, opening.String()+pkt.Flush+advertisement)

	out := bufio.NewReaderSize(stdout, 64<<10)
	err = q.exchange(ctx, out, stdin)
	_ = stdin.Close()
	if err != nil {
		cancel()
		waitErr := p.Wait()
		if errors.Is(err, errGitEnded) {
			err = errors.Join(err, p.withStderr(waitErr))
		}
		return Result{}, err
	}
	status, _ := io.ReadAll(out)
	// It exits 1 for a rejected ref, so the status of each is what counts.
	_ = p.Wait()
	return readResult(string(status), p.stderr.String(), refs), nil
}

var errGitEnded = errors.New("the push's objects are incomplete; if the clone is shallow, run git fetch --unshallow")

// exchange carries git's request, if it has one, to upstream, and the response back.
func (q *Quarantine) exchange(ctx context.Context, fromGit *bufio.Reader, toGit io.Writer) error {
	if start, _ := fromGit.Peek(len(pkt.Flush)); string(start) == pkt.Flush {
		return nil
	}
	request := &packetStream{packets: pkt.NewReader(fromGit), ended: make(chan struct{})}
	response, err := q.mirror.upstream.Call(ctx, remote.ReceivePack, "", request)
	if err != nil {
		return err
	}
	defer response.Close()
	// A server may start to answer while the request is still on its way, so the answer is
	// collected before git, which reads only once it has written everything, gets any of it.
	answer, err := io.ReadAll(io.LimitReader(response, maxResponse))
	if err != nil {
		return fmt.Errorf("reading upstream's answer: %w; fetch to see whether the push arrived", err)
	}
	select {
	case <-request.ended:
	case <-time.After(earlyResponseTimeout):
		return errors.New("upstream answered before it had the whole push; it may limit a push's size")
	}
	// Git confirms no ref if the response is cut short.
	_, _ = toGit.Write(answer)
	return nil
}

// packetStream reads the data of git's packets, up to a flush, as one stream.
type packetStream struct {
	packets *pkt.Reader
	rest    []byte
	ended   chan struct{}
}

func (u *packetStream) Read(p []byte) (n int, err error) {
	for len(u.rest) == 0 {
		select {
		case <-u.ended:
			return 0, io.EOF
		default:
		}
		if u.rest, err = u.packets.Data(); errors.Is(err, io.EOF) {
			close(u.ended)
		} else if err != nil {
			return 0, errGitEnded
		}
	}
	n = copy(p, u.rest)
	u.rest = u.rest[n:]
	return n, nil
}

func readResult(status, stderr string, refs map[string]string) Result {
	result := Result{Rejected: map[string]string{}}
	for name := range refs {
		result.Rejected[name] = "upstream did not confirm it"
	}
	for line := range strings.Lines(strings.TrimLeft(status, "0")) {
		verdict, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
		name, reason, _ := strings.Cut(rest, " ")
		switch _, asked := refs[name]; {
		case asked && verdict == "ok":
			delete(result.Rejected, name)
		case asked && reason != "" && reason != "expecting report":
			result.Rejected[name] = "upstream says: " + reason
		}
	}
	for line := range strings.Lines(stderr) {
		if message, found := strings.CutPrefix(line, "remote: "); found {
			result.Messages = append(result.Messages, strings.TrimRight(message, " \r\n"))
		}
	}
	return result
}
