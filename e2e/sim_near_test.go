package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/simulator"
)

// safeguard is a [mutation] that removes some source from a file in strategies/.
type safeguard struct {
	name, file, right, wrong string
	// scenario must then break the promise.
	scenario string
	promise  simulator.Promise
}

const (
	skipped  = "if KEPT { RIGHT }"
	unheeded = "KEPT && RIGHT"
)

// caughtUpLink is a declaration that one of the replacements needs.
const caughtUpLink = `
	type caughtUp struct { Link; err error }
	func (l caughtUp) CatchUp(context.Context) error { return l.err }`

var nearSafeguards = []safeguard{
	{"eviction by a notice", "near.go", "n.entries.Invalidate(key)", skipped, "late-notice", simulator.Evicted},
	{"the notice counter", "near.go", "n.notices.of(keys[i]).Load() != t.notices[i]", unheeded, "early-notice", simulator.Evicted},
	{"the epoch of a lost link", "near.go", "entry.epoch != n.epoch.Load()", unheeded, "link-closed", simulator.Evicted},
	{"the epoch of a flush", "near.go", "n.epoch.Add(1)", skipped, "redis-flushed", simulator.Evicted},
	{"the flush when a link is lost", "near_link.go", "l.tier.evict(nil)", skipped, "link-closed", simulator.Evicted},
	{"the end of the beat when a link is lost", "near_link.go", "l.tier.beat.Store(nil)", skipped, "link-closed", simulator.Evicted},
	{"no copy without a link", "near.go", "!n.link.use(tracked, keys, tags)", "RIGHT && KEPT", "link-closed", simulator.Evicted},
	{"linkLife on a silent link", "near.go", "elapsed(b.at, now) >= linkLife", unheeded, "link-half-open", simulator.Evicted},
	{"linkLife in a paused process", "near.go", "elapsed(b.at, now) >= linkLife", unheeded, "process-paused", simulator.Evicted},
	{
		"a beat counts from its PING", "near_link.go", "l.tier.beat.Store(b)", "if !KEPT { b.at = l.runtime.Now() }; RIGHT",
		"late-notice", simulator.LiveLink,
	},
	{
		"MaxStaleness for a near hit", "near.go", "elapsed(b.at, now)+lag > n.env.options.MaxStaleness",
		unheeded, "near-bounded", simulator.WithinBound,
	},
	{
		"the lag of a copy's read", "near.go", "n.vouch(entry, t.sent, finding.Lag)",
		"if !KEPT { finding.Lag = 0 }; RIGHT", "near-bounded", simulator.WithinBound,
	},
	{
		"a copy counts from its request", "near.go", "life, kind := nearLife, KindOf(finding.Value)",
		"if !KEPT { t.sent = n.env.Runtime.Now() }; RIGHT", "near-bounded", simulator.WithinBound,
	},
	{
		"marks before the catch-up", "near_link.go", "b.lags = link.Lags(ctx, options.Pipeline)",
		"if !KEPT { link = caughtUp{link, link.CatchUp(ctx)} }; RIGHT", "mark-ahead", simulator.WithinBound,
	},
	{"eviction at the end of Write", "process.go", "n.evict(keys)", skipped, "read-after-write", simulator.OwnWrites},
	{"the catch-up in Sync", "sync.go", "e.process.catchUp(ctx)", skipped, "read-after-sync", simulator.OwnWrites},
	{
		"the daemon before the catch-up", "sync.go", "if err := e.syncer.Sync(ctx, e.options.Pipeline); err != nil {",
		"if !KEPT { e.process.catchUp(ctx); return e.syncer.Sync(ctx, e.options.Pipeline) }; RIGHT", "read-after-sync", simulator.OwnWrites,
	},
	{"Sync ends the last beat", "near_link.go", "b != nil && b.number <= earlier", unheeded, "read-after-sync", simulator.OwnWrites},
	{"Sync voids a beat on its way", "near_link.go", "l.void = max(l.void, earlier)", skipped, "read-after-sync", simulator.OwnWrites},
	{"the entries of tags", "near.go", "present != entry.tags[i]", unheeded, "near-tagged", simulator.OwnWrites},
	{
		"a tag's entry from before the read", "near.go", "func (n *near) keep(t *ticket, keys []string, found []Finding) {",
		`RIGHT; if !KEPT { t.tags[0], _ = n.entries.SetIfAbsent("tag", &nearEntry{}) }`, "near-tagged", simulator.OwnWrites,
	},
	{"a hot row's age", "hot.go", "elapsed(r.began, e.Runtime.Now()) > e.options.MaxStaleness", unheeded, "hot-row", simulator.WithinBound},
	{
		"a hot row counts from the start of its load", "hot.go", "func (h *hotRows) keep(key string, r row) {",
		"RIGHT; if !KEPT { r.began = h.env.Runtime.Now() }", "hot-row", simulator.WithinBound,
	},
	{"a hot row's count of changes", "hot.go", "r.changes != e.process.changes(key, m.tags)", unheeded, "hot-row-own", simulator.OwnWrites},
	{
		"changes are counted before the load", "hot.go", "h.loads.Compute(key,",
		"if !KEPT { r.changes = h.env.process.changes(key, nil) }; RIGHT", "hot-row-own", simulator.OwnWrites,
	},
	{"Write counts as a change", "process.go", "p.writes.of(key).Add(1)", skipped, "hot-row-own", simulator.OwnWrites},
	{"Sync counts as a change", "sync.go", "e.process.syncs.Add(1)", skipped, "hot-row-own", simulator.OwnWrites},
	{"a tag's Write counts as a change", "process.go", "count += p.writes.of(tag).Load()", skipped, "hot-row-tagged", simulator.OwnWrites},
}

func TestSimFailsWithoutEachNearSafeguard(t *testing.T) {
	t.Parallel()
	mutant := buildMutant(t)
	sim := func(t *testing.T, removed string, args ...string) (output []byte, exitCode int) {
		command := exec.CommandContext(t.Context(), mutant, append([]string{"sim"}, args...)...)
		command.Env = append(os.Environ(), mutationVariable+"="+removed)
		output, err := command.Output()
		require.NotEmpty(t, output, err)
		return output, command.ProcessState.ExitCode()
	}
	output, exitCode := sim(t, "", "--near", "--near-schedules", "200")
	require.Zero(t, exitCode, "the switches alone broke a promise:\n%s", output)

	for _, s := range nearSafeguards {
		t.Run(s.name, func(t *testing.T) {
			// Most are caught at once. The rarest take a few schedules in a thousand, which any change to the library redraws.
			for schedules := 200; schedules <= 5000; schedules *= 5 {
				output, exitCode := sim(t, s.name, "--json", "--scenario", s.scenario, "--near-schedules", strconv.Itoa(schedules))
				var report simulator.Report
				require.NoError(t, json.Unmarshal(output, &report))
				if caught := report.Near[0].Broken[s.promise]; caught > 0 {
					t.Logf("%s breaks %s in %d of %d schedules", s.scenario, s.promise, caught, schedules)
					assert.Equal(t, 1, exitCode)
					return
				}
			}
			t.Errorf("%s keeps %s without it: the scenario is too weak, or the safeguard needless", s.scenario, s.promise)
		})
	}
	output, _ = sim(t, "eviction at the end of Write", "--scenario", "read-after-write")
	assert.Contains(t, string(output), "BROKEN. The last read began after Write or Sync had returned, and gave the old value.")
}
