package verify_test

import (
	"encoding/json"
	"encoding/xml"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/verify"
)

// mixedReport has every status, and a file whose name would act on a terminal or break XML.
func mixedReport(t *testing.T) *verify.Report {
	t.Helper()
	return verified(t, pinned(t), changed(t, "f "+bin+"/git evil | f <a>&]]>\x1b[2J\n\xff%{0} mode=04755 x", withUser("root")), gated(t))
}

func TestTextReport(t *testing.T) {
	text := printed(t, mixedReport(t), "text")
	require.Regexp(t, `\n  FAIL +gate-files +/opt/deny-gate/bin/git is replaced\n +layer 4: sha256:\w{64}\n +remedy: `, text)
	require.Contains(t, text, `/<a>&]]>\x1b[2J\n\xff%{0} is setuid`)
	require.Contains(t, text, "image-a (linux/amd64) fails: 2 fail, 3 unchecked, 1 warn, 14 pass; static checks only\n")
	require.Contains(t, text, "image-b (linux/amd64) holds: 20 pass; static checks only\n")
}

func TestJSONReportKeepsItsVersion1Fields(t *testing.T) {
	sample, err := os.ReadFile("testdata/report-v1.json")
	require.NoError(t, err)
	decoder := json.NewDecoder(strings.NewReader(string(sample)))
	decoder.DisallowUnknownFields()
	var old verify.Report
	require.NoError(t, decoder.Decode(&old))
	require.JSONEq(t, string(sample), printed(t, &old, "json"))

	var now verify.Report
	require.NoError(t, json.Unmarshal([]byte(printed(t, mixedReport(t), "json")), &now))
	require.Equal(t, 1, now.Version)
	require.Equal(t, 4, finding(t, &now, verify.Fail, "gate-files", "replaced").Layer.Number)
}

func TestJUnitReportMeetsItsSchema(t *testing.T) {
	testenv.Need(t, "xmllint")
	text := printed(t, mixedReport(t), "junit")
	validate := exec.Command("xmllint", "--noout", "--schema", "testdata/schemas/jenkins-junit.xsd", "-")
	validate.Stdin = strings.NewReader(text)
	out, err := validate.CombinedOutput()
	require.NoError(t, err, "%s", out)

	var document struct {
		Suites []struct {
			Failures []string `xml:"testcase>failure"`
			Errors   []string `xml:"testcase>error"`
			Out      string   `xml:"system-out"`
		} `xml:"testsuite"`
	}
	require.NoError(t, xml.Unmarshal([]byte(text), &document))
	require.Len(t, document.Suites[0].Failures, 2)
	require.Len(t, document.Suites[0].Errors, 3)
	require.Contains(t, document.Suites[0].Out, "is setuid")
	require.Empty(t, document.Suites[1].Failures)
	require.Contains(t, text, `tests="20" failures="2" errors="3"`)
}

func TestSARIFReportMeetsItsSchema(t *testing.T) {
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	schema, err := compiler.Compile("testdata/schemas/sarif-schema-2.1.0.json")
	require.NoError(t, err)
	report := mixedReport(t)
	for _, name := range []string{"out/sandbox", "docker://example.com:5000/a@sha256:0", "oci:/a b/c:latest", "."} {
		report.Images[0].Name = name
		document, err := jsonschema.UnmarshalJSON(strings.NewReader(printed(t, report, "sarif")))
		require.NoError(t, err)
		require.NoError(t, schema.Validate(document), name)
	}
}

func TestSARIFHasAResultForAllButAPass(t *testing.T) {
	for _, c := range []struct {
		statuses   []verify.Status
		results    []string
		successful bool
	}{
		{[]verify.Status{verify.Pass}, nil, true},
		{[]verify.Status{verify.Pass, verify.Warn}, []string{"warning a: warn"}, true},
		{[]verify.Status{verify.Pass, verify.Unchecked}, []string{"error a: not checked: unchecked"}, false},
		{[]verify.Status{verify.Fail, verify.Unchecked}, []string{"error a: fail", "error a: not checked: unchecked"}, true},
	} {
		image := verify.ImageReport{Name: "a"}
		for _, status := range c.statuses {
			image.Checks = append(image.Checks, verify.Result{Name: string(status), Status: status, Reason: string(status)})
		}
		var log struct {
			Runs []struct {
				Tool    struct{ Driver struct{ Rules []any } }
				Results []struct {
					Level   string
					Message struct{ Text string }
				}
				Invocations []struct{ ExecutionSuccessful bool }
			}
		}
		text := printed(t, &verify.Report{Images: []verify.ImageReport{image}}, "sarif")
		require.NoError(t, json.Unmarshal([]byte(text), &log))
		run := log.Runs[0]
		require.NotNil(t, run.Results, "null would say that no analysis ran")
		var results []string
		for _, result := range run.Results {
			results = append(results, result.Level+" "+result.Message.Text)
		}
		require.Equal(t, c.results, results)
		require.Len(t, run.Tool.Driver.Rules, len(c.statuses))
		require.Equal(t, c.successful, run.Invocations[0].ExecutionSuccessful, c.statuses)
	}
}
