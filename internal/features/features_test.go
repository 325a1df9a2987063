package features

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/shim/policy"
)

func TestTheDefaultPolicyNeedsOnlyRelease1(t *testing.T) {
	assert.Equal(t, Release1, Of(policy.Default().Encode()), "a new key needs omitempty or omitzero")
}

func TestEveryKeyOfThePolicyIsAFeature(t *testing.T) {
	var p policy.Policy
	fill(reflect.ValueOf(&p).Elem())
	assert.NoError(t, Current.Require(Of(p.Encode())), "a new key needs an entry in Current")
}

// fill gives every field a value that the encoding can't leave out.
func fill(value reflect.Value) {
	switch value.Kind() {
	case reflect.Struct:
		for i := range value.NumField() {
			fill(value.Field(i))
		}
	case reflect.Slice:
		value.Set(reflect.MakeSlice(value.Type(), 1, 1))
	case reflect.String:
		value.SetString("set")
	case reflect.Bool:
		value.SetBool(true)
	default:
		value.SetInt(1)
	}
}

func TestAGateIsHeldToTheKeysThatAPolicyUses(t *testing.T) {
	needed := Of([]byte(`{"version": 1, "git": {"lanes": [], "later": 1}, "files": {"writable": ["/a"]}, "agent": "a"}`))
	require.Equal(t, Set{"agent", "files.writable", "git.lanes", "git.later"}, needed)
	assert.EqualError(t, Release1.Require(needed), "the image's gate can't enforce the policy's agent, files.writable, git.later")
	assert.Equal(t, Set{"git.lanes"}, Release1.Common(needed))
}
