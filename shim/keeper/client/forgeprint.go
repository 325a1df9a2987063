package client

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf16"

	"github.com/imgtool/imgtool/shim/keeper/internal/forge/message"
	"github.com/imgtool/imgtool/shim/oneline"
)

// page is output for a terminal, on which other people's text stays text.
type page struct{ strings.Builder }

// line writes the words that aren't empty.
func (p *page) line(words ...string) {
	p.WriteString(oneline.Text(strings.Join(strings.Fields(strings.Join(words, " ")), " ")) + "\n")
}

// quote indents a text, so that none of its lines can pass for a heading of ours.
func (p *page) quote(text string) {
	for line := range strings.Lines(text) {
		pieces := strings.Split(strings.TrimRight(line, "\r\n"), "\t")
		for i := range pieces {
			pieces[i] = oneline.Text(pieces[i])
		}
		p.WriteString("    " + strings.Join(pieces, "\t") + "\n")
	}
}

func (c *forgeCommand) format(answer message.Answer) string {
	if c.json {
		return printableJSON(answer)
	}
	var p page
	switch c.name {
	case "pr view", "issue view":
		p.view(answer)
	case "pr checks":
		p.checks(answer)
	default:
		p.line(answer.URL)
	}
	if answer.Incomplete != "" {
		p.line("incomplete:", answer.Incomplete)
	}
	return p.String()
}

func (p *page) view(a message.Answer) {
	p.line("#"+strconv.Itoa(a.Number), a.Title)
	if a.Draft {
		a.State += " draft"
	}
	p.line(a.State, "by", a.Author, a.URL)
	if a.Head != "" {
		p.line("from", a.Head, "at", a.Commit, "into", a.Base)
	}
	p.quote(a.Body)
	for _, review := range a.Reviews {
		p.line()
		p.line("review by", review.Author, review.Time, review.State)
		p.quote(review.Body)
	}
	for _, comment := range a.Comments {
		if comment.Line > 0 {
			comment.Path += ":" + strconv.Itoa(comment.Line)
		}
		p.line()
		p.line("comment by", comment.Author, comment.Time, comment.Path)
		p.quote(comment.Body)
	}
}

func (p *page) checks(a message.Answer) {
	if len(a.Checks) == 0 {
		p.line("no check has reported")
	}
	for _, check := range a.Checks {
		p.line(check.Result, check.Name, "("+check.State+")", check.Summary, check.URL)
	}
	for _, log := range a.Logs {
		p.line()
		p.line("log of", log.Job+":", log.Error)
		p.quote(log.Text)
	}
}

// printableJSON also escapes what JSON allows and a terminal acts on, such as direction marks.
func printableJSON(value any) string {
	data, _ := json.MarshalIndent(value, "", "  ") // strings and numbers always marshal
	var out strings.Builder
	for _, r := range string(data) + "\n" {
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
