package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/pause"
	"github.com/cachecanal/cachecanal/internal/servers"
)

func TestKillsAndOutagesLeaveNoKeyBehind(t *testing.T) {
	eachFlavor(t, func(t *testing.T, flavor servers.Flavor) {
		require.Empty(t, keysLeftByKills(newWorld(t, flavor, "kafka"), *seed), "seed %d", *seed)
	})
}

var earlyCheckpoint = mutation{
	"a checkpoint that moves early", "invalidator/core/checkpoint.go", "c.floorOf((*work).holdsCheckpoint).state, c.era",
	"RIGHT; if !KEPT { saved.Source = c.source.read.state }",
}

// The test above is only worth something if it can fail.
func TestKillsExposeACheckpointThatMovesEarly(t *testing.T) {
	t.Parallel()
	mutant := buildMutant(t)
	var left []string
	// On a busy machine the mutant may be killed before it has saved.
	for try := uint64(0); try < 3 && len(left) == 0; try++ {
		t.Run("", func(t *testing.T) {
			w := newWorld(t, servers.MariaDB, "kafka")
			w.daemon.Binary, w.daemon.Env = mutant, append(w.daemon.Env, mutationVariable+"="+earlyCheckpoint.name)
			left = keysLeftByKills(w, *seed+try)
		})
	}
	require.NotEmpty(t, left)
	t.Logf("the mutant left %d keys behind", len(left))
}

// keysLeftByKills kills the daemon in each state of Redis and Kafka, and returns the changed rows' keys that are
// still cached once it has caught up. Nothing can hide a lost delete: each row is written once, Redis is cut off and
// not restarted, and the keys of the unwritten rows show that there was no sweep.
func keysLeftByKills(w *world, seed uint64) []string {
	const rows, writePeriod = 2000, 25 * time.Millisecond
	random := rand.New(rand.NewPCG(seed, 0))
	w.createUsers(rows + 1)
	w.daemon.Set("second_delete", "200ms")
	w.daemon.Start()
	w.stays(w.userKeys("TRUE")...)

	writing, stopWriting := context.WithCancel(w.t.Context())
	defer stopWriting()
	w.background.Go(func() error {
		for id := 1; id <= rows && pause.For(writing, writePeriod) == nil; id++ {
			if _, err := w.main.ExecContext(w.t.Context(), fmt.Sprint("UPDATE users SET n=1 WHERE id=", id)); err != nil {
				return err
			}
		}
		return nil
	})
	upTo := func(longest time.Duration) { time.Sleep(time.Duration(random.Int64N(int64(longest)))) }
	for _, round := range random.Perm(8) {
		redisDown, kafkaDown, outlastsASave := round&1 != 0, round&2 != 0, round&4 != 0
		if outlastsASave {
			w.daemon.AwaitReady()
		}
		if upTo(300 * time.Millisecond); kafkaDown {
			w.down("kafka")
		}
		if redisDown {
			w.links["redis"].Cut()
		}
		if upTo(time.Second); outlastsASave {
			time.Sleep(1500 * time.Millisecond)
		}
		w.daemon.Kill()
		w.daemon.Launch("run")
		if upTo(300 * time.Millisecond); kafkaDown {
			w.up("kafka")
		}
		w.links["redis"].Mend()
	}
	stopWriting()
	require.NoError(w.t, w.background.Wait())

	changed := map[string]bool{}
	for _, key := range w.userKeys("n=1") {
		changed[key] = true
		delete(w.spared, key)
	}
	require.Greater(w.t, len(changed), 50)
	w.expect()
	w.marked(w.shards[0])
	left, _, err := w.partition(changed)
	require.NoError(w.t, err)
	return left
}
