package monitor

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/config"
	"github.com/cachecanal/cachecanal/invalidator"
	"github.com/cachecanal/cachecanal/invalidator/rules"
	"github.com/cachecanal/cachecanal/invalidator/target"
)

func configFor(t testing.TB, historyMB int, tables ...string) *config.Config {
	var list []*rules.CompiledRule
	for _, table := range tables {
		rule, err := rules.Rule{Table: "shop." + table, Keys: []string{table + ":{id}"}}.Compile()
		require.NoError(t, err)
		list = append(list, rule)
	}
	return &config.Config{File: config.File{Audit: config.Audit{HistoryMB: historyMB}}, Compiled: rules.NewSet(list...)}
}

func newMonitor(t testing.TB, historyMB int, tables ...string) *Monitor {
	return New(configFor(t, historyMB, tables...), nil, func() error { return nil }, slog.New(slog.DiscardHandler))
}

// changed is a batch of the first rule's keys.
func changed(first, keys, keysPerTransaction int) invalidator.Event {
	rule, _ := rules.Rule{Table: "shop.users", Keys: []string{"users:{id}"}}.Compile()
	event := invalidator.Event{ReadAt: time.Now(), Rows: []rules.RowCount{{Count: int32(keys)}}, Plans: rules.NewSet(rule).Unplanned(nil)}
	for i := range keys {
		event.Targets = append(event.Targets, target.Key("users:"+strconv.Itoa(first+i)))
		event.Origins = append(event.Origins, rules.Origin{Transaction: int32(i / keysPerTransaction)})
		if i%keysPerTransaction == 0 {
			event.Transactions = append(event.Transactions, canal.Transaction{
				Start: canal.Point{File: "log.1", Offset: uint64(first + i)}, Committed: time.Now(),
			})
		}
	}
	return event
}

func TestTheRecordKeepsTheLatestWithinItsBound(t *testing.T) {
	m := newMonitor(t, 1, "users")
	for first := 0; first < 50_000; first += 100 {
		m.Observe(changed(first, 100, 10))
	}
	assert.InDelta(t, 1<<20-5000, m.history.bytes, 5000)
	assert.Empty(t, m.why(t.Context(), "users:5").Events)
	story := m.why(t.Context(), "users:49995")
	require.Len(t, story.Events, 1)
	assert.Contains(t, story.Events[0].Text, "log.1:49990 ")
	assert.True(t, story.Since.After(m.started))
}

func TestObservingAllocatesNothingForEachKey(t *testing.T) {
	m, event := newMonitor(t, 1, "users"), changed(0, 1000, 1)
	assert.LessOrEqual(t, testing.AllocsPerRun(100, func() { m.Observe(event) }), 3.0)
}

func TestNewRulesKeepTheCountsAndHistoryOfThoseThatStay(t *testing.T) {
	m := newMonitor(t, 1, "users", "carts")
	m.Observe(changed(0, 3, 1))
	m.Attach(configFor(t, 1, "orders", "users", "users"), nil)
	m.Observe(changed(3, 1, 1))
	response := httptest.NewRecorder()
	m.metricsHandler().ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	assert.Contains(t, response.Body.String(), "cachecanal_keys_total{rule=\"shop.orders\"} 1\ncachecanal_keys_total{rule=\"shop.users\"} 3\n")
	assert.NotContains(t, response.Body.String(), "carts")
	assert.Contains(t, m.why(t.Context(), "users:1").Events[0].Text, "a change to shop.users")
}

func TestLatencyStaysWithinWhatTheLocalClockKnows(t *testing.T) {
	now := time.Unix(1_700_000_000, 700_000_000)
	for name, c := range map[string]struct{ committed, complete, want time.Duration }{
		"a right clock":           {30 * time.Millisecond, 200 * time.Millisecond, 30 * time.Millisecond},
		"a clock that is ahead":   {-time.Hour, 200 * time.Millisecond, 2 * time.Millisecond},
		"a clock that is behind":  {time.Hour, 200 * time.Millisecond, 200 * time.Millisecond},
		"a daemon that is behind": {time.Minute, 2 * time.Minute, time.Minute},
		"whole seconds":           {700 * time.Millisecond, time.Second, 2 * time.Millisecond},
	} {
		l := latency{completeAsOf: now.Add(-c.complete)}
		l.add(invalidator.Event{ReadAt: now.Add(-2 * time.Millisecond), Transactions: []canal.Transaction{{Committed: now.Add(-c.committed)}}}, now)
		assert.Equal(t, c.want, l.worst, name)
		assert.GreaterOrEqual(t, l.quantile(1), c.want, name)
		assert.Less(t, l.quantile(1), 2*c.want, name)
	}
}

func BenchmarkObserve(b *testing.B) {
	for _, size := range [][2]int{{1000, 1000}, {1000, 1}, {1, 1}} {
		b.Run(fmt.Sprintf("keys=%d/transactions=%d", size[0], size[0]/size[1]), func(b *testing.B) {
			m, event := newMonitor(b, 16, "users"), changed(1_000_000, size[0], size[1])
			for b.Loop() {
				m.Observe(event)
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*size[0]), "ns/key")
			b.ReportMetric(float64(len(m.history.records)*size[0]), "keys-kept")
		})
	}
}
