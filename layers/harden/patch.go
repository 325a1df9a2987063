package harden

import (
	"archive/tar"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/imgtool/imgtool/layers"
	"github.com/imgtool/imgtool/layers/tree"
)

// patch is the layer that goes between an image's own layers and the gate. Its paths have no link
// in them, since runtimes disagree about an entry below one.
type patch struct {
	tree    *tree.Tree
	entries map[string]layers.Entry
}

func (p patch) folder(name string, mode int64, uid, gid uint32) {
	p.add(name, tar.Header{Typeflag: tar.TypeDir, Mode: mode, Uid: int(uid), Gid: int(gid)}, nil)
}

func (p patch) link(name, target string) {
	p.add(name, tar.Header{Typeflag: tar.TypeSymlink, Mode: 0o777, Linkname: target}, nil)
}

func (p patch) remove(name string) {
	p.add(path.Join(path.Dir(name), ".wh."+path.Base(name)), tar.Header{Typeflag: tar.TypeReg}, nil)
}

// appendLine writes text and one more line as a file that root owns.
func (p patch) appendLine(name, text, line string) {
	p.appendLineAs(tree.Access{Mode: 0o644}, name, text, line)
}

func (p patch) appendLineAs(access tree.Access, name, text, line string) {
	p.file(access, name, strings.TrimSuffix(text, "\n")+"\n"+line+"\n")
}

func (p patch) file(access tree.Access, name, text string) {
	p.fileAt(access, name, []byte(text), time.Time{})
}

func (p patch) fileAt(access tree.Access, name string, body []byte, modified time.Time) {
	p.add(name, tar.Header{Typeflag: tar.TypeReg, Mode: access.UnixMode(), Uid: int(access.UID), Gid: int(access.GID), ModTime: modified}, body)
}

// add puts an entry in the layer, and its parent folders with the owner and mode that they have.
// Docker resets a folder that has no entry in a layer that writes below it.
func (p patch) add(name string, header tar.Header, body []byte) {
	header.Name = name[1:]
	if header.Typeflag == tar.TypeDir {
		header.Name = path.Clean(header.Name) + "/"
	}
	p.entries[name] = layers.Entry{Header: header, Body: body}
	parent := path.Dir(name)
	if parent == "/" || p.entries[parent].Typeflag == tar.TypeDir {
		return
	}
	if f := p.tree.Resolve(parent).File; f != nil && f.Mode.IsDir() {
		p.folder(parent, f.UnixMode(), f.UID, f.GID)
	} else {
		p.folder(parent, 0o755, 0, 0)
	}
}

func (p patch) appendTo(image v1.Image) (v1.Image, error) {
	if len(p.entries) == 0 {
		return image, nil
	}
	var entries []layers.Entry
	for _, name := range slices.Sorted(maps.Keys(p.entries)) {
		entries = append(entries, p.entries[name])
	}
	layer, err := layers.FromEntries(entries)
	if err != nil {
		return nil, err
	}
	return layers.Append(image, layer, "imgtool: user and workspace")
}
