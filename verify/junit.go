package verify

import (
	"encoding/xml"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/imgtool/imgtool/shim/oneline"
)

// These follow Jenkins's schema, and hold the attributes that readers of Ant's stricter one ask
// for.
type (
	junitSuite struct {
		ID         int             `xml:"id,attr"`
		Package    string          `xml:"package,attr"`
		Name       string          `xml:"name,attr"`
		Tests      int             `xml:"tests,attr"`
		Failures   int             `xml:"failures,attr"`
		Errors     int             `xml:"errors,attr"`
		Time       int             `xml:"time,attr"`
		Timestamp  string          `xml:"timestamp,attr"`
		Hostname   string          `xml:"hostname,attr"`
		Properties []junitProperty `xml:"properties>property"`
		Cases      []junitCase     `xml:"testcase"`
		Out        string          `xml:"system-out"`
		Err        string          `xml:"system-err"`
	}
	junitProperty struct {
		Name  string `xml:"name,attr"`
		Value string `xml:"value,attr"`
	}
	junitCase struct {
		Name      string        `xml:"name,attr"`
		Classname string        `xml:"classname,attr"`
		Time      int           `xml:"time,attr"`
		Error     *junitProblem `xml:"error"`
		Failure   *junitProblem `xml:"failure"`
	}
	junitProblem struct {
		Type    Status `xml:"type,attr"`
		Message string `xml:"message,attr"`
		Text    string `xml:",chardata"`
	}
)

func (r *Report) writeJUnit(w io.Writer) error {
	var document struct {
		XMLName xml.Name     `xml:"testsuites"`
		Suites  []junitSuite `xml:"testsuite"`
	}
	for i, image := range r.Images {
		document.Suites = append(document.Suites, r.junitSuite(i, image))
	}
	text, err := xml.MarshalIndent(document, "", "  ")
	if err == nil {
		_, err = fmt.Fprintf(w, "%s%s\n", xml.Header, text)
	}
	return err
}

// junitSuite has one test case for a check, however many findings it has. A check that did not run
// is an error, since CI systems show a skipped test as green. Warnings go to the suite's output.
func (r *Report) junitSuite(id int, image ImageReport) junitSuite {
	suite := junitSuite{
		ID: id, Package: "imgtool", Name: oneline.Text(image.title()), Hostname: "localhost",
		Timestamp:  time.Now().UTC().Format("2006-01-02T15:04:05"),
		Properties: []junitProperty{{"digest", image.Digest}, {"gate", image.Gate}, {"static", fmt.Sprint(r.Static)}},
	}
	for _, name := range checkNames(image.Checks) {
		results := slices.DeleteFunc(slices.Clone(image.Checks), func(r Result) bool { return r.Name != name })
		var text strings.Builder
		for _, result := range results {
			for _, line := range details(result) {
				fmt.Fprintln(&text, oneline.Text(line))
			}
		}
		test := junitCase{Name: name, Classname: suite.Name}
		switch problem := (&junitProblem{worst(results), oneline.Text(results[0].Reason), text.String()}); problem.Type {
		case Fail:
			test.Failure = problem
			suite.Failures++
		case Unchecked:
			test.Error = problem
			suite.Errors++
		case Warn:
			suite.Out += "warning from " + name + ":\n" + problem.Text
		case Pass:
		}
		suite.Cases = append(suite.Cases, test)
		suite.Tests++
	}
	return suite
}

func checkNames(results []Result) []string {
	var names []string
	for _, result := range results {
		if !slices.Contains(names, result.Name) {
			names = append(names, result.Name)
		}
	}
	return names
}
