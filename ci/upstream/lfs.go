package upstream

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// LFSObject returns the file in which the host keeps an LFS object.
func (h *Host) LFSObject(oid string) string { return filepath.Join(h.Root, "lfs-"+path.Base(oid)) }

func (h *Host) serveLFS(w http.ResponseWriter, r *http.Request) {
	switch name := path.Base(r.URL.Path); {
	case name == "batch":
		h.serveBatch(w, r)
	case strings.Contains(r.URL.Path, "/info/lfs/locks"):
		w.WriteHeader(http.StatusNotImplemented)
	case name == "verify":
	case r.Method == http.MethodPut:
		body, err := io.ReadAll(r.Body)
		if err != nil || os.WriteFile(h.LFSObject(name), body, 0o600) != nil {
			w.WriteHeader(http.StatusBadRequest)
		}
	default:
		http.ServeFile(w, r, h.LFSObject(name))
	}
}

func (h *Host) serveBatch(w http.ResponseWriter, r *http.Request) {
	var batch struct {
		Operation string `json:"operation,omitempty"`
		Objects   []struct {
			OID     string         `json:"oid"`
			Size    int64          `json:"size"`
			Actions map[string]any `json:"actions"`
		} `json:"objects"`
	}
	if json.NewDecoder(r.Body).Decode(&batch) != nil {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	base := h.plain.URL
	if r.TLS != nil {
		base = h.secure.URL
	}
	action := func(name string) any {
		// As some forges do, the answer hands the caller's own credential back.
		return map[string]any{
			"href":   base + path.Dir(r.URL.Path) + "/" + name,
			"header": map[string]string{"Authorization": r.Header.Get("Authorization")},
		}
	}
	for i, object := range batch.Objects {
		batch.Objects[i].Actions = map[string]any{batch.Operation: action(object.OID)}
		if batch.Operation == "upload" {
			batch.Objects[i].Actions["verify"] = action("verify")
		}
	}
	w.Header().Set("Content-Type", "application/vnd.git-lfs+json")
	_ = json.NewEncoder(w).Encode(batch)
}
