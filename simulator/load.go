package simulator

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/cachecanal/cachecanal/strategies"
)

// LoadConfig describes seeded traffic. The same one always gives the same results.
type LoadConfig struct {
	Seed uint64 `json:"seed"`
	// Clients is the number of processes, which share Rate requests a second for Duration.
	Clients  int           `json:"clients"`
	Rate     float64       `json:"rate"`
	Duration time.Duration `json:"duration_ns"`
	// Keys are chosen by Zipf's law with the exponent Skew, or evenly if that is 0.
	Keys       int           `json:"keys"`
	Skew       float64       `json:"skew"`
	WriteShare float64       `json:"write_share"`
	TTL        time.Duration `json:"ttl_ns"`

	Cache    Latency `json:"cache_latency"`
	Database Latency `json:"db_latency"`
	// Binlog is the time from a commit to the daemon's sending its delete.
	Binlog Latency `json:"binlog_latency"`
	// Stall is the length of a client's pause, as for garbage collection or a throttled CPU.
	Stall Latency `json:"stall"`

	// Each rate is a chance per operation that can suffer it.
	StallRate     float64 `json:"stall_rate"`
	CrashRate     float64 `json:"crash_rate"`
	DropRate      float64 `json:"drop_rate"`
	LostReplyRate float64 `json:"lost_reply_rate"`
}

// DefaultLoad is a service on a bad day, so that twenty seconds show what a good one takes hours to.
func DefaultLoad() LoadConfig {
	const ms = time.Millisecond
	return LoadConfig{
		Seed: 1, Clients: 50, Rate: 2000, Duration: 20 * time.Second, Keys: 1000, Skew: 1.1, WriteShare: 0.05,
		TTL: time.Hour, Cache: Latency{ms / 2, 3 * ms}, Database: Latency{3 * ms, 40 * ms}, Binlog: Latency{2 * ms, 20 * ms},
		Stall: Latency{50 * ms, 800 * ms}, StallRate: 0.02, CrashRate: 0.001, DropRate: 0.001, LostReplyRate: 0.001,
	}
}

// maxRequests bounds the trace, which holds every read.
const maxRequests = 2_000_000

// Validate says what is wrong with the configuration, in the names of the command's flags.
func (c LoadConfig) Validate() error {
	for _, share := range []struct {
		name  string
		value float64
		most  float64
	}{
		{"writes", c.WriteShare, 1}, {"stall-rate", c.StallRate, 1}, {"crash-rate", c.CrashRate, 1},
		// The daemon retries until a delete succeeds, so some must.
		{"drop-rate", c.DropRate, 0.9}, {"lost-reply-rate", c.LostReplyRate, 0.9},
	} {
		if !(share.value >= 0 && share.value <= share.most) {
			return fmt.Errorf("--%s is %g: give a share from 0 to %g", share.name, share.value, share.most)
		}
	}
	switch requests := c.Rate * c.Duration.Seconds(); {
	case c.Clients < 1 || c.Clients > 100_000:
		return fmt.Errorf("--clients is %d: give from 1 to 100000", c.Clients)
	case c.Keys < 1:
		return fmt.Errorf("--keys is %d: give at least 1", c.Keys)
	case c.Skew != 0 && !(c.Skew > 1 && c.Skew <= 10):
		return fmt.Errorf("--skew is %g: give 0 for even keys, or an exponent above 1 and up to 10", c.Skew)
	case c.TTL < time.Millisecond || c.TTL > never/2:
		return fmt.Errorf("--ttl is %s: give from 1ms to %s", c.TTL, never/2)
	case c.Duration <= 0 || c.Duration > 1000*time.Hour:
		return fmt.Errorf("--duration is %s: give a time above 0 and up to 1000h", c.Duration)
	case c.Rate > 10e6 || !(requests >= 1 && requests <= maxRequests):
		return fmt.Errorf("--rate %g for --duration %s is %.0f requests: give from 1 to %d, at up to 10 million a second",
			c.Rate, c.Duration, requests, maxRequests)
	}
	return nil
}

// LoadResult is how one strategy fared under seeded traffic. The counts are this run's alone, and so the views show
// the ranges.
type LoadResult struct {
	Strategy   string  `json:"strategy"`
	Reads      int     `json:"reads"`
	StaleReads int     `json:"stale_reads"`
	StaleShare float64 `json:"stale_share"`
	// Windows counts the stale windows, and Stuck those that only a later write or the TTL could end.
	Windows int `json:"windows"`
	Stuck   int `json:"stuck"`
	// NeverStuck says that no schedule of the races and faults in this traffic gets stuck, which no run can show.
	NeverStuck   bool        `json:"never_stuck"`
	Window       Percentiles `json:"window"`
	Loads        int         `json:"loads"`
	Writes       int         `json:"writes"`
	WriteLatency Percentiles `json:"write_latency"`
	Ranges       Ranges      `json:"ranges"`
}

// RunLoad gives each strategy the same requests.
func RunLoad(ctx context.Context, all []strategies.Strategy, config LoadConfig) ([]LoadResult, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	return inParallel(ctx, len(all), func(ctx context.Context, i int) (LoadResult, error) {
		result, err := runTraffic(ctx, config, all[i])
		if err == nil && result.Stuck == 0 {
			result.NeverStuck, err = neverStuck(ctx, all[i])
		}
		return result, err
	})
}

// neverStuck searches the scenarios that traffic can produce: those with a primary to read and a working daemon.
func neverStuck(ctx context.Context, strategy strategies.Strategy) (bool, error) {
	for _, scenario := range Scenarios() {
		if scenario.CountsLoads() || scenario.ReadFrom != Primary || scenario.EarlyEvent || scenario.DaemonDown {
			continue
		}
		result, err := Explore(ctx, strategy, scenario, DefaultLimit)
		if err != nil || result.Verdict == Stuck || result.Verdict == Unknown {
			return false, err
		}
	}
	return true, nil
}

func runTraffic(ctx context.Context, config LoadConfig, strategy strategies.Strategy) (LoadResult, error) {
	t, err := newTraffic(ctx, config, strategies.Options{Strategy: strategy, TTL: config.TTL})
	if err != nil {
		return LoadResult{}, err
	}
	keys := rand.New(rand.NewPCG(config.Seed, 3))
	nextKey := func() uint64 { return keys.Uint64N(uint64(config.Keys)) }
	if config.Skew != 0 {
		nextKey = rand.NewZipf(keys, config.Skew, 1, uint64(config.Keys-1)).Uint64
	}
	err = t.run(0, func(random *rand.Rand) {
		key := strconv.FormatUint(nextKey(), 10)
		if random.Float64() < config.WriteShare {
			t.write(t.pick(random), key)
		} else {
			t.read(t.pick(random), key)
		}
	})
	return t.trace.result(strategy.Name, config.Duration), err
}

func (t trace) result(strategy string, end time.Duration) LoadResult {
	var stale, lengths, healed []time.Duration
	for _, read := range t.reads {
		if t.stale(read) {
			stale = append(stale, read.began)
		}
	}
	for _, w := range t.windows(end) {
		lengths = append(lengths, w.length)
		if !w.stuck {
			healed = append(healed, w.length)
		}
	}
	stuck, firstLoads := len(lengths)-len(healed), len(t.loads)-len(t.reloads)
	return LoadResult{
		Strategy: strategy, Reads: len(t.reads), Loads: len(t.loads),
		StaleReads: len(stale), StaleShare: float64(len(stale)) / float64(max(len(t.reads), 1)),
		Windows: len(lengths), Stuck: stuck, Window: percentilesOf(lengths),
		Writes: len(t.writes), WriteLatency: percentilesOf(t.writes),
		Ranges: Ranges{
			StaleShare:    shareRange(stale, end, len(t.reads)),
			ReloadShare:   shareRange(t.reloads, end, max(len(t.reads)-firstLoads, 0)),
			StuckPerWrite: countRange(stuck, len(t.writes)),
			WindowP50:     percentileRange(healed, 0.5), WindowP95: percentileRange(healed, 0.95),
			WriteP50: percentileRange(t.writes, 0.5),
		},
	}
}
