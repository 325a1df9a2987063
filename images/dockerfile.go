package images

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/distribution/reference"
	"github.com/tonistiigi/fsutil"

	"github.com/imgtool/imgtool/images/internal/base"
	"github.com/imgtool/imgtool/images/internal/buildkit"
	"github.com/imgtool/imgtool/images/internal/dockerfile"
	"github.com/imgtool/imgtool/images/internal/graph"
	"github.com/imgtool/imgtool/images/internal/ignore"
	"github.com/imgtool/imgtool/shim/policyfile"
)

// Dockerfile holds the options of docker build, each spelled as its flag's value, and those of
// imgtool harden.
type Dockerfile struct {
	// File is a Dockerfile of any name. The plan's one argument, if it has any, is then the context.
	File, Target                         string
	Args, Contexts, Secrets, SSH, Labels []string
	// Policy is a policy file's path, and User a USER[:GROUP].
	Policy, User string
	// Chown lists folders to give to that user.
	Chown []string
}

// readDockerfileOptions applies the options to every Dockerfile, and refuses one that would have no
// effect.
func (p *Plan) readDockerfileOptions() (err error) {
	o := p.options.Dockerfile
	hasSpec := slices.ContainsFunc(p.sources, func(s *source) bool { return s.spec != nil })
	hasDockerfile := slices.ContainsFunc(p.sources, func(s *source) bool { return s.dockerfile != nil })
	switch {
	case !hasDockerfile && (o.Target != "" || len(slices.Concat(o.Args, o.Contexts, o.Secrets, o.SSH, o.Labels)) > 0):
		return errors.New("--target, --build-arg, --build-context, --secret, --ssh and --label are for a Dockerfile; name one, or use the spec's own keys")
	case hasSpec && (o.Policy+o.User != "" || len(o.Chown) > 0):
		return errors.New("--policy, --user and --chown are for a Dockerfile or a dev container; in a spec, write the keys policy and user, or a run step")
	case p.options.Base != "" && slices.ContainsFunc(p.sources, func(s *source) bool { return s.spec == nil }):
		return errors.New("--base is for a spec; replace what a Dockerfile starts from with --build-context NAME=SOURCE")
	}
	for _, s := range p.sources {
		if s.dockerfile != nil {
			s.dockerfile.Target = cmp.Or(o.Target, s.dockerfile.Target)
			if err := s.dockerfile.SetArgs(o.Args); err != nil {
				return err
			}
			for name, value := range proxyArgs(s.dockerfile) {
				if strings.Contains(value, "@") && s.dockerfile.Declares(name) {
					return fmt.Errorf("%s: ARG %s would put your proxy's login into the image's history; remove it, since the steps get that variable anyway", s.dockerfile.Path, name)
				}
			}
		}
	}
	if o.Policy != "" {
		if p.policy, err = policyfile.Load(o.Policy); err != nil {
			return err
		}
	}
	var files []string
	if p.secrets, files, err = dockerfile.Secrets(o.Secrets); err != nil {
		return err
	}
	p.Exclude(files...)
	p.ssh, err = dockerfile.SSH(o.SSH)
	return err
}

// prepareDockerfile makes the job that builds a target's Dockerfile.
func (b *builder) prepareDockerfile(ctx context.Context, t *target) (err error) {
	d, options := t.dockerfile, b.frontendOptions(t)
	exclude := d.Ignore.With(d.Context, b.excluded)
	request := buildkit.Dockerfile{Options: options, Exclude: exclude}
	options["dockerfilekey"] = localName(d.Context, d.Path)
	// The front end prefers the ignore file beside a Dockerfile to the context's.
	locals := map[string]fsutil.FS{options["dockerfilekey"]: buildkit.Texts(map[string]string{
		options["filename"]: d.Text, options["filename"] + ".dockerignore": exclude.Text(),
	})}
	if d.Context != "" {
		request.Context = localName(d.Context)
		if locals[request.Context], err = buildkit.Local(d.Context, true, nil); err != nil {
			return err
		}
	}
	t.dockerfileJob = buildkit.Job{
		Dockerfiles: []buildkit.Dockerfile{request}, Epoch: b.epoch, Fresh: b.refresh, CacheFrom: b.cacheFrom,
		Secrets: b.secrets, SSH: b.ssh, Locals: locals, Stores: map[string]content.Store{graph.StoreID: b.cache.Store()},
	}
	for _, value := range b.options.Dockerfile.Contexts {
		name, from, _ := strings.Cut(value, "=")
		named, err := reference.ParseNormalizedNamed(name)
		if err != nil || from == "" {
			return fmt.Errorf("--build-context %q is not NAME=SOURCE; write the name as FROM or --from has it", value)
		}
		key := "context:" + strings.TrimSuffix(reference.FamiliarString(named), ":latest")
		if options[key], err = b.namedContext(ctx, t, from); err != nil {
			return fmt.Errorf("--build-context %s: %w", name, err)
		}
	}
	return nil
}

// proxyArgs returns this machine's proxy variables, but for those that a build argument sets. Unless
// an ARG declares them, they reach neither the cache keys nor the history.
func proxyArgs(d *dockerfile.Build) map[string]string {
	p := proxy()
	args := map[string]string{"http_proxy": p.HTTPProxy, "https_proxy": p.HTTPSProxy, "no_proxy": p.NoProxy, "all_proxy": p.AllProxy}
	maps.DeleteFunc(args, func(name, value string) bool {
		_, lower := d.Args[name]
		_, upper := d.Args[strings.ToUpper(name)]
		return value == "" || lower || upper
	})
	return args
}

func (b *builder) frontendOptions(t *target) map[string]string {
	options := map[string]string{"platform": t.platform.String()}
	for name, value := range proxyArgs(t.dockerfile) {
		options["build-arg:"+name] = value
	}
	if os.Getenv("SOURCE_DATE_EPOCH") != "" {
		options["build-arg:SOURCE_DATE_EPOCH"] = strconv.FormatInt(b.epoch.Unix(), 10)
	}
	for _, label := range b.options.Dockerfile.Labels {
		name, value, _ := strings.Cut(label, "=")
		options["label:"+name] = value
	}
	maps.Copy(options, t.dockerfile.Options())
	return options
}

// namedContext returns a source of --build-context as the front end takes it.
func (b *builder) namedContext(ctx context.Context, t *target, from string) (string, error) {
	if layout, ok := strings.CutPrefix(from, "oci-layout://"); ok {
		img, err := b.fetch(ctx, base.Request{Image: "oci:" + layout, Platform: t.platform})
		if err != nil {
			return "", err
		}
		digest, err := img.Digest()
		return "oci-layout:" + graph.StoreID + "@" + digest.String(), err
	}
	if strings.Contains(from, "://") || strings.HasPrefix(from, "git@") {
		return from, nil
	}
	folder, err := filepath.Abs(from)
	if err != nil {
		return "", err
	}
	name := localName(folder)
	t.dockerfileJob.Locals[name], err = buildkit.Local(folder, true, ignore.Patterns{}.With(folder, b.excluded))
	return "local:" + name, err
}

// localName names a folder for BuildKit, which keeps the last copy under each name and then asks
// only for the files whose size or time differs.
func localName(paths ...string) string {
	host, _ := os.Hostname() // it only keeps apart the machines that share a BuildKit
	return fmt.Sprintf("local-%.8x", sha256.Sum256(fmt.Append(nil, host, paths)))
}

// solveDockerfile builds a target's Dockerfile. Its image is the body, or the base of a spec.
func (b *builder) solveDockerfile(ctx context.Context, t *target) error {
	job, exports := t.dockerfileJob, b.cache.ImageStore()
	job.Export = exports
	result, err := b.client.Solve(ctx, job, b.display)
	if failure, ok := errors.AsType[*buildkit.Failure](err); ok {
		failure.Dockerfile = t.dockerfile.Path
	}
	if err != nil {
		return err
	}
	t.pulled = result.Images
	if t.base, err = exports.Image(result.Manifest); err != nil || t.spec != nil {
		return err
	}
	return t.finish(ctx, t.base)
}

// explainDockerfile names the line at which a Dockerfile failed.
func explainDockerfile(failure *buildkit.Failure, log string) error {
	place := failure.Dockerfile
	if failure.Line > 0 {
		place += ":" + strconv.Itoa(failure.Line)
	}
	if strings.Contains(failure.Message, "did not complete successfully: ") {
		return fmt.Errorf("%s: this step failed: %s; its output is above", place, graph.LastLine(log))
	}
	if strings.Contains(failure.Message, "failed to load LLB: ") && strings.HasSuffix(failure.Message, " is not allowed") {
		return fmt.Errorf("%s: imgtool grants a step no extra privilege; remove --network=host, --security=insecure or --device from RUN", place)
	}
	return fmt.Errorf("%s: %s", place, strings.TrimPrefix(failure.Message, "failed to solve: "))
}
