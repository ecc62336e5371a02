package monitor

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/cachecanal/cachecanal/internal/audit"
	"github.com/cachecanal/cachecanal/internal/text"
	"github.com/cachecanal/cachecanal/internal/theme"
)

const shownSweeps, shownStuckKeys = 6, 8

// dashboard is what the page shows.
type dashboard struct {
	Name, Headline, Tone, Servers string
	Notices                       []notice
	Charts                        []chart
	Rules                         []ruleRow

	AuditOff bool
	// Audit covers AuditSpan, up to now.
	Audit     audit.Tally
	AuditSpan time.Duration
	Repaired  int64
	Stuck     []stuckKey
	MoreStuck int64

	PendingSweeps int64
	Causes        map[string]int64
	Sweeps        []*sweepPass

	Asked string
	Story *Story
}

type notice struct{ Tone, Text string }

type ruleRow struct {
	*ruleCounts
	Table     string
	Templates []string
	Broken    bool
}

func (m *Monitor) dashboard() *dashboard {
	s := m.snapshot()
	m.mu.Lock()
	samples, passes := m.samples, m.passes
	m.mu.Unlock()
	c := s.config
	d := &dashboard{
		Name: c.Name, Servers: "MySQL at " + c.MySQL.Addr + " → Redis at " + strings.Join(c.Redis.Addrs, ", "),
		AuditOff: c.Audit.Rate == 0, Audit: s.audited, AuditSpan: time.Since(m.started).Round(time.Second), Repaired: s.byStage[stageRepair],
		Stuck: s.stuck[:min(len(s.stuck), shownStuckKeys)], MoreStuck: int64(max(len(s.stuck)-shownStuckKeys, 0)),
		PendingSweeps: int64(s.status.PendingSweeps), Causes: map[string]int64{}, Sweeps: slices.Clone(passes[max(len(passes)-shownSweeps, 0):]),
	}
	if s.status.Saved != nil {
		d.Servers += " · checkpoint at " + s.status.Saved.String()
	}
	slices.Reverse(d.Sweeps)
	for cause, count := range s.sweeps {
		if count > 0 {
			d.Causes[string(cause)] = count
		}
	}
	recent := s.latency
	if len(samples) == keptSamples {
		first := samples[0]
		d.Audit.Subtract(first.audit)
		d.AuditSpan = time.Since(first.at)
		for i, n := range first.latency.buckets {
			recent.buckets[i] -= n
		}
	}
	d.addRules(s)
	d.addHealth(s)
	d.addCharts(s, samples, recent, m.queue != nil)
	return d
}

func (d *dashboard) addRules(s snapshot) {
	templates := map[string][]string{}
	for _, template := range s.config.Compiled.Templates {
		templates[template.Rule.Table] = append(templates[template.Rule.Table], template.Text)
	}
	for _, table := range slices.Sorted(maps.Keys(s.rules)) {
		d.Rules = append(d.Rules, ruleRow{s.rules[table], table, templates[table], s.status.BrokenRules[table] != nil})
	}
}

// addHealth lists what is wrong, the worst first. That one gives the headline.
func (d *dashboard) addHealth(s snapshot) {
	add := func(tone, headline, format string, args ...any) {
		if d.Notices = append(d.Notices, notice{tone, fmt.Sprintf(format, args...)}); d.Headline == "" {
			d.Headline, d.Tone = headline, tone
		}
	}
	outage := !s.status.Streaming || len(s.status.CacheErrs) > 0
	if s.notReady != nil && outage {
		add("bad", "Keys are not being deleted", "%v", s.notReady)
	}
	for _, table := range slices.Sorted(maps.Keys(s.status.BrokenRules)) {
		cause, _, _ := strings.Cut(s.status.BrokenRules[table].Error(), "\n")
		add("bad", "The rule for "+table+" is broken", "The rule for %s falls back to sweeps: %s", table, cause)
	}
	if n := len(s.stuck); n > 0 {
		add("bad", "The audit found "+text.Count(n, "stuck key"),
			"Some cached values differ from the database, and no delete is on its way; fix: cachecanal report --repair finds and deletes them all")
	}
	if s.notReady != nil && !outage {
		add("unsure", "Catching up", "%v", s.notReady)
	}
	if s.kafka.Jobs > 0 {
		add("unsure", "Retries are waiting", "Kafka holds %s, the oldest for %s", text.Count(s.kafka.Jobs, "job"), theme.Duration(s.kafka.oldestAge()))
	}
	if s.kafka.DeadLetters > 0 {
		add("unsure", "There are dead letters", "Kafka holds %s; fix: see cachecanal retry status", text.Count(s.kafka.DeadLetters, "dead letter"))
	}
	if s.kafka.err != nil {
		add("unsure", "Kafka is not available", "%v", s.kafka.err)
	}
	for _, err := range s.status.ReplicaErrs {
		add("unsure", "A replica is behind", "%v", err)
	}
	if s.auditErr != nil && !outage {
		add("unsure", "The audit cannot check keys", "The audit has failed: %v", s.auditErr)
	}
	if d.Headline == "" {
		d.Headline, d.Tone = "The pipeline is healthy", "good"
	}
}

func (d *dashboard) addCharts(s snapshot, samples []sample, recent histogram, hasKafka bool) {
	seconds := func(n float64) string { return theme.Duration(time.Duration(n * float64(time.Second))) }
	amount := func(n float64) string { return strings.TrimSpace(humanize.SIWithDigits(n, 1, "")) }
	pace := func(i int) float64 {
		if i <= 0 {
			return 0
		}
		return float64(samples[i].keys-samples[i-1].keys) / samples[i].at.Sub(samples[i-1].at).Seconds()
	}

	lag := chart{Title: "Lag", Figure: theme.Duration(s.lag), Caption: "every older commit has been read"}
	if s.lag > 3*time.Second {
		lag.Tone = "bad"
	}
	window := chart{Title: "Stale window", Figure: "–", Caption: "from commit to delete; none yet"}
	if bound := recent.quantile(0.99); bound > 0 {
		window.Figure, window.Caption = "≤ "+theme.Duration(bound), "commit to delete, for 99%; worst below"
	} else if recent.buckets[len(latencyBounds)] > 0 {
		window.Figure, window.Caption = "> "+theme.Duration(latencyBounds[len(latencyBounds)-1]), "commit to delete; worst below"
	}
	if !s.failingSince.IsZero() {
		window.Figure, window.Caption, window.Tone = theme.Duration(time.Since(s.failingSince)), "and growing, until the retries succeed", "bad"
	}
	backlog := chart{Title: "Backlog", Figure: text.Count(s.status.WaitingKeys, "key"), Caption: "failed deletes that wait in memory"}
	if hasKafka {
		backlog.Figure, backlog.Caption = text.Count(s.kafka.Jobs, "job"), "in Kafka, and "+text.Count(s.status.WaitingKeys, "key")+" in memory"
	}
	if s.status.WaitingKeys > 0 || s.kafka.Jobs > 0 {
		backlog.Tone = "unsure"
	}
	deletes := chart{Title: "Keys a second", Figure: text.Number(int64(pace(len(samples)-1) + 0.5)), Caption: text.Number(s.byStage[stageFirst]) + " since the start"}
	d.Charts = []chart{
		lag.plot(samples, 1, func(i int) float64 { return samples[i].lag.Seconds() }, seconds),
		window.plot(samples, 0.01, func(i int) float64 { return samples[i].window.Seconds() }, seconds),
		backlog.plot(samples, 10, func(i int) float64 { return float64(samples[i].waiting + samples[i].jobs) }, amount),
		deletes.plot(samples, 10, pace, amount),
	}
}
