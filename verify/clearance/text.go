package clearance

import (
	"bytes"
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/imgtool/imgtool/shim/oneline"
)

// Text returns the table for a terminal. The verdict comes last, next to the prompt.
func (t *Table) Text() []byte {
	v := t.view()
	var out bytes.Buffer
	columns := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	line := func(cells ...string) {
		for i, cell := range cells {
			cells[i] = oneline.Text(cell)
		}
		fmt.Fprintln(columns, strings.Join(cells, "\t"))
	}
	for _, s := range v.Sections {
		line(v.heading(s)...)
		for _, r := range s.Rows {
			line(r.cells("  " + r.Label)...)
		}
	}
	if len(v.Sections) > 0 {
		line()
		for _, f := range v.Shared {
			line(f.Name, f.Value)
		}
		line()
	}
	for _, b := range v.Boxes {
		line(b.Name + ": " + b.headline())
		for _, problem := range b.Problems {
			line("  - " + problem)
		}
		for _, f := range b.Facts {
			line("  "+f.Name, f.Value)
		}
	}
	line()
	for _, note := range v.Notes {
		line(note)
	}
	line(v.Verdict + ": " + v.Summary)
	_ = columns.Flush() // a buffer takes every write
	return out.Bytes()
}

// Markdown returns the table for pasting into a plan, verdict first.
func (t *Table) Markdown() []byte {
	v := t.view()
	var out bytes.Buffer
	tableRow := func(cells []string) {
		for i, cell := range cells {
			cells[i] = markdownText(cell)
		}
		fmt.Fprintf(&out, "| %s |\n", strings.Join(cells, " | "))
	}
	fmt.Fprintf(&out, "**%s:** %s\n\n", v.Verdict, markdownText(v.Summary))
	for _, b := range v.Boxes {
		fmt.Fprintf(&out, "- **%s:** %s\n", markdownText(b.Name), markdownText(b.headline()))
		for _, problem := range b.Problems {
			fmt.Fprintf(&out, "  - %s\n", markdownText(problem))
		}
		for _, f := range b.Facts {
			fmt.Fprintf(&out, "  - %s: %s\n", f.Name, markdownText(f.Value))
		}
	}
	for _, s := range v.Sections {
		fmt.Fprintln(&out)
		tableRow(v.heading(s))
		fmt.Fprintf(&out, "|%s\n", strings.Repeat("---|", len(v.Boxes)+1))
		for _, r := range s.Rows {
			tableRow(r.cells(r.Label))
		}
	}
	fmt.Fprintln(&out)
	for _, f := range v.Shared {
		fmt.Fprintf(&out, "- %s: %s\n", f.Name, markdownText(f.Value))
	}
	for _, note := range v.Notes {
		fmt.Fprintf(&out, "\n%s\n", markdownText(note))
	}
	return out.Bytes()
}

// markdownEscapes escapes whatever starts markup, a link or a mention inside a line.
var markdownEscapes = strings.NewReplacer(
	"&", "&amp;", "<", "&lt;", ">", "&gt;", "@", "&#64;", "://", "&#58;//", "www.", "www&#46;",
	`\`, `\\`, "`", "\\`", "*", `\*`, "_", `\_`, "[", `\[`, "]", `\]`, "|", `\|`, "~", `\~`, "$", `\$`,
)

func markdownText(text string) string { return markdownEscapes.Replace(oneline.Text(text)) }

func (v view) heading(s section) []string {
	cells := []string{s.Title}
	for _, b := range v.Boxes {
		cells = append(cells, b.Name)
	}
	return cells
}

func (r row) cells(label string) []string {
	cells := []string{label}
	for _, cell := range r.Cells {
		cells = append(cells, statusOf(cell))
	}
	return cells
}

func (b boxView) headline() string {
	if b.Launch == "" {
		return b.Verdict()
	}
	return b.Verdict() + " (" + b.Launch + ")"
}
