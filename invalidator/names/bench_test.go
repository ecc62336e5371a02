package names_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/servertest"
	"github.com/cachecanal/cachecanal/invalidator/names"
	"github.com/cachecanal/cachecanal/invalidator/redisstore"
	"github.com/cachecanal/cachecanal/invalidator/rules"
)

// BenchmarkBatch expands and deletes 1,000 updates.
func BenchmarkBatch(b *testing.B) {
	server := servertest.Redis(b)
	for template, value := range map[string]string{"user:{id}": "%d", "feed:{id}:{*}": "%d", "mail:{name}": "u%d@example.com", "login:{name}": "Ann%d"} {
		b.Run(template, func(b *testing.B) {
			r := newRig(b, server.Client, redisstore.Config{Addrs: []string{server.Addr}}, names.Config{})
			r.use(template)
			r.delete("1")
			batch, expander := &canal.Batch{}, rules.NewExpander(r.rules.Set)
			expander.SetShapes(r.rules.Shapes)
			for i := range 1000 {
				row := canal.Row{{State: canal.Known, Text: fmt.Appendf(nil, value, i)}}
				batch.Changes = append(batch.Changes, canal.Change{Before: row, After: row})
			}
			b.ReportAllocs()
			for b.Loop() {
				require.Empty(b, r.DeleteWith(b.Context(), expander.Expand(batch).Targets, quick).Failures)
			}
		})
	}
}
