package forge

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

// with returns a copy of f that has more's entries too.
func (f fields) with(more fields) fields {
	both := fields{}
	maps.Copy(both, f)
	maps.Copy(both, more)
	return both
}

// pick returns the value that a forge's name leads to in decoded JSON, as text. What is missing,
// null or false is empty.
func pick(object any, name string) string {
	if constant, found := strings.CutPrefix(name, "="); found {
		return constant
	}
	for path := range strings.SplitSeq(name, "|") {
		value := object
		for step := range strings.SplitSeq(path, ".") {
			members, _ := value.(map[string]any)
			list, _ := value.([]any)
			value = members[step]
			if i, err := strconv.Atoi(step); err == nil && i < len(list) {
				value = list[i]
			}
		}
		switch value.(type) {
		case string, json.Number, bool:
			if value != "" && value != false {
				return fmt.Sprint(value)
			}
		}
	}
	return ""
}

var (
	placeholder = regexp.MustCompile(`\{\w+\}`)
	identifier  = regexp.MustCompile(`^[0-9a-f]+$`)
)

// expand fills in a call's path and query. Only numbers and hashes go into the path, so no value
// can lead to another call, even one that a forge gave.
func expand(template string, values fields) (filled string, err error) {
	path, _, _ := strings.Cut(template, "?")
	filled = placeholder.ReplaceAllStringFunc(template, func(name string) string {
		value := values[strings.Trim(name, "{}")]
		if value == "" || strings.Contains(path, name) && !identifier.MatchString(value) {
			err = fmt.Errorf("the forge gave no usable %s; check forge and api in the policy", name)
		}
		return url.QueryEscape(value)
	})
	return filled, err
}
