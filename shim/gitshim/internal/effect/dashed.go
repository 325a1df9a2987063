package effect

import (
	"path"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/shim/gitshim/internal/cmdline"
)

// readDashed refuses shell text that calls a guarded verb as git-VERB. In a nested command that
// name finds the real git in the exec path, where the shim would never see it.
func (r *reader) readDashed(scripts ...string) {
	isSeparator := func(c rune) bool { return strings.ContainsRune(";&|(){}`\n", c) }
	for command := range strings.FieldsFuncSeq(strings.Join(scripts, "\n"), isSeparator) {
		words := strings.Fields(strings.NewReplacer(`"`, "", "'", "").Replace(command))
		i := slices.IndexFunc(words, func(word string) bool { return !precedesCommand(word) })
		if i < 0 {
			continue
		}
		verb, dashed := strings.CutPrefix(path.Base(words[i]), "git-")
		guarded := cmdline.HasTable(verb) || slices.Contains([]string{"stash", "reflog", "maintenance", "http-push"}, verb)
		if dashed && guarded {
			r.doubt("write git "+verb, "a nested call of git-"+verb)
		}
	}
}

// precedesCommand reports whether a shell word may stand before a command's name.
func precedesCommand(word string) bool {
	return strings.HasPrefix(word, "-") || strings.Contains(word, "=") || slices.Contains([]string{
		"!", "if", "then", "elif", "else", "while", "until", "do",
		"time", "exec", "eval", "command", "env", "xargs", "sh", "bash",
	}, word)
}

// nestedCommands returns the shell commands that the command line tells git to run.
func nestedCommands(verb string, args []string, p cmdline.Parsed) []string {
	var commands []string
	for _, o := range p.Options {
		if o.Name == "exec" {
			commands = append(commands, o.Value)
		}
	}
	if i := slices.Index(args, subcommand(args)); i >= 0 && (verb == "submodule" || verb == "bisect") {
		commands = append(commands, strings.Join(args[i+1:], " "))
	}
	return commands
}
