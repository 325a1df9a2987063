package verify

import (
	"io"
	"net/url"
	"path"
	"strings"

	"github.com/imgtool/imgtool/shim/oneline"
)

type object = map[string]any

// sarifLevels maps a Status to SARIF's level. GitHub ignores a result's kind and shows every result
// as an alert. So a pass is no result, and a check that did not run is an error.
var sarifLevels = map[Status]string{Warn: "warning", Fail: "error", Unchecked: "error"}

func (r *Report) writeSARIF(w io.Writer) error {
	var all []Result
	results, notifications := []object{}, []object{}
	for _, image := range r.Images {
		all = append(all, image.Checks...)
		for _, result := range image.Checks {
			if result.Status == Pass {
				continue
			}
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
				// GitHub drops the results of an unsuccessful run. A failure is a verdict, even if it
				// kept other checks from running.
				"executionSuccessful":        worst(all) != Unchecked,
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
	properties := object{"image": image.Name, "platform": image.Platform, "digest": image.Digest, "status": result.Status}
	if result.Path != "" {
		properties["path"] = result.Path
	}
	if result.Layer != nil {
		properties["layer"] = result.Layer
	}
	text := strings.Join(details(result), "; ")
	if result.Status == Unchecked {
		text = "not checked: " + text
	}
	return object{
		"ruleId": result.Name, "kind": "fail", "level": sarifLevels[result.Status],
		"message":    object{"text": sarifText.Replace(oneline.Text(image.title() + ": " + text))},
		"locations":  []object{{"physicalLocation": object{"artifactLocation": object{"uri": file.String()}, "region": object{"startLine": 1}}}},
		"properties": properties,
	}
}
