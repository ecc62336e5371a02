package e2e

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/mark"
	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/strategies/bloom"
)

// The files in testdata/v1 are what the first release stored for upgradeWorld: its checkpoint on each database, and
// its keys in Redis. They must never change.

func upgradeWorld(t *testing.T, flavor servers.Flavor) *world {
	w := newWorld(t, flavor, "kafka")
	w.sql(`CREATE TABLE teams (id INT PRIMARY KEY); INSERT INTO teams VALUES (1);
		CREATE TABLE users (id INT PRIMARY KEY, no INT(6) UNSIGNED ZEROFILL, email VARCHAR(20) CHARSET latin1 COLLATE latin1_bin,
			seen TIMESTAMP NULL, team INT, n INT, CONSTRAINT team FOREIGN KEY (team) REFERENCES teams (id) ON DELETE CASCADE);
		INSERT INTO users VALUES (1,1,'A@x',NULL,1,0),(2,2,'B@x',NULL,1,0),(3,3,'C@x',NULL,1,0)`)
	rule := w.daemon.Rule("shop.users", "user:{id}", "no:{no}", "mail:{email|lower}", "seen:{seen}")
	rule["bloom"], rule["columns"], rule["exclude"], rule["tags"] = "users", "n", "mail:verify", "tag:{id}"
	w.daemon.Set("mysql.time_zone", "Europe/Paris")
	return w
}

// storedKeys are the daemon's own keys in Redis.
type storedKeys struct {
	Hashes  map[string]map[string]string `json:"hashes"`
	Strings map[string][]byte            `json:"strings"`
}

type object = map[string]any

func readJSON[T any](t *testing.T, path ...string) (value T) {
	text, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &value))
	return value
}

// storeReleasedCheckpoint replaces the daemon's checkpoint with the stored one. Only what names the servers, and the
// place in their log, is kept.
func (w *world) storeReleasedCheckpoint(flavor servers.Flavor) {
	live := readJSON[object](w.t, w.daemon.StateDir, "checkpoint.json")["checkpoint"].(object)
	file := readJSON[object](w.t, "testdata", "v1", string(flavor)+".json")
	checkpoint := file["checkpoint"].(object)
	position, livePosition := checkpoint["source"].(object)["position"].(object), live["source"].(object)["position"].(object)
	for _, field := range []string{"file", "offset", "gtids", "file_created", "anchor", "checksum"} {
		position[field] = livePosition[field]
	}
	position["server"], _, _ = strings.Cut(livePosition["server"].(string), "@")
	checkpoint["masters"], checkpoint["queued"] = live["masters"], true

	body, err := json.Marshal(checkpoint)
	require.NoError(w.t, err)
	file["crc32"] = crc32.ChecksumIEEE(body)
	text, err := json.Marshal(file)
	require.NoError(w.t, err)
	require.NoError(w.t, os.WriteFile(filepath.Join(w.daemon.StateDir, "checkpoint.json"), text, 0o600))
}

// storeReleasedKeys has this Redis hold the stored mark and filter, as if the filter had been built on it.
func (w *world) storeReleasedKeys() {
	ctx, keys := w.t.Context(), readJSON[storedKeys](w.t, "testdata", "v1", "redis.json")
	w.redis("FLUSHALL")
	history := w.shards[0].Client.InfoMap(ctx, "replication").Item("Replication", "master_replid")
	for key, fields := range keys.Hashes {
		if fields["live_master"] != "" {
			fields["live_master"], fields["until"] = history, fmt.Sprint(time.Now().Add(time.Minute).UnixMilli())
		}
		require.NoError(w.t, w.cache.HSet(ctx, key, fields).Err())
	}
	for key, value := range keys.Strings {
		require.NoError(w.t, w.cache.Set(ctx, key, value, 0).Err())
	}
}

func TestAnUpgradeCarriesOnWithNoSweep(t *testing.T) {
	eachFlavor(t, func(t *testing.T, flavor servers.Flavor) {
		w, ctx := upgradeWorld(t, flavor), t.Context()
		w.daemon.Start()
		w.drained() // The topic is there.
		require.Zero(t, w.daemon.Stop())
		w.storeReleasedCheckpoint(flavor)
		w.storeReleasedKeys()
		job, err := os.ReadFile("../retry/testdata/job-v1.bin")
		require.NoError(t, err)
		producer := kafka.Writer{Addr: kafka.TCP(w.kafka.Addr), Topic: "cachecanal.default.retry", RequiredAcks: kafka.RequireAll, BatchSize: 1}
		defer producer.Close()
		require.NoError(t, producer.WriteMessages(ctx, kafka.Message{Value: job}))

		filter, err := bloom.Open(w.cache, "users")
		require.NoError(t, err)
		maybe, err := filter.MayContain(ctx, []string{"user:1", "user:2", "user:3", "user:4"})
		require.NoError(t, err)
		require.Equal(t, []bool{true, true, true, false}, maybe)

		w.goes("user:1", "name:库存", "user:2", "no:2", "no:000002", "mail:b@x")
		w.stays("user:3", "no:3", "mail:c@x", "seen:2024-01-16 00:30:00")
		w.change("id=2")
		before := len(w.daemon.Output())
		w.daemon.Start()
		w.drained()
		w.expect()
		// A table that differed from its stored description would be swept once the log had been read this far.
		w.goes("user:1")
		w.stays("user:3")
		w.sql("FLUSH LOCAL TABLES")
		w.change("id=1")
		w.marked(w.shards[0])
		w.expect()
		require.NotContains(t, w.daemon.Output()[before:], "msg=swept")
		id := readJSON[object](t, "testdata", "v1", string(flavor)+".json")["checkpoint"].(object)["id"].(string)
		require.Contains(t, w.cache.HKeys(ctx, mark.Key("default", "0")).Val(), id, "the daemon keeps its ID")
	})
}
