package kube

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sync/errgroup"

	"github.com/imgtool/imgtool/images/engine"
	"github.com/imgtool/imgtool/internal/named"
	"github.com/imgtool/imgtool/internal/stream"
	"github.com/imgtool/imgtool/run/internal/terminal"
	"github.com/imgtool/imgtool/shim/keeper"
	"github.com/imgtool/imgtool/shim/keeper/link"
	"github.com/imgtool/imgtool/shim/policyfile"
)

// EngineName is what --engine calls this engine.
const EngineName = "kubernetes"

// Engine launches one image on a cluster. It is an engine.Engine.
type Engine struct {
	Cluster
	// Image and KeeperImage are pinned by digest.
	Image, KeeperImage, Architecture string
	RuntimeClass                     string
	NodeSelector                     map[string]string
	// Timeout bounds the agent's pod, and PendingTimeout the wait for a node.
	Timeout, PendingTimeout time.Duration

	// Run, unless empty, is the name of a run that lasts until it is removed. Console then says how to
	// attach; its streams are the launch's.
	Run     string
	Console terminal.Session
	// Detached is called when the console has left such a run.
	Detached func()
	// TTY and Interactive are those of imgtool run.
	TTY, Interactive bool
	// DryRun, unless nil, gets the manifests, and nothing is launched.
	DryRun io.Writer
	// Node, unless nil, is being proved. The keeper's repositories are then on this machine's loopback.
	Node *Node
}

// Name implements engine.Engine.
func (e *Engine) Name() string { return EngineName }

// RunName tells agentrun the name that the user has given.
func (e *Engine) RunName() string { return e.Run }

// Version is the node's.
func (e *Engine) Version(context.Context) (string, error) {
	info := e.Node.Status.NodeInfo
	parts := []string{info.KubeletVersion, info.ContainerRuntimeVersion, e.RuntimeClass}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ", "), nil
}

// Prepare does nothing, since each node pulls the image.
func (e *Engine) Prepare(context.Context, v1.Image) (engine.Prepared, error) { return prepared{e}, nil }

type prepared struct{ engine *Engine }

func (p prepared) Close() error { return nil }

// Run gives the launch a keeper that allows nothing, since only a keeper's canary shows egress closed.
func (p prepared) Run(ctx context.Context, launch engine.Launch) (int, error) {
	nothing, _ := policyfile.FromDoc(nil)
	return p.RunWithKeeper(ctx, launch, keeper.Config{Policy: nothing}, keeper.Launch{})
}

// RunWithKeeper is agentrun.WithKeeper for a keeper that has a pod.
func (p prepared) RunWithKeeper(ctx context.Context, launch engine.Launch, config keeper.Config, record keeper.Launch) (int, error) {
	e := p.engine
	if e.TTY && !launch.TTY {
		launch.TTY, launch.Env = true, append(stream.TerminalEnv(), launch.Env...)
	}
	launch.Stdout, launch.Stderr = cmp.Or(launch.Stdout, io.Discard), cmp.Or(launch.Stderr, io.Discard)
	config.Run, config.Token = cmp.Or(config.Run, strings.ToLower(rand.Text()[:8])), rand.Text()
	m := &manifests{Engine: e, name: config.Run, launch: launch}
	policy, secrets, err := forKeeper(*config.Policy)
	if err != nil {
		return 0, err
	}
	if m.files, err = readFiles(launch.Mounts); err != nil {
		return 0, err
	}
	m.files.texts[policyKey] = policy
	if e.DryRun != nil {
		return 0, m.print(e.DryRun, secrets)
	}
	if e.Node != nil {
		if err := e.Node.obstacle(e.Architecture); err != nil {
			return 0, err
		}
	}

	r := &run{Cluster: e.Cluster, name: config.Run, pendingTimeout: e.PendingTimeout}
	if r.log, err = openLog(r.name, config.Audit, e.Run != "", config.Notices); err != nil {
		return 0, err
	}
	// This keeper serves nothing. It checks the credentials, warns of the policy's risks, and records the launch.
	config.Audit, config.Named = "", &named.Keeper{Log: r.log, Admitted: func() {}}
	local, err := keeper.New(config)
	if err != nil {
		return 0, err
	}
	defer local.Close()
	data, err := secrets.read(ctx, config.Token)
	if err != nil {
		return 0, err
	}
	start := func(ctx context.Context) error {
		var both errgroup.Group
		both.Go(func() error { return m.refuseOtherPolicies(ctx) })
		both.Go(func() error { return m.createJob(ctx, record.Image) })
		err := both.Wait()
		if r.uid = m.owner; err != nil {
			return err
		}
		if e.Run != "" {
			if err := r.log.bookmark(bookmark{Cluster: e.Cluster, Name: r.name, UID: r.uid, Audit: r.log.file}); err != nil {
				return err
			}
		}
		if err := local.RecordLaunch(record); err != nil {
			return err
		}
		r.isLaunched = true
		return m.createRest(ctx, data, config.Token)
	}
	if e.Node != nil && len(config.Policy.Repositories) > 0 {
		scratch, _ := url.Parse(config.Policy.Repositories[0].URL) // imgtool prove has made it
		r.forwards = scratch.Host
	}
	return r.launch(ctx, e, launch, start)
}

// createJob makes the owner of all else. It has no pod yet. If imgtool is killed before the command starts,
// the deadline ends an unnamed run.
func (m *manifests) createJob(ctx context.Context, image string) (err error) {
	settings := object{"parallelism": 0, "completions": 1}
	set(settings, "activeDeadlineSeconds", int((m.PendingTimeout + startTimeout + time.Minute).Seconds()), m.Run == "")
	set(settings, "ttlSecondsAfterFinished", 0, m.Run == "")
	job := m.agentJob(settings)
	set(job["metadata"].(object), "annotations", object{imageAnnotation: image}, m.Run != "")
	if m.owner, err = m.create(ctx, ".metadata.uid", job); err != nil && strings.HasSuffix(err.Error(), "already exists") {
		return fmt.Errorf("the cluster already has a run %q; choose another name, or remove it with imgtool rm --engine kubernetes", m.name)
	}
	return err
}

// createRest makes the other objects, and only then lets the Job make the agent's pod.
func (m *manifests) createRest(ctx context.Context, secrets map[string][]byte, token string) error {
	objects := append([]object{m.secret(keeperName(m.name), keeperRole, secrets)}, m.keeperObjects()...)
	host, err := m.create(ctx, ".spec.clusterIP", objects...)
	if err != nil {
		return err
	}
	variables := m.agentVariables(keeperAddress(host), link.EnvToken+"="+token)
	if _, err := m.create(ctx, ".kind", m.secret(agentName(m.name), agentRole, variables)); err != nil {
		return err
	}
	return m.patchJob(ctx, agentName(m.name), object{"parallelism": 1})
}
