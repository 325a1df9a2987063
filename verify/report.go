package verify

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/verify/internal/check"
)

// ReportVersion is the version of the JSON report's format.
const ReportVersion = 1

type (
	// Result is one finding of a check.
	Result = check.Result
	// Layer names the layer that caused a finding.
	Layer = check.Layer
	// Status is the outcome of a check, an image or a whole report.
	Status = check.Status
)

// An image holds with Pass or Warn.
const (
	// An image is accepted with Pass or Warn.
	Pass      = check.Pass
	Warn      = check.Warn
	Unchecked = check.Unchecked
	Fail      = check.Fail
)

// Report is the outcome of Images. Its JSON form is the json format.
type Report struct {
	Version int `json:"version"`
	// Status is the worst of all results: Fail, then Unchecked, Warn and Pass.
	Status Status        `json:"status"`
	Static bool          `json:"static"`
	Strict bool          `json:"strict"`
	Images []ImageReport `json:"images"`
}

// ImageReport is the outcome for one platform's image.
type ImageReport struct {
	Name     string `json:"name"`
	Platform string `json:"platform,omitempty"`
	// Digest is the manifest's, and Gate the gate layer's diff ID.
	Digest string `json:"digest,omitempty"`
	Gate   string `json:"gate,omitempty"`
	// Policy is nil if the image has no valid one.
	Policy *policy.Policy `json:"policy,omitempty"`
	Status Status         `json:"status"`
	Checks []Result       `json:"checks"`

	architecture string
	gateLayer    *Layer
}

func (i ImageReport) title() string {
	if i.Platform == "" {
		return i.Name
	}
	return i.Name + " (" + i.Platform + ")"
}

// conclude sets the status of each image and of the report. Strict turns warnings into failures
// first.
func (r *Report) conclude() {
	var all []Result
	for i := range r.Images {
		image := &r.Images[i]
		for j := range image.Checks {
			if r.Strict && image.Checks[j].Status == Warn {
				image.Checks[j].Status = Fail
			}
		}
		image.Status = worst(image.Checks)
		all = append(all, image.Checks...)
	}
	r.Status = worst(all)
}

func worst(results []Result) Status {
	for _, status := range []Status{Fail, Unchecked, Warn} {
		if slices.ContainsFunc(results, func(r Result) bool { return r.Status == status }) {
			return status
		}
	}
	return Pass
}

var formats = map[string]func(*Report, io.Writer) error{
	"text":  (*Report).writeText,
	"json":  func(r *Report, w io.Writer) error { return writeJSON(w, r) },
	"junit": (*Report).writeJUnit,
	"sarif": (*Report).writeSARIF,
}

// CheckFormat reports a format that Write would refuse, so that a command can say so before its
// work.
func CheckFormat(format string) error {
	if formats[format] == nil {
		return fmt.Errorf("unknown format %q; choose text, json, junit or sarif", format)
	}
	return nil
}

// Write prints the report as text, json, junit or sarif.
func (r *Report) Write(w io.Writer, format string) error {
	if err := CheckFormat(format); err != nil {
		return err
	}
	if err := formats[format](r, w); err != nil {
		return fmt.Errorf("writing the report: %w", err)
	}
	return nil
}

func writeJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// details returns a result's reason, then its path, layer and remedy where it has them.
func details(r Result) []string {
	lines := []string{r.Reason}
	if r.Path != "" && !strings.Contains(r.Reason, r.Path) {
		lines = append(lines, "path: "+r.Path)
	}
	if r.Layer != nil {
		lines = append(lines, fmt.Sprintf("layer %d: %s", r.Layer.Number, r.Layer.Digest))
	}
	if r.Remedy != "" {
		lines = append(lines, "remedy: "+r.Remedy)
	}
	return lines
}
