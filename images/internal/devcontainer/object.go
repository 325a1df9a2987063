package devcontainer

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tailscale/hujson"

	"github.com/imgtool/imgtool/images/internal/textfile"
)

// document is JSON with comments that is being read. It keeps the first mistake, and the notes.
type document struct {
	textfile.File
	err   error
	notes []string
}

// member is a key and its value. The zero value is a key that is absent.
type member struct {
	doc *document
	// key is the whole path, such as build.args.VERSION, and name its last part.
	key, name string
	offset    int
	value     hujson.ValueTrimmed
}

// object is the members of an object that have not been taken yet, so that none goes unnoticed.
type object []member

func (d *document) parse() (member, error) {
	// The parser wants a comment's line to end.
	root, err := hujson.Parse([]byte(d.Text + "\n"))
	if err != nil {
		return member{}, fmt.Errorf("%s: %s; write JSON, which may have comments and last commas", d.Path, strings.TrimPrefix(err.Error(), "hujson: "))
	}
	return member{doc: d, offset: root.StartOffset, value: root.Value}, nil
}

func (m member) sentence(format string, args ...any) string {
	place := fmt.Sprintf("%s:%d: ", m.doc.Path, 1+strings.Count(m.doc.Text[:m.offset], "\n"))
	if m.key != "" {
		place += m.key + ": "
	}
	return place + fmt.Sprintf(format, args...)
}

func (m member) fail(format string, args ...any) {
	if m.doc.err == nil {
		m.doc.err = fmt.Errorf("%s", m.sentence(format, args...))
	}
}

func (m member) note(format string, args ...any) {
	m.doc.notes = append(m.doc.notes, m.sentence(format, args...))
}

// isSet is false for a key that is absent or null.
func (m member) isSet() bool { return m.value != nil && m.value.Kind() != 'n' }

// text returns a string, or a number or boolean as it was typed.
func (m member) text() string {
	literal, ok := m.value.(hujson.Literal)
	if !ok && m.isSet() {
		m.fail("write text in double quotes here")
	}
	if !ok || !m.isSet() {
		return ""
	}
	if strings.ContainsRune(literal.String(), 0) {
		m.fail("this can't hold a NUL character; remove it")
	}
	return literal.String()
}

func (m member) object() object {
	parsed, ok := m.value.(*hujson.Object)
	if !ok {
		if m.isSet() {
			m.fail(`write an object here, such as {"name": "value"}`)
		}
		return nil
	}
	var members object
	index := map[string]int{}
	for _, entry := range parsed.Members {
		name := entry.Name.Value.(hujson.Literal).String()
		next := member{m.doc, strings.TrimPrefix(m.key+"."+name, "."), name, entry.Name.StartOffset, entry.Value.Value}
		if i, repeated := index[name]; repeated {
			members[i].note("not honoured, since the key comes again")
			members[i] = next
			continue
		}
		index[name], members = len(members), append(members, next)
	}
	return members
}

// take removes a member and returns it.
func (o *object) take(name string) member {
	i := slices.IndexFunc(*o, func(m member) bool { return m.name == name })
	if i < 0 {
		return member{}
	}
	taken := (*o)[i]
	*o = slices.Delete(*o, i, i+1)
	return taken
}

// takeAny takes the first of several keys for one setting that is set.
func (o *object) takeAny(names ...string) member {
	for _, name := range names {
		if m := o.take(name); m.isSet() {
			return m
		}
	}
	return member{}
}
