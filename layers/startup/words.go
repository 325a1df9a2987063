package startup

import (
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"

	"github.com/imgtool/imgtool/layers/internal/script"
	"github.com/imgtool/imgtool/shim/gate"
)

// unknown stands for a value that only a running shell has. It names no folder, and parses as a
// name or a word if it reaches eval.
const unknown = "_unknown_value_"

var (
	unescapeBare   = strings.NewReplacer(`\\`, `\`, `\`, "")
	unescapeQuoted = strings.NewReplacer(`\\`, `\`, `\$`, "$", `\"`, `"`, "\\`", "`")
)

// expand returns a word's value, without splitting or globbing it. Package expand gets no whole
// word, since it looks ~user up on the host and can't be stopped when a value explodes.
func (sh *shell) expand(word *syntax.Word) string {
	if word == nil {
		return ""
	}
	return sh.expandParts(word.Parts, unescapeBare)
}

// expandText expands the variables in a file's name, as a shell does for BASH_ENV and ENV.
func (sh *shell) expandText(text string) string {
	stmts, _ := sh.budget.Parse(`v="` + text + `"`)
	if len(stmts) == 1 {
		if call, ok := stmts[0].Cmd.(*syntax.CallExpr); ok && len(call.Assigns) == 1 {
			return sh.expand(call.Assigns[0].Value)
		}
	}
	return text
}

func (sh *shell) expandParts(parts []syntax.WordPart, unescape *strings.Replacer) string {
	var all strings.Builder
	for _, part := range parts {
		value := unknown
		switch part := part.(type) {
		case *syntax.Lit:
			value = unescape.Replace(script.Bytes(part.Value))
		case *syntax.SglQuoted:
			value = evaluate(&syntax.SglQuoted{Dollar: part.Dollar, Value: script.Bytes(part.Value)}, "")
		case *syntax.DblQuoted:
			value = sh.expandParts(part.Parts, unescapeQuoted)
		case *syntax.ParamExp:
			value = sh.parameter(part)
		case *syntax.CmdSubst:
			if (part.TempFile || part.ReplyVar) && sh.file != nil {
				sh.run(part.Stmts...) // ${ list; } starts no subshell.
			}
			// What a program makes of PATH is taken to keep its order.
			sh.budget.Walk(part, func(node syntax.Node) bool {
				if p, ok := node.(*syntax.ParamExp); ok && p.Param != nil && p.Param.Value == "PATH" {
					value = sh.variables["PATH"]
				}
				return true
			})
		}
		if strings.Contains(script.Literal(part), gate.Bin) {
			sh.gateMentions++
		}
		if !sh.budget.Spend(len(value)) {
			return ""
		}
		all.WriteString(value)
	}
	return all.String()
}

func (sh *shell) parameter(p *syntax.ParamExp) string {
	if p.Param == nil || p.Excl || p.Length {
		return unknown
	}
	value, known := sh.variables[p.Param.Value]
	empty := value == ""
	if !known {
		value = unknown
	}
	if p.Exp == nil {
		return value
	}
	switch p.Exp.Op {
	case syntax.AlternateUnset, syntax.AlternateUnsetOrNull:
		if empty {
			return ""
		}
		return sh.expand(p.Exp.Word)
	case syntax.DefaultUnset, syntax.DefaultUnsetOrNull, syntax.AssignUnset, syntax.AssignUnsetOrNull:
		if empty {
			return sh.expand(p.Exp.Word)
		}
	case syntax.RemSmallPrefix, syntax.RemLargePrefix, syntax.RemSmallSuffix, syntax.RemLargeSuffix:
		pattern := sh.expand(p.Exp.Word)
		if known && sh.budget.Spend((len(value)+patternCost)*(len(pattern)+1)) {
			quoted := &syntax.Word{Parts: []syntax.WordPart{&syntax.SglQuoted{Value: pattern}}}
			rest := evaluate(&syntax.ParamExp{Param: &syntax.Lit{Value: "v"}, Exp: &syntax.Expansion{Op: p.Exp.Op, Word: quoted}}, value)
			if strings.Contains(value, unknown) && !strings.Contains(rest, unknown) {
				rest = unknown + ":" + rest // The pattern may have taken more or less than that.
			}
			return rest
		}
	}
	return value
}

// evaluate expands a part that holds no other expansion, with $v set to the value.
func evaluate(part syntax.WordPart, value string) string {
	config := &expand.Config{Env: expand.ListEnviron("v=" + value)}
	text, err := expand.Literal(config, &syntax.Word{Parts: []syntax.WordPart{part}})
	if err != nil {
		return unknown
	}
	return text
}

// withHome expands the ~ that starts a path. Bash does so even for a quoted one on PATH.
func (sh *shell) withHome(name string) string {
	if home := sh.variables["HOME"]; (name == "~" || strings.HasPrefix(name, "~/")) && sh.budget.Spend(costPerPathByte*len(home)) {
		return home + name[1:]
	}
	return name
}
