package canal_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/servers"
)

// initConnect has the server run statements for each new session, but for root's.
func (r *rig) initConnect(statements string) {
	r.setGlobal("init_connect", "'"+strings.ReplaceAll(statements, "'", "''")+"'")
}

// pick returns the text that is for the rig's server.
func (r *rig) pick(mysql, mariaDB string) string {
	if r.mariaDB {
		return mariaDB
	}
	return mysql
}

// open returns a source with no time zone and no connection yet.
func (r *rig) open(addr, user, password string) *canal.Source {
	source, err := canal.Open(canal.Config{Addr: addr, User: user, Password: password})
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = source.Close() })
	return source
}

func TestTheServerChoosesNothingForOurSessions(t *testing.T) {
	onEachServer(t, func(r *rig) {
		for name, choice := range map[string]string{
			"gbk":        "SET NAMES gbk",
			"latin1":     "SET NAMES latin1",
			"wide":       "SET character_set_results = utf16, character_set_connection = utf32",
			"dirty":      "SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED",
			"snapshot":   "SET completion_type = 'RELEASE'; START TRANSACTION WITH CONSISTENT SNAPSHOT",
			"limits":     "SET max_join_size = 1, sql_select_limit = 0, " + r.pick("max_execution_time = 1", "max_statement_time = 0.001"),
			"dump":       "SET @slave_connect_state = '0-9-9999', @slave_until_gtid = '', @rpl_semi_sync_slave = 1, @rpl_semi_sync_replica = 1",
			"own-flavor": r.pick("SET group_replication_consistency = 'BEFORE'", "SET skip_replication = ON, system_versioning_asof = '2001-01-01'"),
		} {
			r.run(name, func(r *rig) {
				r.exec("CREATE TABLE `城市` (name VARCHAR(9) CHARSET gbk, nick VARCHAR(9), n INT) /*M! WITH SYSTEM VERSIONING */")
				r.initConnect(choice)
				require.NoError(r.t, r.source.DB().Ping())
				f := r.follow(watch("shop.城市", "name", "nick"))
				r.exec(r.pick("", "SET skip_replication = ON; ") +
					"INSERT INTO `城市` VALUES ('杭州', 'tea🍵', 0), ('成都', 'bob', 0)")
				want := []string{"杭州,tea🍵", "成都,bob"}
				got := f.catchUp()
				assert.Equal(r.t, want, got.shown())
				assert.Empty(r.t, got.doubts)

				r.exec("BEGIN; UPDATE `城市` SET nick = 'open'")
				defer r.exec("ROLLBACK")
				table := f.state.Catalog.Table(canal.TableName{Database: "shop", Table: "城市"})
				require.NotNil(r.t, table)
				rows, err := r.source.Sample(r.t.Context(), table, []string{"name", "nick"}, 9)
				require.NoError(r.t, err)
				assert.Equal(r.t, want, seen{rows: rows}.shown())

				tx, err := r.source.DB().BeginTx(r.t.Context(), nil)
				require.NoError(r.t, err)
				var interrupted int
				assert.NoError(r.t, tx.QueryRow("SELECT SLEEP(0.01)").Scan(&interrupted))
				assert.Zero(r.t, interrupted)
				require.NoError(r.t, tx.Rollback())
				assert.NoError(r.t, r.source.DB().QueryRow("SELECT 0").Scan(&interrupted))
			})
		}
	})
}

func TestAZoneFromInitConnectIsNotTakenForUTC(t *testing.T) {
	onEachServer(t, func(r *rig) {
		r.setGlobal("time_zone", "'+00:00'")
		source := r.open(r.server.Addr, servers.User, servers.Password)
		zone, err := source.TimeZone(r.t.Context())
		require.NoError(r.t, err)
		require.NotNil(r.t, zone)

		r.exec("CREATE PROCEDURE east() SET time_zone = '+08:00'; CREATE PROCEDURE nothing() DO 0")
		plain, accounts := r.stranger()
		r.exec("GRANT EXECUTE ON shop.* TO " + accounts)
		administrator := r.open(r.server.Addr, "root", "")
		for statements, knownTo := range map[string][]*canal.Source{
			"SET time_zone = '+08:00'":                               nil,
			"SET NAMES utf8mb4, @@SESSION.`TIME_ZONE` := \"+08:00\"": nil,
			"SET time_zone = CONCAT('+0', '8:00')":                   nil,
			"CALL shop.east()":                                       nil,
			"CALL shop.nothing()":                                    {plain},
			"SET time_zone='+00:00'":                                 {plain, administrator},
			"SET @zone = @@system_time_zone":                         {plain, administrator},
		} {
			r.initConnect(statements)
			for _, source := range []*canal.Source{plain, administrator} {
				zone, err = source.TimeZone(r.t.Context())
				require.NoError(r.t, err)
				assert.Equal(r.t, slices.Contains(knownTo, source), zone != nil, "%s; administrator: %t", statements, source == administrator)
			}
			r.exec("SET GLOBAL init_connect = ''")
		}
	})
}
