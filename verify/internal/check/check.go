// Package check holds the result that every check gives and every report format prints.
package check

import "fmt"

// Status is the outcome of a check.
type Status string

// A check that did not run is Unchecked, never Pass.
const (
	Pass      Status = "pass"
	Warn      Status = "warn"
	Fail      Status = "fail"
	Unchecked Status = "unchecked"
)

// Result is one finding of a check. A check that finds several faults gives a Result for each.
type Result struct {
	// Name is the check's stable name, such as gate-files.
	Name   string `json:"name"`
	Status Status `json:"status"`
	// Reason says what was seen, as a sentence without its full stop.
	Reason string `json:"reason"`
	// Remedy says what to do about anything but a pass.
	Remedy string `json:"remedy,omitempty"`
	// Path is the file in the image that the finding is about, if there is one.
	Path string `json:"path,omitempty"`
	// Layer is the layer that caused the finding, if one did.
	Layer *Layer `json:"layer,omitempty"`
}

// Layer names one layer of an image.
type Layer struct {
	// Number counts from 1 at the bottom.
	Number int    `json:"number"`
	Digest string `json:"digest"`
}

// Passed returns the result of a check that found nothing wrong.
func Passed(name, format string, args ...any) Result {
	return Result{Name: name, Status: Pass, Reason: fmt.Sprintf(format, args...)}
}

// Warned returns a finding that fails only under --strict.
func Warned(name, reason, remedy string) Result {
	return Result{Name: name, Status: Warn, Reason: reason, Remedy: remedy}
}

// Failed returns a finding that fails the image.
func Failed(name, reason, remedy string) Result {
	return Result{Name: name, Status: Fail, Reason: reason, Remedy: remedy}
}

// NotChecked returns the result of a check that could not run.
func NotChecked(name, reason, remedy string) Result {
	return Result{Name: name, Status: Unchecked, Reason: reason, Remedy: remedy}
}
