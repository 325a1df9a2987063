package link

import (
	"slices"
	"strconv"
	"strings"

	"github.com/imgtool/imgtool/shim/keeper/internal/wire"
)

// Environ returns base with the variables that send git and HTTP clients through the relay. Proxy
// variables in base are replaced, and its GIT_CONFIG_COUNT entries are kept.
func (r *Relay) Environ(base []string) []string {
	const countName = "GIT_CONFIG_COUNT"
	env, count := slices.Clone(base), 0
	unset := func(name string) {
		env = slices.DeleteFunc(env, func(entry string) bool { return strings.HasPrefix(entry, name+"=") })
	}
	set := func(name, value string) {
		unset(name)
		env = append(env, name+"="+value)
	}
	for _, entry := range base {
		if value, found := strings.CutPrefix(entry, countName+"="); found {
			count, _ = strconv.Atoi(value)
		}
	}
	configure := func(key, value string) {
		set("GIT_CONFIG_KEY_"+strconv.Itoa(count), key)
		set("GIT_CONFIG_VALUE_"+strconv.Itoa(count), value)
		count++
		set(countName, strconv.Itoa(count))
	}

	reply := r.session.reply
	direct := strings.Join(append([]string{wire.RelayHost}, reply.Local...), ",")
	// curl reads only the lower-case http_proxy, and some clients only the upper-case names.
	for _, spell := range []func(string) string{strings.ToUpper, strings.ToLower} {
		set(spell("http_proxy"), r.URL())
		set(spell("https_proxy"), r.URL())
		set(spell("no_proxy"), direct)
		unset(spell("all_proxy"))
	}
	set("NODE_USE_ENV_PROXY", "1")

	for _, route := range reply.Routes {
		configure("url."+r.URL()+route.Path+".insteadOf", route.Prefix)
	}
	if len(reply.Routes) > 0 {
		// The keeper has no locking API. Without this, git-lfs records that in each repository.
		configure("lfs."+r.URL()+"/.locksverify", "false")
	}
	return env
}
