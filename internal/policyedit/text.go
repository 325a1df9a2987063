package policyedit

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

var (
	// example is the commented-out egress key that imgtool init writes.
	example = regexp.MustCompile(`(?m)^# ?egress:.*\n(#  .*\n)*`)
	// aloneOnLine matches what may follow a list's item that ends its line.
	aloneOnLine = regexp.MustCompile(`^[ \t]*(,?)[ \t]*(#.*)?\r?(\n|$)`)
	commaAfter  = regexp.MustCompile(`^\s*,[ \t]*`)
	commaBefore = regexp.MustCompile(`,[ \t]*$`)
)

// withList returns the text with the entries of egress.allow changed from old to list. It handles the
// usual forms and may spoil any other, so the caller must check the result.
func withList(text string, old, list []string) string {
	text, hasBOM := strings.CutPrefix(text, "\ufeff")
	if len(list) == 0 && len(old) == 0 {
		text = parse(text).makeList(false)
	}
	for i, entry := range slices.Backward(old) {
		if !slices.Contains(list, entry) {
			text = parse(text).remove(i)
		}
	}
	for _, entry := range list {
		if !slices.Contains(old, entry) {
			text = parse(parse(text).makeList(true)).add(strconv.Quote(entry))
		}
	}
	if hasBOM {
		return "\ufeff" + text
	}
	return text
}

// source is a policy's text and the nodes on the way to its list. Each is nil if it is missing.
type source struct {
	text, newline       string
	root, egress, allow *yaml.Node
	// key is the last key that was found on that way.
	key *yaml.Node
}

func parse(text string) *source {
	s := &source{text: text, newline: "\n"}
	if strings.Contains(text, "\r\n") {
		s.newline = "\r\n"
	}
	var doc yaml.Node
	if yaml.Unmarshal([]byte(text), &doc) == nil && len(doc.Content) > 0 && doc.Content[0].Kind == yaml.MappingNode {
		s.root = doc.Content[0]
		if s.egress = s.find(s.root, "egress"); s.egress != nil {
			s.allow = s.find(s.egress, "allow")
		}
	}
	return s
}

func (s *source) find(mapping *yaml.Node, key string) *yaml.Node {
	for i := 0; i+1 < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key {
			s.key = mapping.Content[i]
			return mapping.Content[i+1]
		}
	}
	return nil
}

// makeList adds the keys egress and allow where they are missing. The list is then empty; with
// block set, it may be left for add to start on the next line.
func (s *source) makeList(block bool) string {
	allow := "allow: []"
	if block {
		allow = "allow:"
	}
	switch {
	case s.allow != nil && s.allow.Kind == yaml.ScalarNode && (s.allow.Value != "" || isFlow(s.egress)):
		return s.replaceNull(s.allow, "[]")
	case s.allow != nil:
		return s.text
	case s.egress == nil && isFlow(s.root):
		return s.addKey(s.root, `"egress": {"allow": []}`)
	case s.egress == nil:
		at, indent := len(s.text), ""
		if found := example.FindStringIndex(s.text); found != nil {
			at = found[1]
		}
		if s.root != nil {
			indent = s.indent(s.start(s.root.Content[0]))
		}
		return s.insertLine(at, indent+"egress:"+s.newline+indent+"  "+allow)
	case isFlow(s.egress):
		return s.addKey(s.egress, `"allow": []`)
	case s.egress.Value != "" || isFlow(s.root):
		return s.replaceNull(s.egress, `{"allow": []}`)
	}
	return s.belowKey(allow)
}

func (s *source) replaceNull(null *yaml.Node, value string) string {
	at := s.start(null)
	if strings.HasSuffix(s.text[:at], ":") {
		value = " " + value
	}
	return s.text[:at] + value + s.text[s.end(null):]
}

// addKey puts a key first in a flow mapping.
func (s *source) addKey(mapping *yaml.Node, pair string) string {
	if len(mapping.Content) == 0 {
		return s.insert(s.start(mapping)+1, pair)
	}
	at := s.start(mapping.Content[0])
	if s.startsLine(at) {
		return s.insert(at, pair+","+s.newline+s.indent(at))
	}
	return s.insert(at, pair+", ")
}

// add appends an item to the list.
func (s *source) add(item string) string {
	switch {
	case s.allow == nil:
		return s.text
	case s.allow.Kind != yaml.SequenceNode:
		return s.belowKey("- " + item)
	case len(s.allow.Content) == 0:
		return s.insert(s.start(s.allow)+1, item)
	}
	last := s.allow.Content[len(s.allow.Content)-1]
	start, end := s.start(last), s.end(last)
	rest := aloneOnLine.FindStringSubmatch(s.text[end:])
	switch {
	case !isFlow(s.allow):
		return s.insertLine(s.nextLine(start), s.indent(start)+"- "+item)
	case rest == nil || !s.startsLine(start):
		return s.insert(end, ", "+item)
	}
	s.text = s.insertLine(s.nextLine(start), s.indent(start)+item+rest[1])
	if rest[1] == "" {
		return s.insert(end, ",")
	}
	return s.text
}

// remove takes an item out of the list. A comment on its line stays.
func (s *source) remove(i int) string {
	if s.allow == nil || i >= len(s.allow.Content) {
		return s.text
	}
	start, end := s.start(s.allow.Content[i]), s.end(s.allow.Content[i])
	if !isFlow(s.allow) {
		start = s.lineStart(start) + len(s.indent(start))
	} else if comma := commaAfter.FindString(s.text[end:]); comma != "" {
		end += len(comma)
	} else if comma := commaBefore.FindString(s.text[:start]); comma != "" {
		start -= len(comma)
	} else if i > 0 {
		// JSON allows no comma after the last item.
		before := s.end(s.allow.Content[i-1])
		if strings.HasPrefix(s.text[before:], ",") {
			s.text, start, end = s.text[:before]+s.text[before+1:], start-1, end-1
		}
	}
	if s.startsLine(start) {
		end = len(s.text) - len(strings.TrimLeft(s.text[end:], " \t"))
		if strings.TrimSpace(s.text[end:s.nextLine(end)]) == "" {
			start, end = s.lineStart(start), s.nextLine(end)
		}
	}
	return s.text[:start] + s.text[end:]
}

func isFlow(node *yaml.Node) bool { return node != nil && node.Style&yaml.FlowStyle != 0 }
