package canal_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/internal/servertest"
)

// The first release stored the id alone. A container that is made anew has another place.
func TestALogIsKnownUnderItsServersIDAlone(t *testing.T) {
	onEachServer(t, func(r *rig) {
		r.exec("CREATE TABLE t (id INT PRIMARY KEY)")
		f := r.follow(watch("shop.t", "id"))
		id := r.column("SELECT " + r.pick("CONCAT(@@server_id, '/', @@server_uuid)", "@@server_id"))[0]
		for _, name := range []string{id, id + "@elsewhere:3306/00000000"} {
			f.state.Position.Server = name
			r.exec("INSERT INTO t VALUES (1); DELETE FROM t")
			got := f.catchUp()
			assert.Empty(r.t, got.doubts)
			assert.Len(r.t, got.rows, 2)
			assert.Equal(r.t, name, f.state.Position.Server, "the marks in Redis have this name")
		}
	})
}

func (r *rig) family(server *servers.Database) []string {
	names, err := r.open(server.Addr, servers.User, servers.Password).Family(r.t.Context())
	require.NoError(r.t, err)
	return names
}

func (r *rig) related(a, b *servers.Database) bool {
	return canal.Related(r.family(a), r.family(b))
}

func TestFamily(t *testing.T) {
	t.Parallel()
	for _, flavor := range servers.Flavors {
		t.Run(string(flavor), func(t *testing.T) {
			t.Parallel()
			options := map[servers.Flavor][]string{servers.MySQL: {"--gtid-mode=ON", "--enforce-gtid-consistency=ON"}}[flavor]
			primary, replica := servertest.Database(t, flavor, options...), servertest.Database(t, flavor, options...)
			first, second := newRig(t, primary), newRig(t, replica)
			second.exec("DROP DATABASE shop")
			assert.True(t, first.related(primary, primary))
			assert.False(t, first.related(primary, replica))

			require.NoError(t, replica.ReplicateFrom(primary))
			servertest.Eventually(t, func() error {
				_, err := replica.Root.Exec("USE shop")
				return err
			})
			if first.mariaDB {
				_, err := second.source.Family(t.Context())
				second.paste(err)
			}
			assert.True(t, first.related(primary, replica))
			second.exec("STOP REPLICA")
			assert.True(t, first.related(primary, replica), "a pause changes nothing")

			// It is now a shard, with the other's history and server_id.
			second.exec("RESET REPLICA ALL; SET GLOBAL server_id = " + servers.Port(primary.Addr))
			assert.False(t, first.related(primary, replica))

			state := first.follow(watch("other.*")).state
			got := (&follower{rig: second, watches: []canal.Watch{watch("other.*")}, state: state}).catchUp()
			if first.mariaDB {
				require.Len(t, got.doubts, 1, "GTIDs of two servers with one id prove nothing")
				assert.Equal(t, canal.CauseLogLost, got.doubts[0].Cause)
			} else {
				assert.Empty(t, got.doubts)
			}
		})
	}
}
