package e2e

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/mark"
	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/internal/servertest"
)

// onlyBehind accepts a mark that holds back this prefix, and no other.
func onlyBehind(prefix string) func(mark.Mark, int64) bool {
	return func(m mark.Mark, since int64) bool {
		return slices.Equal(slices.Collect(maps.Keys(m.Behind)), []string{prefix}) && m.Behind[prefix] < since
	}
}

func TestRefusedKeysHoldBackOnlyTheirTemplate(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		tag, reason, logged string
		rows                int
	}{
		"the same few, again and again": {"", "retrying 50 failed deletes", "Redis refuses to delete", 50},
		"with Kafka":                    {"kafka", "retrying 50 failed deletes", "Redis refuses to delete", 50},
		"more than memory is given":     {"", "refuses", "sweeping their rules instead", 40_000},
	} {
		t.Run(name, func(t *testing.T) {
			w := usersWorld(t, 2, c.tag)
			w.sql(fmt.Sprint("CREATE TABLE secrets (id INT PRIMARY KEY, n INT); INSERT INTO secrets SELECT seq, 0 FROM seq_1_to_", c.rows))
			w.daemon.Rule("shop.secrets", "secret:{id}")
			w.redis("ACL SETUSER daemon on nopass +@all allkeys")
			w.daemon.Set("redis.username", "daemon")
			w.daemon.Set("redis.password", servers.Password)
			w.daemon.Start()
			w.redis("ACL SETUSER daemon resetkeys ~cachecanal:* ~tick:* ~user:*")
			w.put([]string{"secret:1"})
			w.stays("user:2")
			for range 3 {
				w.goes("user:1")
				w.sql("UPDATE secrets SET n=n+1")
				w.change("id=1")
				w.gone()
			}
			w.unready(c.reason)
			w.daemon.AwaitLog(c.logged)
			servertest.Eventually(t, func() error {
				if _, page, err := w.daemon.Get("/"); !strings.Contains(page, "Redis refuses to delete some keys") {
					return errors.Join(errors.New("the dashboard does not say that keys are refused"), err)
				}
				return nil
			})
			w.markedSo(w.shards[0], onlyBehind("secret:"))

			// A restart goes on with the other keys too, though check fails.
			require.Equal(t, 1, w.daemon.Run("check").Status)
			w.daemon.Kill()
			w.goes("user:1")
			w.change("id=1")
			w.daemon.Launch("run")
			w.gone()

			var fix []string
			servertest.Eventually(t, func() error {
				err := w.daemon.Ready()
				if fix = regexp.MustCompile(`ACL SETUSER daemon '(.*?)' '(.*?)'`).FindStringSubmatch(fmt.Sprint(err)); fix == nil {
					return fmt.Errorf("/readyz gives no fix: %w", err)
				}
				return nil
			})
			require.NoError(t, w.cache.ACLSetUser(t.Context(), "daemon", fix[1:]...).Err())
			w.doomed["secret:1"] = true
			w.expect()
			w.marked(w.shards[0])
		})
	}
}

func TestALargeTagDelaysNoOtherKey(t *testing.T) {
	w, ctx := usersWorld(t, 1), t.Context()
	w.sql("CREATE TABLE shops (id INT PRIMARY KEY, n INT); INSERT INTO shops VALUES (1,0),(2,0)")
	w.daemon.Rule("shop.shops")["tags"] = "tag:{id}"
	w.daemon.Start()
	w.goes("page:1", "page:300000")
	for first := 1; first <= 300_000; first += 50_000 {
		require.NoError(t, w.cache.Eval(ctx, `for i = ARGV[1], ARGV[1]+49999 do redis.call('SADD', KEYS[1], 'page:'..i) end return 0`,
			[]string{"tag:1"}, first).Err())
	}
	large := w.doomed
	w.doomed = map[string]bool{}
	w.goes("user:1", "small page")
	require.NoError(t, w.cache.SAdd(ctx, "tag:2", "small page").Err())

	w.sql("UPDATE shops SET n=1 WHERE id=1; UPDATE shops SET n=1 WHERE id=2; UPDATE users SET n=1")
	w.gone()
	require.Positive(t, w.cache.SCard(ctx, "tag:1").Val(), "the later changes waited for the whole tag")
	w.doomed = large
	w.expect()
	w.marked(w.shards[0])
	require.Zero(t, w.cache.Exists(ctx, "tag:1").Val())
}

func TestAClusterMasterThatIsDownHoldsBackOnlyItsOwnMark(t *testing.T) {
	t.Parallel()
	for _, tag := range []string{"", "kafka"} {
		t.Run(tag, func(t *testing.T) {
			w := usersWorld(t, 30, "cluster", tag)
			for _, node := range w.shards {
				require.NoError(t, node.Client.ConfigSet(t.Context(), "cluster-require-full-coverage", "no").Err())
			}
			w.daemon.Start()
			w.goes(w.userKeys("TRUE")...)
			hung := w.shards[2]
			hung.Signal(syscall.SIGSTOP)
			for _, statement := range []string{"UPDATE users SET n=1", "TRUNCATE users"} {
				w.sql(statement)
				w.unready(hung.Addr)
				for _, node := range w.shards[:2] {
					w.markedSo(node, func(m mark.Mark, _ int64) bool { return len(m.Behind) == 0 })
				}
			}
			// A new process has yet to check the pipeline's name, and does not ask the master that hangs.
			w.daemon.Stop()
			w.daemon.Launch("run")
			for _, node := range w.shards[:2] {
				w.markedSo(node, func(mark.Mark, int64) bool { return true })
			}
			hung.Signal(syscall.SIGCONT)
			w.expect()
			w.marked(hung)
		})
	}
}
