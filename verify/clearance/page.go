package clearance

import (
	"bytes"
	_ "embed"
	"html/template"
	"maps"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/shim/oneline"
	"github.com/imgtool/imgtool/shim/receipt"
)

//go:embed page.html
var pageTemplate string

// Page returns one HTML page that needs no other file and runs no script.
func (t *Table) Page() ([]byte, error) {
	page, err := template.New("page").Funcs(template.FuncMap{
		"line": oneline.Text, "lines": visibleLines, "status": statusOf, "class": cssClass, "compare": compare,
		"assessed": func() string { return formatTime(t.terms.Now) },
	}).Parse(pageTemplate)
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	err = page.Execute(&out, t.view())
	return out.Bytes(), err
}

// visibleLines keeps an output's lines and tabs, and shows what would reorder or hide its text.
func visibleLines(text string) string {
	lines := strings.Split(strings.ReplaceAll(text, "\t", "    "), "\n")
	for i, line := range lines {
		lines[i] = oneline.Text(line)
	}
	return strings.Join(lines, "\n")
}

func cssClass(cell *receipt.Finding) string {
	switch {
	case cell == nil || cell.Status == receipt.Waived:
		return "none"
	case cell.Status == receipt.Passed:
		return "good"
	case cell.Status == receipt.Failed:
		return "bad"
	}
	return "open"
}

type comparison struct {
	Name, Expected, Observed string
	Differs                  bool
}

func compare(f *receipt.Finding) []comparison {
	names := maps.Clone(f.Expected)
	maps.Copy(names, f.Given.Observed)
	var list []comparison
	for _, name := range slices.Sorted(maps.Keys(names)) {
		expected, observed := f.Expected[name], f.Given.Observed[name]
		list = append(list, comparison{name, expected, observed, expected != "" && !receipt.Meets(expected, observed)})
	}
	return list
}
