package target

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzPackedTargetsComeBack(f *testing.F) {
	f.Add("user:1", "name")
	f.Add("", "")
	f.Add("\x00\xff", "\x80")
	for _, length := range []int{31, 32, 127, 128, 4095, 4096, 1 << 20} { // Here a length takes another byte.
		f.Add(strings.Repeat("k", length), strings.Repeat("f", length))
	}
	f.Fuzz(func(t *testing.T, key, field string) {
		first, second := []Target{Key(key), Field(key, field)}, []Target{Tag(key), Field(field, key), Key(field)}
		packed := Pack(Pack(nil, first), second)
		got := Unpack(packed)
		clear(packed) // The targets must not share its memory.
		require.Equal(t, append(first, second...), got)
	})
}
