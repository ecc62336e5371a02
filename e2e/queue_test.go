package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/daemon/state"
	"github.com/cachecanal/cachecanal/internal/browsertest"
	"github.com/cachecanal/cachecanal/internal/servertest"
	"github.com/cachecanal/cachecanal/invalidator/target"
	"github.com/cachecanal/cachecanal/retry"
)

const retryTopic = "cachecanal.default.retry"

// queueAChange cuts Redis off, changes user 1, and waits until the checkpoint has left its delete to Kafka.
func (w *world) queueAChange() {
	w.goes("user:1")
	w.links["redis"].Cut()
	w.change("id=1")
	gtids := w.query(w.main, "SELECT @@gtid_binlog_pos")[0]
	servertest.Eventually(w.t, func() error {
		saved, err := state.Read(w.daemon.StateDir, "default")
		if err == nil && (!saved.Queued || saved.Source.Position.GTIDs != gtids) {
			return fmt.Errorf("the checkpoint is at %s, not %s", saved.Source.Position.GTIDs, gtids)
		}
		return err
	})
}

func TestARedisOutageCanOutlastTheBinlog(t *testing.T) {
	w := usersWorld(t, 2, "kafka")
	w.daemon.Start()
	w.stays("user:2")
	w.queueAChange()
	w.purge("")
	w.links["redis"].Mend()
	w.expect()
}

func TestJobsThatKafkaLosesAreSweptFor(t *testing.T) {
	for name, lose := range map[string]func(*world){
		"to retention": func(w *world) {
			for _, p := range w.kafka.PartitionInfos(retryTopic) {
				require.NoError(w.t, w.kafka.DeleteRecords(retryTopic, p.Partition, p.HighWatermark))
			}
		},
		"with the topic":               func(w *world) { require.NoError(w.t, w.kafka.DeleteTopic(retryTopic)) },
		"by leaving the configuration": func(w *world) { delete(w.daemon.Config, "kafka") },
	} {
		t.Run(name, func(t *testing.T) {
			w := usersWorld(t, 1, "kafka")
			w.daemon.Start()
			w.queueAChange()
			require.Zero(t, w.daemon.Stop())
			lose(w)
			w.links["redis"].Mend()
			w.stays("user:session:abc")
			w.daemon.Start()
			w.expect()
		})
	}
}

// A master that comes back from a snapshot has also forgotten the deletes that came to it through Kafka.
func TestASnapshotFromBeforeTheQueueDrained(t *testing.T) {
	w := usersWorld(t, 2, "kafka")
	w.daemon.Start()
	w.stays("user:2")
	w.marked(w.shards[0])
	w.queueAChange()
	w.redis("SAVE")
	w.links["redis"].Mend()
	w.gone()
	w.marked(w.shards[0])
	w.down("redis")
	w.up("redis")
	w.doomed["user:1"] = true
	w.expect()
}

func TestAJobThatAnACLRefusesHoldsUpNoOtherAndSaysWhy(t *testing.T) {
	w := usersWorld(t, 2, "kafka")
	w.daemon.Set("kafka.partitions", 1)
	w.daemon.Set("redis.username", "daemon")
	w.daemon.Set("redis.password", "daemons-own")
	w.redis("ACL SETUSER daemon on >daemons-own +@all ~cachecanal:* ~tick:* ~user:*")
	w.daemon.Start()
	page := browsertest.Open(t, "http://"+w.daemon.Listen)

	// An earlier daemon had a rule for orders.
	queue := retry.Open(retry.Config{Pipeline: "default", Brokers: []string{w.kafka.Addr}, Partitions: 1})
	defer queue.Close()
	w.stays("order:1")
	w.goes("user:1")
	for _, key := range []string{"order:1", "user:1"} {
		servertest.Eventually(t, func() error { return queue.Publish(t.Context(), target.Keys(key)) })
	}
	w.expect()
	w.awaitSeries("retry_backlog_jobs", 1, 1)
	page.Shows("h1", "Retries are stuck")
	page.Shows(".notice", "cannot delete order:1")
	page.Screenshots("dashboard-stuck-retries")
	w.daemon.AwaitLog("cannot delete order:1")
	status := w.daemon.Run("retry", "status").Stdout
	t.Log(status)
	fix := regexp.MustCompile(`(?s)1 job waiting.*cannot delete order:1: .*NOPERM.*fix: (ACL SETUSER [^\n]*)`).FindStringSubmatch(status)
	require.NotNil(t, fix, status)

	// A later outage ends with no sweep, though that job is still there.
	w.stays("user:2")
	w.queueAChange()
	w.links["redis"].Mend()
	w.expect()
	require.NotContains(t, w.daemon.Output(), "stranded")

	w.goes("order:1")
	w.redis(fix[1])
	w.expect()
	page.Shows("h1", "The pipeline is healthy")
}

func TestAJobForAMasterThatIsDownHoldsUpNoOther(t *testing.T) {
	w := usersWorld(t, 1, "cluster", "kafka")
	w.daemon.Set("kafka.partitions", 1)
	keys := userKeys(1, 50)
	w.put(keys)
	for _, shard := range w.shards {
		require.NoError(t, shard.Client.ConfigSet(t.Context(), "cluster-require-full-coverage", "no").Err())
	}
	down := w.shards[1]
	onDown := down.Client.Keys(t.Context(), "user:*").Val()
	require.NoError(t, down.Client.Save(t.Context()).Err())
	down.Kill()

	queue := retry.Open(retry.Config{Pipeline: "default", Brokers: []string{w.kafka.Addr}, Partitions: 1})
	defer queue.Close()
	others := slices.DeleteFunc(keys, func(key string) bool { return slices.Contains(onDown, key) })
	w.note(w.doomed, others)
	w.daemon.Launch("retry")
	for _, job := range [][]string{onDown, others} {
		servertest.Eventually(t, func() error { return queue.Publish(t.Context(), target.Keys(job...)) })
		w.daemon.AwaitLog("deletes from Kafka fail")
	}
	w.gone()
	require.Contains(t, w.daemon.Run("retry", "status").Stdout, "Redis at "+down.Addr+" is unavailable")

	require.NoError(t, down.Start())
	w.drained()
	require.Empty(t, down.Client.Keys(t.Context(), "user:*").Val())
}
