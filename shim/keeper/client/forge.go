package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/imgtool/imgtool/shim/keeper/internal/forge/message"
	"github.com/imgtool/imgtool/shim/oneline"
)

const forgeUsage = `
  pr create --title T [--body B] [--base BRANCH] [--head LANE] [--draft]
  pr edit [PR] [--title T] [--body B]
  pr comment [PR] --body B
  pr view [PR]                             with its reviews and comments
  pr checks [PR] [--log-failed] [--watch]  exits 0 if they passed, 1 if one failed, otherwise 8
  issue view N

PR is a number, a URL or a branch; the default is the branch that you pushed. --body-file FILE
stands for --body, and - is standard input. Each pr or issue command takes --json, and -R URL for a
repository other than this checkout's. Merging and approving are left to people.
`

const (
	exitPending = 8
	exitDenied  = 86
	// answerTimeout is longer than the keeper's own limit, so that its message comes through.
	answerTimeout = 3 * time.Minute
)

// forgeMain runs deny-gate pr or deny-gate issue.
func forgeMain(args []string) int {
	c, err := parseForge(args)
	if errors.Is(err, flag.ErrHelp) {
		fmt.Print(usage)
		return 0
	} else if err != nil {
		fmt.Fprintf(os.Stderr, "deny-gate: %s\n%s", oneline.Text(err.Error()), usage)
		return 2
	}
	if err := c.fillFromCheckout(); err != nil {
		fmt.Fprintln(os.Stderr, "deny-gate:", oneline.Text(err.Error()))
		return 2
	}
	answer, code, err := c.post()
	for tries := 0; err == nil && c.watch && isUnsettled(answer, tries); tries++ {
		time.Sleep(time.Duration(c.interval) * time.Second)
		answer, code, err = c.post()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "deny-gate:", oneline.Text(err.Error()))
		return code
	}
	if _, err := io.WriteString(os.Stdout, c.format(answer)); err != nil {
		return 1
	}
	switch {
	case c.name != "pr checks":
		return 0
	case has(answer.Checks, message.Fail):
		return 1
	case has(answer.Checks, message.Pending), !has(answer.Checks, message.Pass), answer.Incomplete != "":
		return exitPending
	}
	return 0
}

// isUnsettled reports whether --watch should ask again. A repository may have no checks at all, so
// it waits only a little for the first.
func isUnsettled(answer message.Answer, tries int) bool {
	return answer.Behind || has(answer.Checks, message.Pending) || len(answer.Checks) == 0 && tries < 6
}

func has(checks []message.Check, result string) bool {
	return slices.ContainsFunc(checks, func(c message.Check) bool { return c.Result == result })
}

// post asks the keeper. An error comes with the code to exit with.
func (c *forgeCommand) post() (answer message.Answer, code int, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), answerTimeout)
	defer cancel()
	body, _ := json.Marshal(c.Request) // strings and numbers always marshal
	address := keeperURL() + message.Path + strings.ReplaceAll(c.name, " ", "/")
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return answer, 1, err
	}
	response, err := keeper.RoundTrip(request)
	if err != nil {
		return answer, 1, fmt.Errorf("reaching the keeper, which imgtool run starts: %w", err)
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
		err = json.NewDecoder(response.Body).Decode(&answer)
		return answer, 1, err
	case http.StatusNotFound:
		return answer, 1, errors.New("the keeper is of a release that has no pull requests")
	case http.StatusForbidden:
		code = exitDenied
	default:
		code = 1
	}
	text, _ := io.ReadAll(io.LimitReader(response.Body, 8<<10))
	return answer, code, errors.New(strings.TrimPrefix(strings.TrimSpace(string(text)), "deny-gate: "))
}
