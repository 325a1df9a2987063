package graph_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/moby/buildkit/client/llb"
	"github.com/moby/buildkit/solver/pb"
	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/images/internal/dpkg"
	"github.com/imgtool/imgtool/images/internal/graph"
	"github.com/imgtool/imgtool/images/internal/spec"
)

var base, _ = random.Image(16, 2)

func input(t *testing.T, text string) graph.Input {
	t.Helper()
	path := filepath.Join(t.TempDir(), "my.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
	s, err := spec.Load(path, os.DirFS("../.."))
	require.NoError(t, err)
	return graph.Input{Spec: s, Base: base, Platform: v1.Platform{OS: "linux", Architecture: "arm64"}, Epoch: time.Unix(0, 0)}
}

// marshalled is a graph as BuildKit receives it.
type marshalled struct {
	*graph.Graph
	// steps holds the digests of the steps that make a layer, in order, and execs those that run a
	// program.
	steps []digest.Digest
	execs []*pb.Op
}

func marshal(t *testing.T, in graph.Input) marshalled {
	t.Helper()
	g, err := graph.New(in)
	require.NoError(t, err)
	definition, err := g.State.Marshal(t.Context())
	require.NoError(t, err)
	m := marshalled{Graph: g}
	for _, data := range definition.Def {
		op, sum := &pb.Op{}, digest.FromBytes(data)
		require.NoError(t, op.UnmarshalVT(data))
		if name := definition.Metadata[sum].Description["llb.customname"]; g.Explain(name, "") != nil {
			m.steps = append(m.steps, sum)
		}
		if op.GetExec() != nil {
			m.execs = append(m.execs, op)
		}
	}
	require.Len(t, g.Layers, 2+len(m.steps), "one layer a step, on the base's two")
	return m
}

func (m marshalled) last() *pb.ExecOp { return m.execs[len(m.execs)-1].GetExec() }

func TestImagesShareWhatTheyBothExtend(t *testing.T) {
	sandbox, seat := marshal(t, input(t, "extends: sandbox")), marshal(t, input(t, "extends: seat"))
	require.Len(t, sandbox.steps, 4)
	require.Len(t, seat.steps, 3)
	assert.Equal(t, sandbox.steps[:2], seat.steps[:2])
	assert.Equal(t, []string{"less", "procps", "tmux"}, seat.last().Meta.Args[2:])
	for _, op := range seat.execs {
		assert.Equal(t, "arm64", op.Platform.Architecture)
	}
}

func TestChangesThatKeepTheCache(t *testing.T) {
	const text = "extends: seat\npackages: [jq, make]\n"
	want := marshal(t, input(t, text)).steps
	for _, changed := range []string{
		text + "policy: {git: {lanes: [refs/heads/x/*], workspaces: [/w]}}", text + "labels: {a: b}\ncommand: [sh]\nuser: 5",
		text + "env: {A: b}", "extends: seat\npackages: [make, jq, make]",
	} {
		assert.Equal(t, want, marshal(t, input(t, changed)).steps, changed)
	}
	in := input(t, text)
	in.Epoch, in.HostCA = time.Unix(1e9, 0), true
	assert.Equal(t, want, marshal(t, in).steps)
}

func TestPinsChangeOnlyTheirStage(t *testing.T) {
	in := input(t, "extends: seat")
	free := marshal(t, in)
	in.Pins = map[string][]dpkg.Package{"seat": {{Name: "tmux", Version: "3"}}}
	pinned := marshal(t, in)
	assert.Equal(t, free.steps[:2], pinned.steps[:2])
	assert.NotEqual(t, free.steps[2], pinned.steps[2])
}

func TestRunStep(t *testing.T) {
	in := input(t, "env: {A: b}\nrun: [{command: make, user: agent, workdir: /src, caches: [/c], secrets: [{env: TOKEN}, {file: k, to: /k}]}]")
	in.Proxy, in.Epoch = llb.ProxyEnv{HTTPSProxy: "http://proxy.example.com"}, time.Unix(5, 0)
	m := marshal(t, in)
	step := m.last()
	assert.Equal(t, []string{"bash", "-e", "-o", "pipefail", "-c", "make"}, step.Meta.Args)
	assert.Equal(t, "agent /src", step.Meta.User+" "+step.Meta.Cwd)
	assert.Subset(t, step.Meta.Env, []string{"A=b", "SOURCE_DATE_EPOCH=5"})
	assert.NotContains(t, strings.Join(step.Meta.Env, " "), "XDG_CACHE_HOME", "root's files there would lock the agent out")
	assert.Equal(t, "http://proxy.example.com", step.Meta.ProxyEnv.HttpsProxy)
	mounts := map[string]pb.MountType{}
	for _, mount := range step.Mounts {
		mounts[mount.Dest] = mount.MountType
	}
	assert.Equal(t, map[string]pb.MountType{"/": pb.MountType_BIND, "/c": pb.MountType_CACHE, "/k": pb.MountType_SECRET}, mounts)
	require.Len(t, step.Secretenv, 1)
	assert.Equal(t, "TOKEN", m.Secrets[step.Secretenv[0].ID].Env)
	assert.False(t, slices.ContainsFunc(m.Config.Env, func(entry string) bool {
		return strings.Contains(entry, "proxy") || strings.HasPrefix(entry, "SOURCE_DATE_EPOCH") || strings.HasPrefix(entry, "DEBIAN")
	}), m.Config.Env)
}

func TestEnv(t *testing.T) {
	m := marshal(t, input(t, `env: {A: "${Z}/bin:$LANG", Z: /z, LANG: "x$LANG", PRICE: "$$5 or 5$ or $1"}`+"\npolicy: {git: {workspaces: [/w]}}"))
	assert.Subset(t, m.Config.Env, []string{"A=/z/bin:xC.UTF-8", "LANG=xC.UTF-8", "PRICE=$5 or 5$ or $1", "XDG_CACHE_HOME=/w/.cache"})
	assert.Equal(t, "/w", m.Config.WorkingDir)

	for text, want := range map[string]string{
		"env:\n  A: $HOME/bin": "my.yaml:2: env.A: A uses $HOME, which the image does not set",
		"env: {A: $B, B: $A}":  "defined by each other",
		"env: {A: 'x:${A}'}":   "A uses ${A}",
	} {
		_, err := graph.New(input(t, text))
		assert.ErrorContains(t, err, want)
	}
}

func TestEnvThatMultipliesIsRefusedQuickly(t *testing.T) {
	for seed, want := range map[string]string{"x": "128 KiB", "''": ""} {
		text := "env:\n  V60: " + seed + "\n"
		for i := range 60 {
			text += fmt.Sprintf("  V%d: $V%d$V%[2]d\n", i, i+1)
		}
		_, err := graph.New(input(t, text))
		if want == "" {
			assert.NoError(t, err)
		} else {
			assert.ErrorContains(t, err, want)
		}
	}
}

func TestFilesAreComparedByContent(t *testing.T) {
	definition, err := marshal(t, input(t, "files: [{from: my.yaml, to: /a}, {from: ., to: /b}]")).State.Marshal(t.Context())
	require.NoError(t, err)
	var differs []string
	for _, data := range definition.Def {
		op := &pb.Op{}
		require.NoError(t, op.UnmarshalVT(data))
		if source := op.GetSource(); strings.HasPrefix(source.GetIdentifier(), "local://") {
			differs = append(differs, source.GetAttrs()[pb.AttrLocalDiffer])
		}
	}
	assert.Equal(t, []string{pb.AttrLocalDifferNone, pb.AttrLocalDifferNone}, differs)
}
