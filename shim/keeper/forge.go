package keeper

import (
	"net/http"
	"strings"

	"github.com/imgtool/imgtool/shim/internal/giturl"
	"github.com/imgtool/imgtool/shim/keeper/internal/forge"
	"github.com/imgtool/imgtool/shim/keeper/internal/forge/message"
)

// serveForge answers a request to the relay if it is deny-gate pr's or deny-gate issue's, and
// reports whether it was.
func (k *Keeper) serveForge(w http.ResponseWriter, r *http.Request) bool {
	if !strings.HasPrefix(r.URL.Path, message.Path) {
		return false
	}
	server := forge.Server{Journal: k.journal, Find: func(url string) *forge.Repository {
		if repo := k.routes.bySpelling[giturl.Stem(url)]; repo != nil {
			return repo.forge
		}
		return nil
	}}
	server.ServeHTTP(w, r)
	return true
}
