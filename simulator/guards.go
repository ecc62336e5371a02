package simulator

import (
	"context"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cachecanal/cachecanal/strategies"
)

// Guard is a scenario in which a cache fails to protect its database, run with and without the defence.
type Guard struct {
	Name  string `json:"name"`
	Story string `json:"story"`

	config LoadConfig
	// The chart runs from `from` to the configuration's Duration, in steps of bucket.
	from, bucket time.Duration
	variants     []variant
	// warm is how many keys are read at time zero.
	warm    int
	nextKey func(now time.Duration, random *rand.Rand) string
}

type variant struct {
	name    string
	options strategies.Options
	filter  bool
}

// GuardResult is a chart of database load over time.
type GuardResult struct {
	Guard
	Seed          uint64   `json:"seed"`
	FromSeconds   float64  `json:"from_s"`
	BucketSeconds float64  `json:"bucket_s"`
	Series        []Series `json:"series"`
}

// Series is the database's load under one set of options.
type Series struct {
	Name           string    `json:"name"`
	LoadsPerSecond []float64 `json:"loads_per_second"`
	Peak           float64   `json:"peak_per_second"`
	Loads          int       `json:"loads"`
	// SlowReads counts the reads that took over SlowRead.
	SlowReads int `json:"slow_reads"`
}

// SlowRead is far more than a hit takes, so a read that takes longer waited for a load.
const SlowRead = 20 * time.Millisecond

const absentPrefix = "absent:"

// Guards returns the three scenarios.
func Guards() []Guard {
	const ms, second = time.Millisecond, time.Second
	config := func(rate float64, until, load time.Duration) LoadConfig {
		return LoadConfig{
			Clients: 20, Rate: rate, Duration: until, Cache: Latency{ms / 2, 2 * ms}, Database: Latency{load, load},
		}
	}
	anyOf := func(keys int, random *rand.Rand) string { return strconv.Itoa(random.IntN(keys)) }
	return []Guard{
		{
			Name:   "penetration",
			Story:  "Of 1,000 reads a second, from 5s on 9 in 10 are for one of 2,000 ids that have no row.",
			config: config(1000, 21*second, 3*ms), from: second, bucket: second / 2, warm: 200,
			nextKey: func(now time.Duration, random *rand.Rand) string {
				if now >= 5*second && random.IntN(10) > 0 {
					return absentPrefix + anyOf(2000, random)
				}
				return anyOf(200, random)
			},
			variants: []variant{
				{name: "no guard", options: strategies.Options{MissTTL: strategies.Off}},
				{name: "cached misses (default)"},
				{name: "cached misses and a 3% filter", filter: true},
			},
		},
		{
			Name:   "breakdown",
			Story:  "One key is read 1,000 times a second, takes 200ms to load, and has a TTL of 5s.",
			config: config(1000, 22*second, 200*ms), from: 2 * second, bucket: second / 2, warm: 1,
			nextKey: func(time.Duration, *rand.Rand) string { return "0" },
			variants: []variant{
				{name: "no guard", options: strategies.Options{TTL: 5 * second, Strategy: strategies.DBThenDelete()}},
				{name: "lease (default)", options: strategies.Options{TTL: 5 * second}},
				{name: "lease and early refresh", options: strategies.Options{TTL: 5 * second, EarlyRefresh: second}},
			},
		},
		{
			Name:   "avalanche",
			Story:  "500 keys, read 500 times a second in all, were cached together with a TTL of 5 minutes.",
			config: config(500, 308*second, 30*ms), from: 268 * second, bucket: second, warm: 500,
			nextKey: func(_ time.Duration, random *rand.Rand) string { return anyOf(500, random) },
			variants: []variant{
				{name: "no guard", options: strategies.Options{TTL: 5 * time.Minute, Jitter: strategies.Off}},
				{name: "10% jitter (default)", options: strategies.Options{TTL: 5 * time.Minute}},
			},
		},
	}
}

// Run gives each of the guard's variants the same requests.
func (g Guard) Run(ctx context.Context, seed uint64) (GuardResult, error) {
	g.config.Seed = seed
	series, err := inParallel(ctx, len(g.variants), func(ctx context.Context, i int) (Series, error) {
		t, err := newTraffic(ctx, g.config, g.variants[i].options)
		if err != nil {
			return Series{}, err
		}
		t.exists = exists
		if g.variants[i].filter {
			t.options.Filter = modelFilter{t}
		}
		for key := range g.warm {
			t.read(t.pick(t.world.random), strconv.Itoa(key))
		}
		err = t.run(g.from, func(random *rand.Rand) { t.read(t.pick(random), g.nextKey(t.world.now, random)) })
		return g.chart(g.variants[i].name, t.trace), err
	})
	return GuardResult{g, seed, g.from.Seconds(), g.bucket.Seconds(), series}, err
}

func (g Guard) chart(name string, t trace) Series {
	s := Series{Name: name, LoadsPerSecond: make([]float64, (g.config.Duration-g.from)/g.bucket)}
	for _, at := range t.loads {
		if at >= g.from && at < g.config.Duration {
			s.LoadsPerSecond[(at-g.from)/g.bucket] += 1 / g.bucket.Seconds()
			s.Loads++
		}
	}
	s.Peak = slices.Max(s.LoadsPerSecond)
	for _, r := range t.reads {
		if r.began >= g.from && r.ended-r.began > SlowRead {
			s.SlowReads++
		}
	}
	return s
}

func exists(key string) bool { return !strings.HasPrefix(key, absentPrefix) }

// modelFilter behaves as a Bloom filter with an error rate of 3% does: it is always wrong about the same keys.
type modelFilter struct{ traffic *traffic }

func (f modelFilter) MayContain(_ context.Context, keys []string) ([]bool, error) {
	maybe := make([]bool, len(keys))
	return maybe, f.traffic.perform(operation{kind: cacheRead, apply: func() error {
		for i, key := range keys {
			maybe[i] = exists(key) || crc32.ChecksumIEEE([]byte(key))%100 < 3
		}
		return nil
	}})
}

func (modelFilter) Add(context.Context, []string) error { return nil }
