package runc

import (
	"strings"
	"testing"

	"github.com/moby/sys/user"
	"github.com/stretchr/testify/assert"
)

func TestCallerKeepsOneID(t *testing.T) {
	ranges := []user.SubID{{SubID: 5000, Count: 100}, {SubID: 9000, Count: 50}}
	for kept, want := range map[int64]string{
		0:      "0 77 1  1 5000 100  101 9000 50",
		10:     "10 77 1  0 5000 10  11 5010 90  101 9000 50",
		100:    "100 77 1  0 5000 100  101 9000 50",
		700000: "700000 77 1  0 5000 100  100 9000 50",
	} {
		assert.Equal(t, strings.Fields(want), idMap(kept, 77, ranges))
	}
}
