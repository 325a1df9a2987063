package oneline

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestText(t *testing.T) {
	for text, want := range map[string]string{
		`plain "quoted" \ é 日本`: `plain "quoted" \ é 日本`,
		"a\nb\r\tc":             `a\nb\r\tc`,
		"\x1b[2J\x7f\u009b":     `\x1b[2J\x7f\u009b`,
		"a\u202eb\u2028":        `a\u202eb\u2028`,
		"\xff\x9b\ufffd":        `\xff\x9b` + "\ufffd",
	} {
		assert.Equal(t, want, Text(text))
	}
}
