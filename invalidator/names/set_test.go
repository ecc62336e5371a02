package names

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestASetAgreesWithAMap(t *testing.T) {
	random, s, want := rand.New(rand.NewPCG(1, 0)), &set{}, map[string]bool{}
	for step := range 30_000 {
		n := random.IntN(4000)
		text := fmt.Sprint(n) + strings.Repeat("x", []int{0, 20, 200}[n%3])
		if n%500 == 0 {
			text += strings.Repeat("x", 2*pageBytes)
		}
		if random.IntN(30_000) > step {
			require.Equal(t, !want[text], s.add(text))
			want[text] = true
		} else {
			s.remove(text)
			delete(want, text)
		}
		if step%1000 > 0 {
			continue
		}
		prefix := fmt.Sprint(random.IntN(10))
		listed, from := s.list(prefix, "", 7)
		for from != "" {
			var page []string
			page, from = s.list(prefix, from, 7)
			listed = append(listed, page...)
		}
		own := slices.DeleteFunc(slices.Sorted(maps.Keys(want)), func(text string) bool { return !strings.HasPrefix(text, prefix) })
		require.True(t, slices.Equal(own, listed), "at step %d", step)
		require.Len(t, want, s.count)
	}
	for text := range want {
		s.remove(text)
	}
	require.Zero(t, s.bytes)
}
