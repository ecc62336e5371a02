package e2e

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/internal/servertest"
)

func TestHashFieldsAndTags(t *testing.T) {
	t.Parallel()
	for _, tag := range []string{"kafka", "cluster"} {
		t.Run(tag, func(t *testing.T) {
			t.Parallel()
			w, ctx := newWorld(t, servers.MariaDB, tag), t.Context()
			w.sql("CREATE TABLE orders (id INT PRIMARY KEY, user_id INT, n INT); INSERT INTO orders VALUES (1,7,0),(2,7,0),(3,8,0),(4,9,0)")
			rule := w.daemon.Rule("shop.orders", "order:{id}")
			rule["hash_fields"] = []any{
				map[string]any{"key": "totals:{user_id}", "field": "{id}"}, map[string]any{"key": "all", "field": "order {id}"},
			}
			rule["tags"] = "tag:{user_id}"
			w.daemon.Start()

			var pages []string
			for page := range 1500 {
				pages = append(pages, fmt.Sprint("page:7:", page))
			}
			fill := func() {
				require.NoError(t, w.cache.HSet(ctx, "totals:7", "1", "", "2", "", "theirs", "").Err())
				require.NoError(t, w.cache.HSet(ctx, "all", "order 1", "", "order 3", "", "order x", "").Err())
				require.NoError(t, w.cache.SAdd(ctx, "tag:7", "cachecanal:own").Err())
				require.NoError(t, w.cache.SAdd(ctx, "tag:7", pages).Err())
				require.NoError(t, w.cache.SAdd(ctx, "tag:8", "page:8").Err())
				require.NoError(t, w.cache.SAdd(ctx, "tag:theirs", "their page").Err())
				w.goes(pages...)
				w.stays("their page", "cachecanal:own")
			}
			expect := func(totals, all []string) {
				t.Helper()
				servertest.Eventually(t, func() error {
					for key, want := range map[string][]string{"totals:7": totals, "all": all} {
						if got := slices.Sorted(slices.Values(w.cache.HKeys(ctx, key).Val())); !slices.Equal(got, want) {
							return fmt.Errorf("%s has %q", key, got)
						}
					}
					return nil
				})
				w.expect()
				require.Zero(t, w.cache.Exists(ctx, "tag:7").Val())
			}

			fill()
			w.stays("page:8", "totals:9", "tag:9") // The last two are of the wrong type.
			w.goes("order:4")
			w.sql("UPDATE orders SET n=1 WHERE id IN (1,4)")
			expect([]string{"2", "theirs"}, []string{"order 3", "order x"})

			if tag == "kafka" {
				fill()
				w.links["redis"].Cut()
				w.sql("UPDATE orders SET n=2 WHERE id=2")
				w.queued("")
				w.links["redis"].Mend()
				expect([]string{"1", "theirs"}, []string{"order 1", "order 3", "order x"})
			}

			fill()
			w.goes("page:8")
			w.stays("totals:9")
			w.sql("TRUNCATE orders")
			expect([]string{"theirs"}, []string{"order x"})
		})
	}
}
