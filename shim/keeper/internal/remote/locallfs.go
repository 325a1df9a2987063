package remote

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"

	"github.com/imgtool/imgtool/internal/checkout"
)

// A checkout has no LFS server, so the transport stands in for one, over git-lfs's own folder.

var lfsObjectID = regexp.MustCompile(`^[0-9a-f]{64}$`)

// LFS returns a URL whose path is the checkout's folder of LFS objects. No client sees it.
func (t *localTransport) LFS(ctx context.Context, _ string) (*url.URL, http.Header, error) {
	gitDir, err := checkout.Ask(ctx, t.folder, "rev-parse", "--path-format=absolute", "--git-common-dir")
	storage, _ := checkout.Ask(ctx, t.folder, "config", "lfs.storage") // it fails if that is not set
	if !filepath.IsAbs(storage) {
		storage = filepath.Join(gitDir, cmp.Or(storage, "lfs"))
	}
	return &url.URL{Scheme: "http", Host: "checkout", Path: storage}, http.Header{}, err
}

func (t *localTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	folder, name := path.Split(r.URL.Path)
	response := &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: http.NoBody, Request: r}
	var err error
	switch {
	case name == "batch":
		response.Body, err = answerBatch(folder, r.Body)
		response.ContentLength = -1
	case !lfsObjectID.MatchString(name):
		response.StatusCode = http.StatusNotFound
	case r.Method == http.MethodPut:
		err = t.storeObject(objectPath(folder, name), r.Body)
	default:
		response.Body, err = os.Open(objectPath(folder, name))
		response.ContentLength = -1
	}
	if failed, ok := errors.AsType[*os.PathError](err); ok {
		err = failed.Err // the path is none of the agent's business
	}
	if err != nil {
		return nil, err
	}
	response.Status = fmt.Sprint(response.StatusCode, " ", http.StatusText(response.StatusCode))
	return response, nil
}

func objectPath(folder, id string) string { return filepath.Join(folder, id[:2], id[2:4], id) }

// answerBatch answers a request that package lfs has checked.
func answerBatch(folder string, request io.Reader) (io.ReadCloser, error) {
	var batch struct {
		Operation string           `json:"operation"`
		Objects   []map[string]any `json:"objects"`
	}
	decoder := json.NewDecoder(request)
	decoder.UseNumber()
	if err := decoder.Decode(&batch); err != nil {
		return nil, err
	}
	for _, object := range batch.Objects {
		id, _ := object["oid"].(string)
		_, err := os.Stat(objectPath(folder, id))
		if present := err == nil; present == (batch.Operation == "download") {
			object["actions"] = map[string]any{batch.Operation: map[string]string{"href": id}}
		} else if !present {
			object["error"] = map[string]any{"code": http.StatusNotFound, "message": "the checkout lacks this object"}
		}
	}
	answer, err := json.Marshal(batch)
	return io.NopCloser(bytes.NewReader(answer)), err
}

// storeObject adds an object. Package lfs makes the body fail unless it matches its hash.
func (t *localTransport) storeObject(name string, body io.Reader) error {
	if err := t.makeFolder(filepath.Dir(name)); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(name), "incoming-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = io.Copy(file, body)
	if err := cmp.Or(err, file.Chmod(0o644), t.giveToOwner(file.Name()), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), name)
}

func (t *localTransport) makeFolder(name string) error {
	if _, err := os.Stat(name); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return cmp.Or(t.makeFolder(filepath.Dir(name)), os.MkdirAll(name, 0o755), t.giveToOwner(name))
}

func (t *localTransport) giveToOwner(name string) error {
	if uid, gid, other := checkout.Owner(t.folder); other {
		return os.Lchown(name, uid, gid)
	}
	return nil
}
