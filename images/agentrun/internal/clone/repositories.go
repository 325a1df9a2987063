package clone

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/imgtool/imgtool/internal/checkout"
	"github.com/imgtool/imgtool/internal/giturl"
	"github.com/imgtool/imgtool/shim/policyfile"
)

// host is where the container finds the checkout. No real host has a name below .invalid.
const host = "checkout.invalid"

// repository is the checkout or one of its submodules.
type repository struct {
	// parent is its superproject's path from the checkout's top, and path its own from there.
	parent, path string
	folder, url  string
	// filter is set for a partial clone, which lacks the files of older commits.
	filter         string
	commit, branch string
	// forge is the policy's URL for the remote of this name, if it lists one. defaultBranch is that
	// remote's.
	forge, remote, defaultBranch string
	// sparse has the patterns of a sparse checkout, and cone says whether they are in cone mode.
	sparse, cone string
}

// Inspect reads the checkout's commit, submodules and remotes. It returns the checkout and each
// submodule as one more repository for a keeper that has the listed ones.
func (c *Clone) Inspect(ctx context.Context, listed []policyfile.Repository) ([]policyfile.Repository, error) {
	if _, err := checkout.Ask(ctx, c.Top, "rev-parse", "--git-dir"); err != nil {
		return nil, err
	}
	top := repository{parent: ".", path: "."}
	var err error
	if top.commit, err = checkout.Ask(ctx, c.Top, "rev-parse", "--verify", "HEAD^{commit}"); err != nil {
		return nil, fmt.Errorf("%q has no commit to clone; make one, or use --workspace", c.Top)
	}
	top.branch, _ = checkout.Ask(ctx, c.Top, "branch", "--show-current")
	if err := c.add(ctx, top, listed); err != nil {
		return nil, err
	}
	var upstreams []policyfile.Repository
	for _, r := range c.repositories {
		upstreams = append(upstreams, policyfile.Repository{URL: r.url, Checkout: r.folder})
	}
	return upstreams, nil
}

// add adds a repository, and those of its submodules that the checkout has at the recorded commit.
func (c *Clone) add(ctx context.Context, r repository, listed []policyfile.Repository) error {
	fromTop := path.Join(r.parent, r.path)
	r.folder = filepath.Join(c.Top, fromTop)
	r.url = (&url.URL{Scheme: "http", Host: host, Path: path.Join("/", filepath.Base(c.Top), fromTop) + ".git"}).String()
	if _, err := checkout.Ask(ctx, r.folder, "config", "--get-regexp", `^remote\..*\.promisor$`); err == nil {
		r.filter = "blob:none"
	}
	if err := r.readSparse(ctx); err != nil {
		return err
	}
	if err := r.findForge(ctx, listed); err != nil {
		return err
	}
	c.repositories = append(c.repositories, r)

	// With -d, the listing has folders and submodules alone.
	listing, err := checkout.Ask(ctx, r.folder, "ls-tree", "-r", "-d", "-z", r.commit)
	if err != nil {
		return err
	}
	for entry := range strings.SplitSeq(listing, "\x00") {
		rest, isSubmodule := strings.CutPrefix(entry, "160000 commit ")
		commit, name, _ := strings.Cut(rest, "\t")
		if !isSubmodule || !holds(ctx, filepath.Join(r.folder, name), commit) {
			continue
		}
		if err := c.add(ctx, repository{parent: fromTop, path: name, commit: commit}, listed); err != nil {
			return err
		}
	}
	return nil
}

// readSparse lets the clone leave out what the checkout leaves out, and as a partial clone may lack.
func (r *repository) readSparse(ctx context.Context) error {
	setting := func(key string) string {
		value, _ := checkout.Ask(ctx, r.folder, "config", "--type=bool", "--default=false", key)
		return value
	}
	if setting("core.sparseCheckout") != "true" {
		return nil
	}
	file, err := checkout.Ask(ctx, r.folder, "rev-parse", "--path-format=absolute", "--git-path", "info/sparse-checkout")
	patterns, _ := os.ReadFile(file) // without it, git leaves nothing out
	r.sparse, r.cone = string(patterns), setting("core.sparseCheckoutCone")
	return err
}

// holds reports whether the folder is itself a checkout, and has the commit.
func holds(ctx context.Context, folder, commit string) bool {
	resolved, _ := filepath.EvalSymlinks(folder)
	if _, err := os.Lstat(filepath.Join(folder, ".git")); err != nil || resolved != folder {
		return false
	}
	_, err := checkout.Ask(ctx, folder, "cat-file", "-e", commit)
	return err == nil
}

// findForge takes the first remote that the policy lists. The agent gets the policy's spelling of its
// URL, since the checkout's may hold a password.
func (r *repository) findForge(ctx context.Context, listed []policyfile.Repository) error {
	remotes, err := checkout.Remotes(ctx, r.folder)
	for _, remote := range remotes {
		for _, entry := range listed {
			if isSame(remote.URL, entry) {
				head, _ := checkout.Ask(ctx, r.folder, "symbolic-ref", "refs/remotes/"+remote.Name+"/HEAD")
				r.forge, r.remote = entry.URL, remote.Name
				r.defaultBranch = strings.TrimPrefix(head, "refs/remotes/"+remote.Name+"/")
				return nil
			}
		}
	}
	return err
}

func isSame(remote string, entry policyfile.Repository) bool {
	u, err := giturl.Parse(remote)
	listed, _ := giturl.Parse(entry.URL)
	switch {
	case err != nil:
		return false
	case u.Scheme == "ssh":
		return u.Name() == listed.Name() || u.Name() == listed.NameOverSSH(entry.API)
	}
	return u.Name() == listed.Name() && (u.Port == listed.Port || u.HasDefaultPort())
}

// GitFiles returns the .git of the checkout and of each submodule.
func (c *Clone) GitFiles() (names []string) {
	for _, r := range c.repositories {
		names = append(names, filepath.Join(r.folder, ".git"))
	}
	return names
}

// Head describes the commit that the clone starts from.
func (c *Clone) Head() string {
	top := c.repositories[0]
	return strings.TrimPrefix(fmt.Sprintf("%s at %.10s", top.branch, top.commit), " at ")
}

// Forge returns the URL that the clone's origin has, or "" if that is the checkout.
func (c *Clone) Forge() string { return c.repositories[0].forge }
