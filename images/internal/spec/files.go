package spec

import (
	"cmp"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/imgtool/imgtool/images/internal/ignore"
	"github.com/imgtool/imgtool/internal/paths"
	"github.com/imgtool/imgtool/shim/gate"
)

// ignoreFile, at the top of a folder, says what its copy leaves out.
const ignoreFile = ".imgtoolignore"

// fileEntry is an entry of files.
type fileEntry struct {
	From    string  `yaml:"from"`
	Content *string `yaml:"content"`
	To      string  `yaml:"to"`
	Mode    string  `yaml:"mode"`
	Owner   string  `yaml:"owner"`
	Ignore  string  `yaml:"ignore"`
}

func (src *source) file(entry fileEntry, key string) (File, error) {
	file := File{To: path.Clean(entry.To), Owner: entry.Owner}
	intoFolder := strings.HasSuffix(entry.To, "/")
	var err error
	switch {
	case entry.To == "":
		err = src.Errorf(key, "this entry doesn't say where the file goes; add to: followed by its path in the image")
	case (entry.From == "") == (entry.Content == nil):
		err = src.Errorf(key, "a file comes from one place; write from: PATH or content: TEXT")
	case entry.Content != nil && intoFolder:
		err = src.Errorf(key+".to", "%q is a folder; add the file's name", entry.To)
	case entry.Content != nil:
		file.Content = []byte(*entry.Content)
	case src.builtIn != nil:
		file.Content, err = fs.ReadFile(src.builtIn, entry.From)
	default:
		err = src.locate(&file, entry.From, key+".from")
	}
	if err != nil {
		return file, err
	}
	if intoFolder && !file.Folder {
		file.To = path.Join(file.To, filepath.Base(entry.From))
	}
	for _, owned := range []string{gate.Dir, path.Dir(gate.PolicyFile), gate.Profile} {
		if paths.Within(file.To, owned) {
			return file, src.Errorf(key+".to", "%s is the gate's; choose another path, and write a policy under the key policy", owned)
		}
	}
	err = cmp.Or(src.setMode(&file, entry.Mode, key+".mode"), src.setIgnore(&file, entry.Ignore, key+".ignore"))
	return file, cmp.Or(src.checkPath(key+".to", entry.To), src.checkUser(key+".owner", entry.Owner), err)
}

func (src *source) locate(file *File, from, key string) error {
	found, err := filepath.EvalSymlinks(src.local(from))
	if err != nil {
		return src.Errorf(key, "%w; from is one file or folder, relative to the spec's folder", err)
	}
	if file.From, err = filepath.Abs(found); err != nil {
		return err
	}
	info, err := os.Stat(file.From)
	if err != nil {
		return err
	}
	file.Folder = info.IsDir()
	if !file.Folder && !info.Mode().IsRegular() {
		return src.Errorf(key, "%s is neither a file nor a folder; name one of those", from)
	}
	return nil
}

// setIgnore doesn't read a .dockerignore unasked: that would take files out of the images of specs
// which were written when folders were copied whole.
func (src *source) setIgnore(file *File, typed, key string) (err error) {
	switch {
	case file.Folder && typed == "":
		file.Ignore, err = ignore.First(filepath.Join(file.From, ignoreFile))
	case file.Folder:
		file.Ignore, err = ignore.Read(src.local(typed))
	case typed != "":
		return src.Errorf(key, "only a folder has files to leave out; remove this key")
	}
	if err != nil {
		return src.Errorf(key, "%w", err)
	}
	return nil
}

func (src *source) setMode(file *File, typed, key string) error {
	if typed == "" {
		return nil
	}
	mode, err := strconv.ParseUint(strings.TrimPrefix(typed, "0o"), 8, 12)
	switch {
	case err != nil:
		return src.Errorf(key, "%q is not a mode; write it in octal, such as 0755", typed)
	case mode > 0o777:
		return src.Errorf(key, "no file in an image is setuid, setgid or sticky; write %04o", mode&0o777)
	case file.Folder:
		return src.Errorf(key, "a folder's files keep their own modes; remove this key, or add a run step with chmod")
	}
	file.Mode = new(fs.FileMode(mode))
	return nil
}
