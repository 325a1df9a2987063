package verify

import (
	"bufio"
	"fmt"
	"io"
	"strings"

	"github.com/imgtool/imgtool/shim/oneline"
)

var verdicts = map[Status]string{Pass: "holds", Warn: "holds, with warnings", Unchecked: "could not be checked", Fail: "fails"}

func (r *Report) writeText(w io.Writer) error {
	out := bufio.NewWriter(w)
	for i, image := range r.Images {
		if i > 0 {
			fmt.Fprintln(out)
		}
		fmt.Fprintln(out, oneline.Text(strings.TrimSpace(image.title()+" "+image.Digest)))
		width, counts := 0, map[Status]int{}
		for _, result := range image.Checks {
			width = max(width, len(result.Name))
			counts[result.Status]++
		}
		for _, result := range image.Checks {
			status, name := string(result.Status), result.Name
			if result.Status != Pass {
				status = strings.ToUpper(status)
			}
			for _, line := range details(result) {
				fmt.Fprintf(out, "  %-9s  %-*s  %s\n", status, width, name, oneline.Text(line))
				status, name = "", ""
			}
		}
		fmt.Fprintf(out, "%s %s: %s\n", oneline.Text(image.title()), verdicts[image.Status], r.tally(counts))
	}
	return out.Flush()
}

func (r *Report) tally(counts map[Status]int) string {
	var parts []string
	for _, status := range []Status{Fail, Unchecked, Warn, Pass} {
		if counts[status] > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", counts[status], status))
		}
	}
	if r.Static {
		return strings.Join(parts, ", ") + "; static checks only"
	}
	return strings.Join(parts, ", ")
}
