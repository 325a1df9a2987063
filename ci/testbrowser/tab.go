package testbrowser

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Tab is one page of a browser. Its methods fail the test that opened it.
type Tab struct {
	t       testing.TB
	browser *Browser
	session string
}

// Open loads a URL in a new tab, which is closed when the test ends.
func (b *Browser) Open(t testing.TB, url string) *Tab {
	t.Helper()
	var opened struct{ TargetID, SessionID string }
	b.call(t, "", "Target.createTarget", Params{"url": "about:blank"}, &opened)
	b.call(t, "", "Target.attachToTarget", Params{"targetId": opened.TargetID, "flatten": true}, &opened)
	t.Cleanup(func() { b.call(t, "", "Target.closeTarget", Params{"targetId": opened.TargetID}, nil) })
	tab := &Tab{t, b, opened.SessionID}
	for _, domain := range []string{"Log", "Network", "Runtime"} {
		tab.Call(domain+".enable", nil, nil)
	}
	tab.Call("Emulation.setFocusEmulationEnabled", Params{"enabled": true}, nil)
	tab.Resize(1280, 800)
	tab.Call("Page.navigate", Params{"url": url}, nil)
	return tab
}

// Call calls a DevTools method, and decodes its result unless that is nil.
func (tab *Tab) Call(method string, params Params, result any) {
	tab.t.Helper()
	tab.browser.call(tab.t, tab.session, method, params, result)
}

// Events returns the parameters of each DevTools event of a name so far, as JSON.
func (tab *Tab) Events(name string) (all []string) {
	tab.Eval("0") // events are read on the way to a reply
	for _, event := range tab.browser.events {
		if event.SessionID == tab.session && event.Method == name {
			all = append(all, string(event.Params))
		}
	}
	return all
}

// Eval returns the value of a JavaScript expression, in which $ and $$ find elements.
func (tab *Tab) Eval(expression string) any {
	tab.t.Helper()
	var reply struct {
		Result           struct{ Value any }
		ExceptionDetails json.RawMessage
	}
	tab.Call("Runtime.evaluate", Params{"expression": expression, "returnByValue": true, "includeCommandLineAPI": true}, &reply)
	require.Empty(tab.t, string(reply.ExceptionDetails), expression)
	return reply.Result.Value
}

// Wait returns once an expression is true.
func (tab *Tab) Wait(expression string) {
	tab.t.Helper()
	for start := time.Now(); tab.Eval("Boolean("+expression+")") != true; time.Sleep(time.Since(start)/20 + time.Millisecond) {
		if time.Since(start) > timeout {
			require.FailNow(tab.t, "never true: "+expression, "the page says:\n%s", tab.Eval("document.body.innerText"))
		}
	}
}

// WaitText returns once an element that a selector finds shows a text.
func (tab *Tab) WaitText(selector, text string) {
	tab.t.Helper()
	tab.Wait(fmt.Sprintf("$$(%q).some(e => e.checkVisibility() && e.innerText.includes(%q))", selector, text))
}

// Reload returns once the old page has gone.
func (tab *Tab) Reload() {
	tab.t.Helper()
	tab.Call("Page.enable", nil, nil)
	before := len(tab.Events("Page.frameNavigated"))
	tab.Call("Page.reload", nil, nil)
	for start := time.Now(); len(tab.Events("Page.frameNavigated")) == before; time.Sleep(time.Millisecond) {
		require.Less(tab.t, time.Since(start), timeout)
	}
}

// Resize sets the size of the window's content.
func (tab *Tab) Resize(width, height int) {
	tab.Call("Emulation.setDeviceMetricsOverride", Params{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false}, nil)
}

// Press presses and releases Tab, Enter, Escape or Space.
func (tab *Tab) Press(name string) {
	key := map[string]Params{
		"Tab":    {"key": "Tab", "windowsVirtualKeyCode": 9},
		"Enter":  {"key": "Enter", "windowsVirtualKeyCode": 13, "text": "\r"},
		"Escape": {"key": "Escape", "windowsVirtualKeyCode": 27},
		"Space":  {"key": " ", "windowsVirtualKeyCode": 32, "text": " "},
	}[name]
	for _, key["type"] = range []string{"keyDown", "keyUp"} {
		tab.Call("Input.dispatchKeyEvent", key, nil)
	}
}

// Point moves the pointer to an element. click clicks at that spot, whatever is there by then.
func (tab *Tab) Point(selector string) (click func()) {
	tab.t.Helper()
	spot := tab.Eval(fmt.Sprintf(`{
		$(%[1]q).scrollIntoView({block: "nearest"});
		const {x, y, width, height} = $(%[1]q).getBoundingClientRect();
		[x + width / 2, y + height / 2];
	}`, selector)).([]any)
	tab.Call("Input.dispatchMouseEvent", Params{"type": "mouseMoved", "x": spot[0], "y": spot[1]}, nil)
	return func() {
		for _, kind := range []string{"mousePressed", "mouseReleased"} {
			tab.Call("Input.dispatchMouseEvent", Params{"type": kind, "x": spot[0], "y": spot[1], "button": "left", "clickCount": 1}, nil)
		}
	}
}

// Click clicks on an element.
func (tab *Tab) Click(selector string) {
	tab.t.Helper()
	tab.Point(selector)()
}
