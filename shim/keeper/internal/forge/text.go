package forge

import (
	"regexp"
	"strings"
	"sync"
	"unicode"
)

// lineEnds leaves one kind of line end. GitLab deletes each carriage return before it looks for
// commands, and other readers end a line there, so none is sent.
var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n",
	"\v", "\n", "\f", "\n", "\u0085", "\n", "\u2028", "\n", "\u2029", "\n")

// Forges and bots keep adding commands, so these match shapes and not lists of commands. They also
// apply inside code blocks, which not every bot skips.
var (
	// slashWord is a line's first word if that starts with a slash, and what would make it a path.
	slashWord = lazily(`^ *(/\pL[\pL\pN_-]*)(/|\.[\pL\pN])?`)
	// rootFolder is a path that looks like a command and is none.
	rootFolder = regexp.MustCompile(
		`^/(bin|boot|dev|etc|home|lib|mnt|opt|proc|root|sandbox|sbin|srv|sys|tmp|usr|var)$`)
	// codeSpan matches a code span with single backticks, and what can't start one.
	codeSpan = regexp.MustCompile("\\\\.|``+|`[^`]+`+")
	// botCommand has a command in its first group that isn't empty.
	botCommand = lazily(`(?i)` + strings.Join([]string{
		mention + `(@(?:[\w-]*bot|` + bots + `)(?:\[bot\])?)(?:$|[^\w/-])`,
		mention + `(@[\w-]+(?:\[bot\])?[:,]? +(?:(?:merge|squash|approve|lgtm)\b|r[+=]))`,
		`^ *(bors:? +(?:r[+=-]|(?:merge|try|retry|delegate|cancel)\b|[dp][+=]))`,
		`^ *((?:atlantis|digger) +(?:apply|plan|unlock|import|state|approve_policies)\b)`,
		`^ *([.!](?:merge|deploy|approve|lgtm))(?: |$)`,
	}, "|"))
)

const (
	// mention is what comes before a mention: not an address's first half.
	mention = `(?:^|[^\pL\pN])`
	bots    = `bors|bors-[\w-]+|homu|mergify|mergifyio|renovate|coderabbitai|copilot|claude|codex|` +
		`cursor|gemini-cli|gitlabduo|atlantis`
)

// lazily keeps a large expression from adding a millisecond to each start of the program.
func lazily(expression string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression) })
}

// checkText refuses a title or a body, with plain line ends, in which a forge or a bot may find a
// command.
func checkText(what, text string) error {
	for i, line := range strings.Split(text, "\n") {
		if found := commandIn(line); found != "" {
			return refuse(ruleCommand, "a forge or a bot may take %.80q in line %d of the %s as a "+
				"command; instead, put it in `backticks` or leave it out", found, i+1, what)
		}
	}
	return nil
}

func commandIn(line string) string {
	// A reader may drop what doesn't print, and take any blank for a space.
	line = strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) {
			return ' '
		} else if !unicode.IsPrint(r) {
			return -1
		}
		return r
	}, line)
	if m := slashWord().FindStringSubmatch(line); m != nil && m[2] == "" && !rootFolder.MatchString(m[1]) {
		return m[1]
	}
	if m := botCommand().FindStringSubmatch(codeSpan.ReplaceAllStringFunc(line, dropQuotedMention)); m != nil {
		return strings.Join(m[1:], "")
	}
	return ""
}

// dropQuotedMention exempts a mention only at a code span's start, since some bots read Markdown as
// plain text and answer to their name after any space.
func dropQuotedMention(span string) string {
	if rest, found := strings.CutPrefix(span, "`@"); found && strings.Count(rest, "`") == 1 {
		return "`" + rest
	}
	return span
}
