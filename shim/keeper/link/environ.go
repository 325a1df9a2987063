package link

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/imgtool/imgtool/shim/keeper/internal/wire"
)

// placeholder stands where a client insists on a secret. The keeper replaces it.
const placeholder = "held-by-the-deny-gate-keeper"

// environment is a list of NAME=VALUE.
type environment []string

func (e environment) get(name string) string {
	for _, entry := range slices.Backward(e) {
		if value, found := strings.CutPrefix(entry, name+"="); found {
			return value
		}
	}
	return ""
}

func (e *environment) unset(name string) {
	*e = slices.DeleteFunc(*e, func(entry string) bool { return strings.HasPrefix(entry, name+"=") })
}

func (e *environment) set(name, value string) {
	e.unset(name)
	*e = append(*e, name+"="+value)
}

// Environ returns base with the variables that send clients through the relay and make them trust
// the keeper. Proxy variables in base are replaced.
func (r *Relay) Environ(base []string) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	env := environment(slices.Clone(base))
	// curl reads only the lower-case http_proxy, and some clients only the upper-case names.
	for _, spell := range []func(string) string{strings.ToUpper, strings.ToLower} {
		env.set(spell("http_proxy"), r.URL())
		env.set(spell("https_proxy"), r.URL())
		env.set(spell("no_proxy"), strings.Join(append([]string{wire.RelayHost}, r.local...), ","))
		env.unset(spell("all_proxy"))
	}
	env.set("NODE_USE_ENV_PROXY", "1")

	for _, name := range slices.Sorted(maps.Keys(r.trust.files)) {
		env.set(name, r.trust.files[name])
	}
	const options = "JAVA_TOOL_OPTIONS"
	if store := r.trust.javaStore; store != "" && !strings.Contains(env.get(options), store) {
		env.set(options, strings.TrimSpace("-Djavax.net.ssl.trustStore="+store+" "+env.get(options)))
	}
	for _, entry := range r.session.reply.Placeholders {
		if name, value, _ := strings.Cut(entry, "="); env.get(name) == "" {
			env.set(name, cmp.Or(value, placeholder))
		}
	}
	r.rewriteURLs(&env)
	return env
}

// rewriteURLs sends git to a keeper of release 1, which knows a repository by a path of its own.
func (r *Relay) rewriteURLs(env *environment) {
	routes := r.session.reply.Routes
	if len(routes) == 0 {
		return
	}
	count, _ := strconv.Atoi(env.get("GIT_CONFIG_COUNT"))
	configure := func(key, value string) {
		env.set("GIT_CONFIG_KEY_"+strconv.Itoa(count), key)
		env.set("GIT_CONFIG_VALUE_"+strconv.Itoa(count), value)
		count++
	}
	for _, route := range routes {
		configure("url."+r.URL()+route.Path+".insteadOf", route.Prefix)
	}
	// That keeper has no locking API. Without this, git-lfs records that in each repository.
	configure("lfs."+r.URL()+"/.locksverify", "false")
	env.set("GIT_CONFIG_COUNT", strconv.Itoa(count))
}
