package keeper

import (
	"github.com/imgtool/imgtool/internal/briefing"
	"github.com/imgtool/imgtool/shim/policyfile"
)

// Rules returns what deny-gate rules prints behind a keeper with this policy, as Markdown.
func Rules(file *policyfile.File) string {
	run := briefing.Run{Policy: file.Policy, HasKeeper: true}
	for _, r := range file.Repositories {
		run.Repositories = append(run.Repositories, r.URL)
		if r.Checkout != "" && run.Checkout == "" {
			run.Checkout = r.URL
		}
		if r.Forge != "" {
			run.Forges = append(run.Forges, r.URL)
		}
	}
	for _, s := range file.Services {
		run.Services = append(run.Services, s.URL)
	}
	for _, call := range file.DBus.Allow {
		run.Calls = append(run.Calls, call.String())
	}
	return run.Text()
}
