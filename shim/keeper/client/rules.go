package client

import (
	"fmt"
	"io"
	"net/http"
	"os"

	"github.com/imgtool/imgtool/internal/briefing"
	"github.com/imgtool/imgtool/shim/keeper/internal/wire"
	"github.com/imgtool/imgtool/shim/oneline"
	"github.com/imgtool/imgtool/shim/policy"
)

// printRules prints the keeper's rules, or the shim's where no keeper tells any.
func printRules() int {
	if response, err := (&http.Client{Transport: keeper}).Get(keeperURL() + wire.RulesPath); err == nil {
		defer response.Body.Close()
		if text, err := io.ReadAll(response.Body); err == nil && response.StatusCode == http.StatusOK {
			fmt.Print(string(text))
			return 0
		}
	}
	p, err := policy.Load()
	if err != nil {
		fmt.Fprintln(os.Stderr, "deny-gate:", oneline.Text(err.Error()))
		return 2
	}
	fmt.Print(briefing.Run{Policy: p}.Text())
	return 0
}
