package e2e

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"sort"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/pause"
	"github.com/cachecanal/cachecanal/internal/servertest"
	"github.com/cachecanal/cachecanal/strategies"
)

// A row is read about ten times as often as it is written, and stays unwritten for several times maxStaleness.
const (
	chaosRows               = 150
	writePeriod, readPeriod = 80 * time.Millisecond, 30 * time.Millisecond
	boundedReaders          = 4
	// slowLoad outlasts the second delete, so that only the lease keeps its old row out.
	slowLoad = 1500 * time.Millisecond
)

// history has when each version of each row was known to be committed.
type history struct {
	mu      sync.Mutex
	commits map[int][]commit
}

type commit struct {
	version int
	at      time.Time
}

func (h *history) add(id, version int, at time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.commits[id] = append(h.commits[id], commit{version, at})
}

// staleness returns how long before a read began its version had been replaced.
func (h *history) staleness(id, version int, began time.Time) time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	commits := h.commits[id]
	next := sort.Search(len(commits), func(i int) bool { return commits[i].version > version })
	if next == len(commits) {
		return 0
	}
	return max(began.Sub(commits[next].at), 0)
}

func TestHistoryMeasuresFromTheFirstNewerCommit(t *testing.T) {
	h, start := &history{commits: map[int][]commit{}}, time.Now()
	h.add(1, 5, start)
	h.add(1, 9, start.Add(4*time.Second))
	for version, want := range map[int]time.Duration{0: 10 * time.Second, 5: 6 * time.Second, 7: 6 * time.Second, 9: 0} {
		require.Equal(t, want, h.staleness(1, version, start.Add(10*time.Second)), version)
	}
	require.Zero(t, h.staleness(1, 5, start))
}

type tally struct {
	reads, hits, failed, overBound int
	stalest                        time.Duration
}

func (t tally) String() string {
	return fmt.Sprintf("%d reads, %d of them hits, %d over the bound, the stalest %s; %d more failed with the database",
		t.reads, t.hits, t.overBound, t.stalest.Round(time.Millisecond), t.failed)
}

// readers share a cache, whose keys have no TTL to heal them.
type readers struct {
	prefix string
	cache  *strategies.Cache[int]

	mu    sync.Mutex
	count tally
}

func (r *readers) note(change func(*tally)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.count)
}

func (r *readers) tally() (count tally) {
	r.note(func(now *tally) { count = *now })
	return count
}

// traffic is an application that leaves every delete to the daemon.
type traffic struct {
	*world
	db      *sql.DB
	history history
	// The plain readers have no bound, and show what the faults would do without one.
	bounded, plain *readers
	// writing is held during a write, and during an audit.
	writing         sync.Mutex
	writes, audited int
}

func newTraffic(w *world) *traffic {
	w.createUsers(chaosRows)
	w.daemon.Rule("shop.users", "plain:{id}")
	db, err := sql.Open("mysql", w.database.RootDSN("shop"))
	require.NoError(w.t, err)
	tr := &traffic{world: w, db: db, history: history{commits: map[int][]commit{}}}
	tr.db.SetMaxIdleConns(2 * boundedReaders)
	w.t.Cleanup(func() { _ = tr.db.Close() })
	tr.bounded, tr.plain = tr.newReaders("user:", maxStaleness), tr.newReaders("plain:", 0)
	return tr
}

func (tr *traffic) newReaders(prefix string, bound time.Duration) *readers {
	r := &readers{prefix: prefix}
	var err error
	r.cache, err = strategies.New[int](tr.cache, strategies.Options{TTL: strategies.Off, MaxStaleness: bound, Hooks: strategies.Hooks{
		Error: func(string, error) {},
		Read: func(_ string, hit bool) {
			if hit {
				r.note(func(count *tally) { count.hits++ })
			}
		},
	}})
	require.NoError(tr.t, err)
	return r
}

func (tr *traffic) start(seed uint64) (stop func()) {
	ctx, cancel := context.WithCancel(tr.t.Context())
	var actors sync.WaitGroup
	var stream uint64
	every := func(period time.Duration, act func(*rand.Rand)) {
		stream++
		random := rand.New(rand.NewPCG(seed, stream))
		actors.Go(func() {
			for pause.For(ctx, period) == nil {
				act(random)
			}
		})
	}
	version := 0
	every(writePeriod, func(random *rand.Rand) {
		version++
		tr.write(1+random.IntN(chaosRows), version)
	})
	for range boundedReaders {
		every(readPeriod, func(random *rand.Rand) { tr.read(ctx, tr.bounded, random) })
	}
	every(readPeriod, func(random *rand.Rand) { tr.read(ctx, tr.plain, random) })
	return func() {
		cancel()
		actors.Wait()
	}
}

// write has no time limit, so none can commit during an audit. One that fails may still have been committed.
func (tr *traffic) write(id, version int) {
	tr.writing.Lock()
	defer tr.writing.Unlock()
	if _, err := tr.db.Exec("UPDATE users SET n=? WHERE id=?", version, id); err == nil {
		tr.history.add(id, version, time.Now())
		tr.writes++
	}
}

func (tr *traffic) read(ctx context.Context, r *readers, random *rand.Rand) {
	id, slow, began := 1+random.IntN(chaosRows), random.IntN(200) == 0, time.Now()
	key := fmt.Sprint(r.prefix, id)
	version, err := r.cache.Get(ctx, key, func(ctx context.Context) (version int, err error) {
		if err = tr.db.QueryRowContext(ctx, "SELECT n FROM users WHERE id=?", id).Scan(&version); err == nil && slow {
			err = pause.For(ctx, slowLoad)
		}
		return version, err
	})
	age := tr.history.staleness(id, version, began)
	r.note(func(count *tally) {
		if err != nil {
			count.failed++
			return
		}
		count.reads, count.stalest = count.reads+1, max(count.stalest, age)
		if age > maxStaleness {
			count.overBound++
		}
	})
	if err == nil && r == tr.bounded && age > maxStaleness {
		tr.t.Errorf("at %s, %s gave version %d, which had been replaced %s before", began.Format(time.StampMilli), key, version, age)
	}
}

// audit holds the writes until the daemon claims to have done everything, and then allows no key to differ from its row.
func (tr *traffic) audit() {
	tr.writing.Lock()
	defer tr.writing.Unlock()
	for _, shard := range tr.shards {
		tr.marked(shard)
	}
	tr.reconnectIfLost()
	rows := tr.query(tr.main, "SELECT n FROM users ORDER BY id")
	var cached []redis.Cmder
	servertest.Eventually(tr.t, func() error {
		pipeline := tr.cache.Pipeline()
		for id := 1; id <= chaosRows; id++ {
			pipeline.Get(tr.t.Context(), fmt.Sprint(tr.bounded.prefix, id))
			pipeline.Get(tr.t.Context(), fmt.Sprint(tr.plain.prefix, id))
		}
		cached, _ = pipeline.Exec(tr.t.Context())
		for _, get := range cached {
			if err := get.Err(); err != nil && !errors.Is(err, redis.Nil) {
				return err
			}
		}
		return nil
	})
	for i, get := range cached {
		if value := get.(*redis.StringCmd).Val(); get.Err() == nil && strategies.KindOf(value) == strategies.KindValue {
			tr.audited++
			require.Equal(tr.t, rows[i/2], value, "%s is stuck", get.Args()[1])
		}
	}
	require.False(tr.t, tr.t.Failed(), "a read was older than the bound")
}

func (tr *traffic) reconnectIfLost() {
	if tr.main.PingContext(tr.t.Context()) != nil {
		tr.reconnect()
	}
}
