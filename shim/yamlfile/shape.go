package yamlfile

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/agext/levenshtein"
	"go.yaml.in/yaml/v3"
)

// shapeChecker compares a document with the Go type that will receive it, to report unknown keys
// and wrong kinds in the user's terms.
type shapeChecker struct {
	doc *Doc
	// seen keeps aliases from multiplying the work.
	seen map[shape]bool
}

type shape struct {
	node *yaml.Node
	want reflect.Type
}

func (c shapeChecker) check(node *yaml.Node, want reflect.Type, key string) error {
	for want.Kind() == reflect.Pointer {
		want = want.Elem()
	}
	node = resolve(node)
	if c.seen[shape{node, want}] || isNull(node) || readsItself(node, want) {
		return nil
	}
	c.seen[shape{node, want}] = true
	switch want.Kind() {
	case reflect.Struct, reflect.Map:
		return c.checkMap(node, want, key)
	case reflect.Slice:
		return c.checkList(node, want, key)
	default:
		return c.checkScalar(node, want, key)
	}
}

// readsItself reports whether a type takes any shape. A struct with a short form still has the keys
// of its long form checked.
func readsItself(node *yaml.Node, want reflect.Type) bool {
	if want == reflect.TypeFor[yaml.Node]() || want.Kind() == reflect.Interface {
		return true
	}
	longForm := want.Kind() == reflect.Struct && node.Kind == yaml.MappingNode
	return !longForm && reflect.PointerTo(want).Implements(reflect.TypeFor[yaml.Unmarshaler]())
}

func (c shapeChecker) checkMap(node *yaml.Node, want reflect.Type, key string) error {
	if node.Kind != yaml.MappingNode {
		remedy := "write lines of the form KEY: VALUE"
		if want.Kind() == reflect.Struct {
			remedy += ", with keys from " + strings.Join(slices.Sorted(maps.Keys(fields(want))), ", ")
		}
		return c.doc.errorAt(node, key, fmt.Errorf("found %s where a map belongs; %s", describe(node), remedy))
	}
	for pair := range slices.Chunk(node.Content, 2) {
		name, value := resolve(pair[0]), pair[1]
		var err error
		switch {
		case name.ShortTag() == "!!merge" && value.Kind == yaml.SequenceNode:
			err = c.check(value, reflect.SliceOf(want), key)
		case name.ShortTag() == "!!merge":
			err = c.check(value, want, key)
		case want.Kind() == reflect.Map:
			err = c.check(value, want.Elem(), join(key, name.Value))
		default:
			known := fields(want)
			if known[name.Value] == nil {
				return c.doc.errorAt(name, key, fmt.Errorf("unknown key %q; %s", name.Value, suggest(name.Value, known)))
			}
			err = c.check(value, known[name.Value], join(key, name.Value))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c shapeChecker) checkList(node *yaml.Node, want reflect.Type, key string) error {
	if node.Kind != yaml.SequenceNode {
		return c.doc.errorAt(node, key, fmt.Errorf("found %s where a list belongs; write [A, B], or start each entry's line with \"- \"", describe(node)))
	}
	for i, item := range node.Content {
		itemKey := join(key, strconv.Itoa(i))
		if isNull(item) {
			return c.doc.errorAt(item, itemKey, errors.New("this entry is empty; remove it, or quote its value"))
		}
		if err := c.check(item, want.Elem(), itemKey); err != nil {
			return err
		}
	}
	return nil
}

func (c shapeChecker) checkScalar(node *yaml.Node, want reflect.Type, key string) error {
	if node.Kind != yaml.ScalarNode {
		return c.doc.errorAt(node, key, fmt.Errorf("found %s where one value belongs; quote a value that holds brackets, or a colon and a space", describe(node)))
	}
	if want.Kind() == reflect.Int {
		// The library would refuse "1" and cut 1.5 down to 1.
		number, err := strconv.Atoi(strings.TrimSuffix(node.Value, ".0"))
		if err != nil {
			return c.doc.errorAt(node, key, fmt.Errorf("found %.60q; write a whole number", node.Value))
		}
		node.Tag, node.Style, node.Value = "!!int", 0, strconv.Itoa(number)
	}
	if want.Kind() == reflect.Bool && node.Decode(new(bool)) != nil {
		return c.doc.errorAt(node, key, fmt.Errorf("found %.60q; write true or false, without quotes", node.Value))
	}
	return nil
}

func describe(node *yaml.Node) string {
	switch node.Kind {
	case yaml.MappingNode:
		return "a map"
	case yaml.SequenceNode:
		return "a list"
	default:
		return "one value" // which may be a secret in the wrong place
	}
}

func fields(structType reflect.Type) map[string]reflect.Type {
	known := map[string]reflect.Type{}
	for field := range structType.Fields() {
		name, options, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		switch {
		case options == "inline":
			maps.Copy(known, fields(field.Type))
		case field.IsExported() && name != "-":
			known[cmp.Or(name, strings.ToLower(field.Name))] = field.Type
		}
	}
	return known
}

func suggest(typed string, known map[string]reflect.Type) string {
	names := slices.Sorted(maps.Keys(known))
	distance := func(name string) int { return levenshtein.Distance(strings.ToLower(typed), name, nil) }
	if len(typed) < 100 && len(names) > 0 {
		if nearest := slices.MinFunc(names, func(a, b string) int { return distance(a) - distance(b) }); distance(nearest) <= max(2, len(nearest)/3) {
			return fmt.Sprintf("did you mean %q?", nearest)
		}
	}
	for _, name := range names {
		if known[name].Kind() == reflect.Struct && known[name] != reflect.TypeFor[yaml.Node]() && fields(known[name])[typed] != nil {
			return fmt.Sprintf("indent it under %q", name)
		}
	}
	return "the keys here are " + strings.Join(names, ", ")
}
