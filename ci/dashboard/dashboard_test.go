//go:build linux

package dashboard

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testbrowser"
	"github.com/imgtool/imgtool/shim/audit"
)

// The cases share a browser and a daemon, since those are slow to start.
func TestDashboard(t *testing.T) {
	f := newFixture(t)
	t.Run("pairing", f.testPairing)
	t.Run("allow by keyboard", f.testKeyboard)
	t.Run("no click lands on another host", f.testClicks)
	t.Run("hostile text", f.testHostileText)
	t.Run("timeline", f.testTimeline)
	t.Run("stop", f.testStop)
	t.Run("lost daemon", f.testLostDaemon)
	t.Run("broken chain", f.testBrokenChain)
}

// allow finds the Allow button of a host.
func allow(host string) string { return fmt.Sprintf(`.allow[aria-label*=" %s:443 "]`, host) }

func waitSettled(tab *testbrowser.Tab, host string) {
	tab.Wait(fmt.Sprintf(`$(%q)?.ariaDisabled === "false"`, allow(host)))
}

func (f *fixture) testPairing(t *testing.T) {
	link := f.imgtool(t, "dashboard")
	require.Regexp(t, `^http://127\.0\.0\.86:\d+/#pair=\w{26}$`, link)
	first := f.browser.Open(t, link)
	first.WaitText("main", "No named runs yet")
	assert.Equal(t, "", first.Eval("location.hash + document.cookie"))
	first.Reload()
	first.WaitText("main", "No named runs yet")

	second := f.browser.Open(t, link)
	second.WaitText("#notice", "This link was already used")
	second.Reload()
	second.WaitText("#notice", "This tab is not paired")
	second.Call("Page.navigate", testbrowser.Params{"url": f.imgtool(t, "dashboard")}, nil)
	second.WaitText("#connection", "Live")

	link = f.imgtool(t, "dashboard", "--port", "8686")
	require.Contains(t, link, ":8686/")
	forwarder := f.browser.Command("busybox", "nc", "-ll", "-p", "8080", "-e", "busybox", "nc", "127.0.0.86", "8686")
	require.NoError(t, forwarder.Start())
	defer func() { _, _ = forwarder.Process.Kill(), forwarder.Wait() }()
	require.NoError(t, f.browser.Command("curl", "-sf", "--noproxy", "*", "--retry", "20", "--retry-connrefused", "http://localhost:8080/health").Run())
	f.browser.Open(t, strings.Replace(link, "127.0.0.86:8686", "localhost:8080", 1)).WaitText("#connection", "Live")
}

func (f *fixture) testKeyboard(t *testing.T) {
	policy := f.path("policy.yaml")
	require.NoError(t, os.WriteFile(policy, []byte("version: 1\n"), 0o600))
	f.start(t, "a", "--policy", policy)
	tab := f.open(t)
	asking := f.ask(t, "a", "docs.example.com:443", "to read the manual")
	tab.WaitText(".request", "The agent says\nto read the manual")
	assert.Equal(t, "(1) imgtool", tab.Eval("document.title"))

	for _, key := range []string{"Tab", "Tab", "Space", "Tab", "Tab"} {
		tab.Press(key)
	}
	f.refuse(t, "a", "other.example.com")
	waitSettled(tab, "other.example.com")
	require.Equal(t, "Allow docs.example.com:443 for a", tab.Eval("document.activeElement.ariaLabel"))
	assert.Equal(t, "solid", tab.Eval("getComputedStyle(document.activeElement).outlineStyle"))
	tab.Press("Enter")
	require.NoError(t, asking.Wait())
	tab.WaitText(".request", "Allowed for this run, and saved")
	tab.Press("Enter") // reaches no other card
	tab.WaitText("#timeline", "Allowed docs.example.com:443")
	assert.Contains(t, f.imgtool(t, "requests"), "other.example.com:443")
	saved, err := os.ReadFile(policy)
	require.NoError(t, err)
	assert.Contains(t, string(saved), "docs.example.com:443")

	require.NoError(t, os.WriteFile(policy, []byte("no_such_key: 1\n"), 0o600))
	tab.WaitText("#problem", "the last good policy stays in effect")
}

func (f *fixture) testClicks(t *testing.T) {
	f.start(t, "a")
	tab := f.open(t)
	// Clicks each Allow at the moment that its card appears, or moves since another has left.
	tab.Eval(`new MutationObserver(() => document.querySelectorAll(".allow").forEach(b => b.click()))
		.observe($("#requests"), {childList: true})`)
	f.refuse(t, "a", "one.example.com", "two.example.com", "three.example.com", "four.example.com")
	waitSettled(tab, "four.example.com")
	assert.Equal(t, "(4) imgtool", tab.Eval("document.title"))
	assert.Nil(t, tab.Eval(`$(".request input")`), "there is no policy file to save to")

	click := tab.Point(allow("three.example.com"))
	f.ask(t, "a", "two.example.com:443", strings.Repeat("a reason that would make the card grow ", 9))
	f.imgtool(t, "deny", "a", "one.example.com:443")
	tab.WaitText("#timeline", "would make the card grow")
	tab.WaitText(".request", "No longer waiting")
	click()
	tab.WaitText("#timeline", "Allowed three.example.com:443")
	click()

	tab.Point("h1")
	tab.Wait(`$$(".request").length === 2`)
	waitSettled(tab, "four.example.com")
	assert.Regexp(t, `(?s)two\.example.*four\.example`, f.imgtool(t, "requests"))
}

func (f *fixture) testHostileText(t *testing.T) {
	const markup = `<img src=x onerror="document.title='taken'"><a href="//example.com">`
	f.start(t, "a")
	tab := f.open(t)
	long := strings.Repeat(strings.Repeat("w", 60)+".", 3) + "example.com"
	f.ask(t, "a", long+":443", markup+strings.Repeat("W", 300))
	f.ask(t, "a", "10.1.2.3:5432", "a\u202eb")
	created := func(url string) audit.Record {
		return audit.Record{Kind: audit.Forge, Outcome: audit.Accepted, Argv: []string{"pr", "create"}, Detail: url}
	}
	f.record(t, created("javascript:alert(1)"), created("https://git.example.com/acme/app/pulls/1"),
		audit.Record{Kind: audit.Denial, Outcome: audit.Refused, Argv: []string{markup, "x\u202e\x1b\u200by"}, Detail: "https://example.com/"},
		audit.Record{Kind: audit.Connect, Outcome: audit.Refused, Target: "ex\u0430mple.com"})
	f.refuse(t, "a", long)
	tab.WaitText(".request", markup)
	tab.WaitText(".request.private", "PRIVATE")
	tab.WaitText("#timeline", markup+` x\u{202e}\u{1b}\u{200b}y`)
	tab.WaitText("#timeline", `ex\u{430}mple.com`)
	tab.WaitText("#timeline", "javascript:alert(1)")
	assert.NotContains(t, tab.Eval("document.body.textContent"), "\u202e")
	assert.Nil(t, tab.Eval(`$("#board img")`))
	assert.Equal(t, []any{"https://git.example.com/acme/app/pulls/1"}, tab.Eval(`[...new Set($$("a").map(a => a.href))]`))

	for _, width := range []int{360, 800, 1280} {
		tab.Resize(width, 700)
		assert.Equal(t, true, tab.Eval(`$$("html, aside, nav").every(e => e.scrollWidth <= e.clientWidth)`), "%d px", width)
	}
	for scheme, colours := range map[string]string{"light": "rgb(26, 30, 39) on rgb(245, 246, 248)", "dark": "rgb(229, 232, 239) on rgb(15, 17, 22)"} {
		tab.Call("Emulation.setEmulatedMedia", testbrowser.Params{"features": []testbrowser.Params{{"name": "prefers-color-scheme", "value": scheme}}}, nil)
		assert.Equal(t, colours, tab.Eval(`getComputedStyle($("body")).color + " on " + getComputedStyle($("html")).backgroundColor`))
	}
}

func (f *fixture) testTimeline(t *testing.T) {
	f.record(t, audit.Record{Kind: audit.Denial, Outcome: audit.Refused, Argv: []string{"of-an-earlier-run"}})
	f.start(t, "a")
	for i := range 120 {
		f.record(t, audit.Record{Kind: audit.Push, Outcome: audit.Accepted, Refs: []audit.Ref{{Name: fmt.Sprint("refs/heads/wip/", i), New: "1234567890"}}})
	}
	request := audit.Record{Kind: audit.Request, Outcome: audit.Allowed, Target: "POST https://api.example.com/v1/messages"}
	f.record(t, slices.Repeat([]audit.Record{request}, 150)...)
	tab := f.open(t)
	tab.WaitText(".entry:first-child", "Pushed wip/119 (1234567)")
	tab.WaitText("#summary", "and 115 more")
	tab.Click("#older")
	tab.WaitText(".entry:last-child", "Started")
	assert.NotContains(t, tab.Eval("document.body.innerText"), "of-an-earlier-run")

	const position = `$(".entry:last-child").getBoundingClientRect().top`
	before := tab.Eval(position)
	f.refuse(t, "a", "new.example.com")
	tab.WaitText("#newer", "Show newer")
	assert.InDelta(t, before, tab.Eval(position), 1)
	tab.Click("#newer")
	tab.WaitText("#timeline", "Host refused new.example.com:443")

	tab.Click("#filters label:has([value=hosts])")
	tab.WaitText("#timeline", "Requested api.example.com ×99")
}

func (f *fixture) testStop(t *testing.T) {
	f.start(t, "a")
	tab := f.open(t)
	f.start(t, "b")
	tab.WaitText("#runs [value=b]", "Running")
	assert.Equal(t, "a", tab.Eval(`$("#run-name").textContent`), "a new run leaves the selection alone")
	tab.Click("#runs [value=b]")
	tab.Click("#stop")
	tab.WaitText("dialog", "Stop b?")
	tab.Press("Enter")
	tab.Wait(`!$("dialog").open && $("#stop").textContent === "Stop…"`)

	for _, key := range []string{"Enter", "Tab", "Enter"} {
		tab.Press(key)
	}
	tab.WaitText("#run-state", "Exited (143)")
	tab.WaitText("#timeline", "Exited with code 143")
	tab.WaitText("#runs [value=a]", "Running")
}

func (f *fixture) testLostDaemon(t *testing.T) {
	tab := f.open(t)
	port := tab.Eval("location.port").(string)
	f.imgtool(t, "daemon", "stop")
	tab.WaitText("#notice", "The daemon does not answer")
	assert.Equal(t, false, tab.Eval(`$("#board").checkVisibility() || $("#chain").checkVisibility()`))
	f.imgtool(t, "dashboard", "--port", port)
	tab.WaitText("#notice", "The daemon has restarted")
}

func (f *fixture) testBrokenChain(t *testing.T) {
	f.start(t, "a")
	tab := f.open(t)
	tab.WaitText("#chain", "Log intact")
	log, err := os.ReadFile(f.logPath())
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(f.logPath(), bytes.Replace(log, []byte("allowed"), []byte("refused"), 1), 0o600))
	tab.WaitText("#broken", "is broken at")
	tab.WaitText("#chain", "Log failed its check")
}
