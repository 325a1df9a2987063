// Package yamlfile reads the YAML that users type, strictly. Every mistake gets its file, its line
// and, where there is one, a suggestion.
package yamlfile

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/imgtool/imgtool/shim/oneline"
)

const maxSize = 1 << 20

// Doc is a YAML document, or the part of one under a key.
type Doc struct {
	// Name is the file's name as errors give it.
	Name string
	// Digest is sha256: and the hash of the file's bytes.
	Digest string

	node *yaml.Node // nil in an empty document
	key  string
}

// Read parses the file.
func Read(path string) (*Doc, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxSize+1))
	if err != nil {
		return nil, err
	}
	return Parse(path, data)
}

// Parse parses one document of at most 1 MiB.
func Parse(name string, data []byte) (*Doc, error) {
	if len(data) > maxSize {
		return nil, fmt.Errorf("%s: larger than the limit of 1 MiB", name)
	}
	doc := &Doc{Name: name, Digest: fmt.Sprintf("sha256:%x", sha256.Sum256(data))}
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	for {
		var next yaml.Node
		switch err := decoder.Decode(&next); {
		case errors.Is(err, io.EOF):
			if tagged := findTag(doc.node, sourceLines(data)); tagged != nil {
				return nil, doc.errorAt(tagged, "", errors.New("YAML takes a leading ! as a tag and drops it; quote the value"))
			}
			return doc, nil
		case err != nil:
			return nil, blameNoBreakSpace(syntaxError(name, err), data)
		case isNull(next.Content[0]):
		case doc.node != nil:
			return nil, doc.errorAt(&next, "", errors.New("a second document starts here; remove the --- and keep one"))
		default:
			doc.node = next.Content[0]
		}
	}
}

// Decode fills the struct that out points to, leaving what the document doesn't mention as it is.
// A number or a date where text is meant arrives as it was typed.
func (d *Doc) Decode(out any) error {
	if d.node == nil {
		return nil
	}
	shapes := shapeChecker{doc: d, seen: map[shape]bool{}}
	if err := shapes.check(d.node, reflect.TypeOf(out), d.key); err != nil {
		return err
	}
	if err := d.node.Decode(out); err != nil {
		return syntaxError(d.Name, err)
	}
	return nil
}

// Sub returns the part under a key such as policy or run.2, and nil if there is none or it is
// empty.
func (d *Doc) Sub(key string) *Doc {
	node, found := d.find(key)
	if !found || isNull(node) {
		return nil
	}
	return &Doc{Name: d.Name, node: node, key: join(d.key, key)}
}

// Errorf returns an error at the line of a key such as git.lanes.2, or of the nearest key above it.
func (d *Doc) Errorf(key, format string, args ...any) error {
	node, _ := d.find(key)
	return d.errorAt(node, join(d.key, key), fmt.Errorf(format, args...))
}

func (d *Doc) errorAt(node *yaml.Node, key string, err error) error {
	place := d.Name
	if node != nil {
		place += ":" + strconv.Itoa(node.Line)
	}
	if key != "" {
		place += ": " + oneline.Text(key)
	}
	return fmt.Errorf("%s: %w", place, err)
}

func (d *Doc) find(key string) (*yaml.Node, bool) {
	node := d.node
	for node != nil && key != "" {
		child, rest := descend(node, key, map[*yaml.Node]bool{})
		if child == nil {
			return node, false
		}
		node, key = child, rest
	}
	return node, node != nil
}

// descend takes the first step of a key, through aliases and merge keys as decoding does. A map's
// own keys may hold dots, as labels do. seen ends a cycle of merges.
func descend(node *yaml.Node, key string, seen map[*yaml.Node]bool) (child *yaml.Node, rest string) {
	node = resolve(node)
	if seen[node] {
		return nil, ""
	}
	seen[node] = true
	var merged []*yaml.Node
	for i, item := range node.Content {
		step := strconv.Itoa(i)
		if node.Kind == yaml.MappingNode {
			if i%2 == 0 {
				continue
			}
			name := node.Content[i-1]
			if name.ShortTag() == "!!merge" {
				merged = mergeSources(item)
			}
			step = resolve(name).Value
		}
		if key == step {
			return item, ""
		}
		if after, ok := strings.CutPrefix(key, step+"."); ok {
			child, rest = item, after
		}
	}
	for i := 0; child == nil && i < len(merged); i++ {
		child, rest = descend(merged[i], key, seen)
	}
	return child, rest
}

// mergeSources returns the maps that a merge key names. An earlier one goes before a later one.
func mergeSources(value *yaml.Node) []*yaml.Node {
	if value.Kind == yaml.SequenceNode {
		return value.Content
	}
	return []*yaml.Node{value}
}

func join(parent, key string) string {
	if parent == "" || key == "" {
		return parent + key
	}
	return parent + "." + key
}

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }
