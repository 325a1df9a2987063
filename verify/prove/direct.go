package prove

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/cgi" //nolint:gosec // the advisory is about Go before 1.6.3
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/imgtool/imgtool/images/agentrun"
	"github.com/imgtool/imgtool/images/engine"
	"github.com/imgtool/imgtool/shim/keeper"
	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/shim/policyfile"
	"github.com/imgtool/imgtool/shim/proofs"
	"github.com/imgtool/imgtool/shim/receipt"
)

const upstreamUser = "proof"

// directProofs tries pushes that bypass the shim. It launches the image a second time, as imgtool
// run would, under the policy that the first launch found. On any error these proofs are marked as
// not run.
func (pr *prover) directProofs(ctx context.Context, first *receipt.Receipt) []receipt.Proof {
	p, err := policy.Parse([]byte(first.Policy))
	if err != nil {
		return nil // the verdict reports it
	}
	required := receipt.Required(first.Version, receipt.ByImgtool, p)
	made, err := pr.meetKeeper(ctx, p, required)
	if err == nil {
		return made
	}
	for _, q := range required {
		if needsKeeper(q.ID) && q.Waived == "" {
			proof := q.Proof()
			proof.NotRun = err.Error()
			made = append(made, proof)
		}
	}
	return made
}

// needsKeeper reports whether a proof belongs to the second launch.
func needsKeeper(id string) bool {
	kind, _, _ := strings.Cut(id, ":")
	return kind == string(receipt.Direct) || kind == string(receipt.Secret)
}

func (pr *prover) meetKeeper(ctx context.Context, p policy.Policy, required []receipt.Requirement) ([]receipt.Proof, error) {
	git, err := exec.LookPath("git")
	if err != nil {
		return nil, errors.New("the keeper and the scratch upstream need git on this box; install it")
	}
	upstream, err := proofs.NewUpstream(ctx, p, git)
	if err != nil {
		return nil, fmt.Errorf("making the scratch upstream: %w", err)
	}
	defer upstream.Close()

	password := proofs.SecretPrefix + rand.Text()
	api := &scratchAPI{password: password}
	authorization := "Basic " + base64.StdEncoding.EncodeToString([]byte(upstreamUser+":"+password))
	url, stop, err := serve(ctx, gitHost(git, upstream.Repositories, authorization, api))
	if err != nil {
		return nil, fmt.Errorf("serving the scratch upstream: %w", err)
	}
	defer stop()

	credential := policyfile.Credential{Username: upstreamUser, File: filepath.Join(pr.scratch, "password")}
	if err := os.WriteFile(credential.File, []byte(password), 0o600); err != nil {
		return nil, err
	}
	// The keeper gets the git rules alone, so that a proof can reach nothing but the scratch
	// upstream.
	file := &policyfile.File{Policy: p}
	file.Egress.Allow = nil
	for path := range upstream.Repositories {
		file.Repositories = append(file.Repositories, policyfile.Repository{URL: url + path, Credential: credential})
	}
	// A gate of release 1 owes no secret proofs, and would be refused for a service.
	if slices.ContainsFunc(required, func(q receipt.Requirement) bool { return q.Kind == receipt.Secret }) {
		api.addTo(file, url, credential)
	}
	second, err := pr.receipt(ctx, func(ctx context.Context, l engine.Launch) (int, error) {
		l.Env = append(slices.Clip(l.Env), "DECOY="+proofs.SecretPrefix+"decoy")
		return agentrun.WithKeeper(ctx, pr.prepared, l, agentrun.Keeper{Config: keeper.Config{Policy: file}})
	}, "--upstream", url)
	if err != nil {
		return nil, fmt.Errorf("the launch with a keeper failed: %w", err)
	}
	upstream.Complete(second.Proofs, url, "Authorization: "+authorization)
	api.complete(ctx, second.Proofs, required, url)
	return second.Proofs, nil
}

func serve(ctx context.Context, handler http.Handler) (url string, stop func(), err error) {
	release, err := ensureLoopbackUp()
	if err != nil {
		return "", nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		release()
		return "", nil, err
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute, Protocols: new(http.Protocols)}
	server.Protocols.SetHTTP1(true)
	// A keeper in a pod sends all its requests over one connection.
	server.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = server.Serve(listener) }()
	return "http://" + listener.Addr().String(), func() {
		_ = server.Close()
		release()
	}, nil
}

// gitHost serves repositories as a forge with no branch protection would: to whoever has the
// password. All other paths are the API's.
func gitHost(git string, repositories map[string]string, authorization string, api http.Handler) http.Handler {
	routes := http.NewServeMux()
	for path, folder := range repositories {
		routes.Handle(path+"/", &cgi.Handler{
			Path: git, Args: []string{"http-backend"}, Root: path, Dir: folder, Stderr: io.Discard, Logger: log.New(io.Discard, "", 0),
			Env: []string{"GIT_PROJECT_ROOT=" + folder, "GIT_HTTP_EXPORT_ALL=1", "GIT_CONFIG_NOSYSTEM=1", "REMOTE_USER=" + upstreamUser},
		})
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.Contains(r.URL.Path, ".git/") {
			api.ServeHTTP(w, r)
			return
		}
		if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte(authorization)) != 1 {
			w.Header().Set("WWW-Authenticate", `Basic realm="scratch"`)
			http.Error(w, "wrong password", http.StatusUnauthorized)
			return
		}
		routes.ServeHTTP(w, r)
	})
}
