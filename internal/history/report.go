package history

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"

	"github.com/imgtool/imgtool/shim/audit"
	"github.com/imgtool/imgtool/shim/oneline"
)

// Report prints the records that a query picks, or their summary for each run. It prints every
// break, whatever the query.
type Report struct {
	Query   Query
	Summary bool
	// JSON asks for one object a line.
	JSON bool
}

// problem is the JSON of a line that is broken or unfinished.
type problem struct {
	Broken  bool            `json:"broken"`
	Problem string          `json:"problem"`
	Record  json.RawMessage `json:"record,omitempty"`
}

// Write reads a log to its end.
func (r Report) Write(w io.Writer, log io.Reader) error {
	out := bufio.NewWriter(w)
	var runs []string
	tallies := map[string]*Tally{}
	err := audit.Scan(log, func(line audit.Line) error {
		picked := line.Record != nil && r.Query.Matches(*line.Record)
		if picked && r.Summary && line.Record.Run != "" {
			run := line.Record.Run
			if tallies[run] == nil {
				runs, tallies[run] = append(runs, run), &Tally{}
			}
			tallies[run].Add(*line.Record)
		}
		switch {
		case line.Problem != "":
			return r.print(out, line, problem{line.Broken, line.Problem, line.JSON})
		case picked && !r.Summary:
			return r.print(out, line, json.RawMessage(line.JSON))
		}
		return nil
	})
	for _, run := range runs {
		if err == nil {
			summary := tallies[run].Summary()
			err = r.print(out, summary, summary)
		}
	}
	return cmp.Or(err, out.Flush())
}

func (r Report) print(out io.Writer, text fmt.Stringer, object any) error {
	if !r.JSON {
		_, err := fmt.Fprintln(out, text)
		return err
	}
	var data bytes.Buffer
	encoder := json.NewEncoder(&data)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(object); err != nil {
		return err
	}
	_, err := io.WriteString(out, printable(data.String()))
	return err
}

// printable escapes what JSON allows in a string but a terminal would act on.
func printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if r == '\n' || strconv.IsPrint(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}

// String returns the summary as lines that are safe for a terminal.
func (s Summary) String() string {
	title := fmt.Sprintf("run %s: %s to %s, %s, %s", s.Run, s.First.Format(time.RFC3339), s.Last.Format(time.RFC3339),
		plural(s.Records, "record", "records"), plural(s.Launches, "launch", "launches"))
	if s.ExitCode != nil {
		title += fmt.Sprint(", exit code ", *s.ExitCode)
	}
	lines := []string{oneline.Text(title)}
	add := func(label string, words ...string) {
		lines = append(lines, oneline.Text(fmt.Sprintf("  %-13s%s", label, strings.Join(words, " "))))
	}
	for _, push := range s.Pushes {
		if strings.Trim(push.Commit, "0") == "" {
			add("deleted", push.Repository, push.Ref)
		} else {
			add("pushed", push.Repository, push.Ref, fmt.Sprintf("%.10s", push.Commit))
		}
	}
	for _, pull := range s.PullRequests {
		add("pull request", cmp.Or(pull.URL, pull.Repository))
	}
	for _, host := range s.Hosts {
		add("host", host.Host, "("+plural(host.Count, "time", "times")+")")
	}
	for _, refusal := range s.Refusals {
		what := strings.TrimSpace(string(refusal.Kind) + " " + refusal.Target)
		if refusal.Rule != "" {
			what += " [" + refusal.Rule + "]"
		}
		add("refused", what, "("+plural(refusal.Count, "time", "times")+")")
	}
	return strings.Join(lines, "\n")
}

func plural(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprint(n, " ", many)
}
