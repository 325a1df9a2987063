package client

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/imgtool/imgtool/shim/keeper/internal/wire"
	"github.com/imgtool/imgtool/shim/oneline"
)

const askUsage = `
  ask HOST:PORT --why TEXT [--timeout 90s] ask the run's owner for a host, and wait for the answer`

// askTimeout ends before the two minutes that agents commonly give a command.
const askTimeout = 90 * time.Second

// ask returns 0 if the host is allowed, 1 if it is not, and 2 if it could not ask.
func ask(args []string) int {
	query, err := parseAsk(args)
	if errors.Is(err, flag.ErrHelp) {
		fmt.Print(usage)
		return 0
	}
	status, text := 0, ""
	if err == nil {
		status, text, err = sendAsk(query)
	}
	if err != nil {
		text = err.Error()
	}
	if status == http.StatusOK {
		fmt.Println(oneline.Text(text))
		return 0
	}
	fmt.Fprintln(os.Stderr, "deny-gate:", oneline.Text(text))
	if status == http.StatusForbidden {
		return 1
	}
	return 2
}

func parseAsk(args []string) (url.Values, error) {
	set := flag.NewFlagSet("ask", flag.ContinueOnError)
	set.SetOutput(io.Discard)
	why, timeout := set.String("why", "", ""), set.Duration("timeout", askTimeout, "")
	var targets []string
	err := set.Parse(args)
	for ; err == nil && set.NArg() > 0; err = set.Parse(set.Args()[1:]) {
		targets = append(targets, set.Arg(0))
	}
	const form = "write deny-gate ask HOST:PORT --why TEXT [--timeout 90s]"
	switch {
	case err != nil:
		return nil, fmt.Errorf("%w; %s", err, form)
	case len(targets) != 1 || strings.TrimSpace(*why) == "":
		return nil, errors.New(form)
	}
	return url.Values{"target": targets, "why": {fmt.Sprintf("%.2000s", *why)}, "timeout": {timeout.String()}}, nil
}

func sendAsk(query url.Values) (status int, text string, err error) {
	response, err := (&http.Client{Transport: keeper}).Post(keeperURL()+wire.AskPath+"?"+query.Encode(), "", nil)
	if err != nil {
		return 0, "", fmt.Errorf("no keeper answers, so nobody can be asked: %w", errors.Unwrap(err))
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNotFound {
		return 0, "", errors.New("this run's keeper takes no requests; ask the user to add the host to egress.allow in the policy")
	}
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, "", fmt.Errorf("reading the keeper's answer: %w", err)
	}
	return response.StatusCode, strings.TrimPrefix(strings.TrimSpace(string(body)), "deny-gate: "), nil
}
