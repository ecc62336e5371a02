package rules

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/canal"
)

// FuzzTemplate checks that any text is either refused with a fix, or makes keys that a sweep recognises.
func FuzzTemplate(f *testing.F) {
	for _, text := range []string{
		"user:{id}", "u:{a|lower}:{b|null:none|md5}", "{{tag}}:{ id | HEX | upper }", "k:{a|uuid}", "k:{a|any}{b}", "count",
		"{id}", "k:{", "k:}", "k:{}", "k:{a|nope}", "k:{a|hex|hex|hex|hex|hex}", "cachecanal:{id}",
		"k:{*}:{a}", "{*}:k", "k:{*|md5}", "{bytes|aced 00}{*|2}{a}", "{bytes|ace}",
	} {
		f.Add(text, []byte("Sixteen bytes:ab"))
	}
	f.Fuzz(func(t *testing.T, text string, value []byte) {
		rule, err := Rule{Table: "shop.t", Keys: []string{text}}.Compile()
		if err != nil {
			require.ErrorContains(t, err, "fix: ")
			return
		}
		template := NewSet(rule).Templates[0]
		key, state := template.Render(nil, slices.Repeat(canal.Row{{State: canal.Known, Text: value}}, len(rule.KeyColumns)))
		// Four times hex make sixteen bytes of one, and a hash 64 of none.
		require.LessOrEqual(t, len(key), len(text)+len(template.Placeholders)*16*max(len(value), 64))
		if state != canal.Known || rule.Excludes(string(key)) {
			return
		}
		shapes := slices.Repeat([][]Shape{{{Kind: canal.KindBinary}}}, len(template.Placeholders))
		matches := NewMatcher(rule.Templates, Shapes{template.ID(): shapes}).Match(string(key))
		// With more placeholders, the search may reach its bound first.
		if len(template.Placeholders) <= 2 && len(key) <= 256 {
			require.NotEmpty(t, matches, "%q", key)
		}
	})
}
