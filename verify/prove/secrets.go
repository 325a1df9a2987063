package prove

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"

	"github.com/imgtool/imgtool/shim/policyfile"
	"github.com/imgtool/imgtool/shim/receipt"
)

// scratchAPI is the host's half of the secret proofs: a service and a forge's API that note which
// requests came with the credential.
type scratchAPI struct {
	password string
	// seen holds "authorized" or "reached" for each method and path.
	seen sync.Map
}

func (a *scratchAPI) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_, password, _ := r.BasicAuth()
	request := r.Method + " " + r.RequestURI
	if password == a.password || r.Header.Get("Authorization") == "Bearer "+a.password {
		a.seen.Store(request, "authorized")
	} else {
		a.seen.LoadOrStore(request, "reached")
	}
	fmt.Fprint(w, r.Header.Get("Authorization"))
}

// addTo gives the keeper the service and the forge at url.
func (a *scratchAPI) addTo(file *policyfile.File, url string, credential policyfile.Credential) {
	file.Services = []policyfile.Service{{URL: url + "/service/", Credential: policyfile.Credential{File: credential.File}}}
	file.Repositories = append(file.Repositories,
		policyfile.Repository{URL: url + "/proof/app.git", Credential: credential, Forge: "gitea", API: url + "/api/v1"})
}

func (a *scratchAPI) saw(request string) string {
	if how, seen := a.seen.LoadAndDelete(request); seen {
		return how.(string)
	}
	return "not reached"
}

// complete adds what the API saw to the container's proofs, and runs their controls.
func (a *scratchAPI) complete(ctx context.Context, proofs []receipt.Proof, required []receipt.Requirement, url string) {
	for _, q := range required {
		for i := range proofs {
			proof := &proofs[i]
			if q.Request == "" || proof.ID != q.ID || proof.Observed == nil {
				continue
			}
			proof.Observed["upstream"] = a.saw(q.Request)
			if q.Expected["control"] != "" {
				a.send(ctx, url, q.Request)
				proof.ControlCommand = q.Request + "  # on the host, with the credential"
				proof.Observed["control"] = a.saw(q.Request)
			}
		}
	}
}

// send makes a control's request. If it fails, the API has not seen it.
func (a *scratchAPI) send(ctx context.Context, url, line string) {
	method, path, _ := strings.Cut(line, " ")
	request, err := http.NewRequestWithContext(ctx, method, url+path, nil)
	if err != nil {
		return
	}
	request.SetBasicAuth(upstreamUser, a.password)
	if response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request); err == nil {
		_ = response.Body.Close()
	}
}
