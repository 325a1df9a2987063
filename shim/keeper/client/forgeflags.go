package client

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/imgtool/imgtool/shim/keeper/internal/forge/message"
)

// forgeCommand is a parsed command line of deny-gate pr or deny-gate issue.
type forgeCommand struct {
	message.Request
	// name is the first two words, such as "pr view".
	name        string
	json, watch bool
	interval    uint
	bodyFile    string
}

// forgeFlags lists each command's own flags.
var forgeFlags = map[string]string{
	"pr create":  "title body body-file base head draft",
	"pr edit":    "title body body-file",
	"pr comment": "body body-file",
	"pr view":    "comments",
	"pr checks":  "log-failed watch interval",
	"issue view": "comments",
}

// shortFlags are gh's.
var shortFlags = map[string]string{"title": "t", "body": "b", "body-file": "F", "base": "B",
	"head": "H", "draft": "d", "comments": "c", "interval": "i", "repo": "R"}

func (c *forgeCommand) flags() *flag.FlagSet {
	all := flag.NewFlagSet("", flag.ContinueOnError)
	all.Func("title", "", func(s string) error { c.Title = &s; return nil })
	all.Func("body", "", func(s string) error { c.Body = &s; return nil })
	all.Func("head", "", func(s string) error { c.Heads = []string{s}; return nil })
	all.StringVar(&c.bodyFile, "body-file", "", "")
	all.StringVar(&c.Base, "base", "", "")
	all.StringVar(&c.Remote, "repo", "", "")
	all.BoolVar(&c.Draft, "draft", false, "")
	all.BoolVar(&c.Logs, "log-failed", false, "")
	all.BoolVar(&c.watch, "watch", false, "")
	all.BoolVar(&c.json, "json", false, "")
	all.UintVar(&c.interval, "interval", 10, "")
	all.Bool("comments", true, "") // they are always shown

	set := flag.NewFlagSet(c.name, flag.ContinueOnError)
	set.SetOutput(io.Discard)
	for _, name := range strings.Fields(forgeFlags[c.name] + " repo json") {
		set.Var(all.Lookup(name).Value, name, "")
		if short := shortFlags[name]; short != "" {
			set.Var(all.Lookup(name).Value, short, "")
		}
	}
	return set
}

var fieldList = regexp.MustCompile(`^[a-zA-Z,]+$`)

func parseForge(args []string) (*forgeCommand, error) {
	c := &forgeCommand{name: strings.Join(args[:min(2, len(args))], " ")}
	if strings.HasSuffix(c.name, " --help") || strings.HasSuffix(c.name, " -h") {
		return nil, flag.ErrHelp
	} else if forgeFlags[c.name] == "" {
		return nil, fmt.Errorf("there is no command %q", c.name)
	}
	set, selected := c.flags(), false
	for rest := args[2:]; ; rest = set.Args()[1:] {
		if err := set.Parse(rest); err != nil {
			return nil, err
		}
		if set.NArg() == 0 {
			break
		}
		// In gh, a list of fields follows --json.
		before := len(rest) - set.NArg() - 1
		if before >= 0 && rest[before] == "--json" && fieldList.MatchString(set.Arg(0)) {
			return nil, errors.New("--json prints every field and takes no list; put a branch before it")
		}
		if selected || c.name == "pr create" {
			return nil, fmt.Errorf("%q is one argument too many", set.Arg(0))
		}
		selected = true
		c.choose(set.Arg(0))
	}
	switch {
	case c.name == "issue view" && c.Number == 0:
		return nil, errors.New("give the issue's number")
	case c.Remote != "" && !strings.Contains(c.Remote, ":"):
		return nil, errors.New("-R takes the repository's whole URL")
	}
	return c, c.readBody()
}

var pageURL = regexp.MustCompile(
	`^(https?://.+?)(?:/-)?/(?:pulls?|merge_requests|issues)/(\d+)(?:/[a-z]*)?(?:[?#].*)?$`)

// choose takes the argument that names a pull request or an issue.
func (c *forgeCommand) choose(word string) {
	if match := pageURL.FindStringSubmatch(word); match != nil {
		c.Remote, word = match[1], match[2]
	}
	if number, err := strconv.ParseUint(strings.TrimLeft(word, "#!"), 10, 32); err == nil && number > 0 {
		c.Number = uint32(number)
	} else {
		c.Heads = []string{word}
	}
}

func (c *forgeCommand) readBody() (err error) {
	if c.bodyFile != "" {
		if c.Body != nil {
			return errors.New("give only one of --body and --body-file")
		}
		file := os.Stdin
		if c.bodyFile != "-" {
			if file, err = os.Open(c.bodyFile); err != nil {
				return err
			}
			defer file.Close()
		}
		data, err := io.ReadAll(io.LimitReader(file, message.MaxBody+1))
		if err != nil {
			return err
		}
		c.Body = new(string(data))
	}
	if c.Body != nil && len(*c.Body) > message.MaxBody {
		return fmt.Errorf("a body has at most %d KiB", message.MaxBody>>10)
	}
	return nil
}
