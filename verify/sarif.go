package verify

import (
	"io"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/shim/oneline"
)

type object = map[string]any

// sarifKinds maps a Status to SARIF's kind and level. The kind for "did not run" must have the
// level none, which code scanners hide. So such a check is also reported as a notification of an
// unsuccessful invocation.
var sarifKinds = map[Status][2]string{
	Pass: {"pass", "none"}, Warn: {"fail", "warning"}, Fail: {"fail", "error"}, Unchecked: {"open", "none"},
}

func (r *Report) writeSARIF(w io.Writer) error {
	var all []Result
	results, notifications := []object{}, []object{}
	for _, image := range r.Images {
		all = append(all, image.Checks...)
		for _, result := range image.Checks {
			entry := sarifResult(image, result)
			results = append(results, entry)
			if result.Status == Unchecked {
				notifications = append(notifications, object{"level": "error", "message": entry["message"], "associatedRule": object{"id": result.Name}})
			}
		}
	}
	var rules []object
	for _, name := range checkNames(all) {
		rules = append(rules, object{"id": name, "shortDescription": object{"text": "The " + name + " check of imgtool verify"}})
	}
	return writeJSON(w, object{
		"$schema": "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json",
		"version": "2.1.0",
		"runs": []object{{
			"tool":    object{"driver": object{"name": "imgtool", "rules": rules}},
			"results": results,
			"invocations": []object{{
				"executionSuccessful":        !slices.ContainsFunc(all, func(r Result) bool { return r.Status == Unchecked }),
				"toolExecutionNotifications": notifications,
			}},
			"properties": object{"static": r.Static, "strict": r.Strict},
		}},
	})
}

// sarifText keeps a file's name from being read as a link or a placeholder.
var sarifText = strings.NewReplacer("[", `\[`, "]", `\]`, "{", "{{", "}", "}}")

func sarifResult(image ImageReport, result Result) object {
	// Code scanners want a relative file for every result, so it is the path below the image's
	// name.
	file := url.URL{Path: path.Join(path.Clean("/" + image.Name)[1:], result.Path)}
	properties := object{"image": image.Name, "platform": image.Platform, "digest": image.Digest}
	if result.Path != "" {
		properties["path"] = result.Path
	}
	if result.Layer != nil {
		properties["layer"] = result.Layer
	}
	return object{
		"ruleId": result.Name, "kind": sarifKinds[result.Status][0], "level": sarifKinds[result.Status][1],
		"message":    object{"text": sarifText.Replace(oneline.Text(image.title() + ": " + strings.Join(details(result), "; ")))},
		"locations":  []object{{"physicalLocation": object{"artifactLocation": object{"uri": file.String()}, "region": object{"startLine": 1}}}},
		"properties": properties,
	}
}
