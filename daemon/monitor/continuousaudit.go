package monitor

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/pause"
	"github.com/cachecanal/cachecanal/internal/trouble"
	"github.com/cachecanal/cachecanal/invalidator"
	"github.com/cachecanal/cachecanal/invalidator/sweep"
	"github.com/cachecanal/cachecanal/invalidator/target"
	"github.com/cachecanal/cachecanal/report/audit"
)

const (
	stepLimit = 30 * time.Second
	// longestExcuse is how long a lag, a backlog or a sweep can explain a wrong value.
	longestExcuse = 5 * time.Minute
	maxStuckKeys  = 1000
)

var errStarting = errors.New("the daemon has not read the tables yet")

// continuousAudit checks a few keys each second.
type continuousAudit struct {
	monitor  *Monitor
	trouble  *trouble.Log
	warnings rate.Sometimes
	watch    audit.Watch
	sampler  keySampler

	// busy guards the auditor and what it was made for.
	busy     *semaphore.Weighted
	auditor  *audit.Auditor
	pipeline *pipeline
	catalog  *canal.Catalog

	mu    sync.Mutex
	stuck map[audit.Location]stuckKey
	// worked is when a step last succeeded.
	worked time.Time
}

// stuckKey is a key that is still stuck, as far as the audit knows.
type stuckKey struct {
	audit.Location
	Table  string
	Fields []string
	// Since is when it was found stuck, and Checked when it was last seen to be wrong.
	Since, Checked time.Time
	HasTTL         bool
}

func newContinuousAudit(m *Monitor) *continuousAudit {
	return &continuousAudit{
		monitor: m, worked: m.started, busy: semaphore.NewWeighted(1), stuck: map[audit.Location]stuckKey{}, warnings: rate.Sometimes{Interval: time.Minute},
		trouble: trouble.New(m.log, "the audit cannot check keys; deletes do not depend on it", "the audit works again"),
	}
}

// use lends out an auditor for today's rules and tables.
func (a *continuousAudit) use(ctx context.Context, pipeline *pipeline, work func(*audit.Auditor) error) (err error) {
	if pipeline.inv == nil {
		return errStarting
	}
	catalog, shapes := pipeline.inv.Schema()
	if catalog == nil {
		return errStarting
	}
	if err := a.busy.Acquire(ctx, 1); err != nil {
		return err
	}
	defer a.busy.Release(1)
	c := pipeline.config
	if a.auditor == nil || a.pipeline != pipeline || a.catalog != catalog {
		a.pipeline, a.catalog = pipeline, catalog
		if a.auditor, err = audit.New(ctx, audit.Config{
			Source: pipeline.inv.Source, Cache: pipeline.inv.Cache, Templates: c.Compiled.Templates, Verify: c.Verify,
			Catalog: catalog, Shapes: shapes, StatedZone: c.Source.TimeZone != nil,
			Peers: sweep.NewPeers(c.Name, pipeline.inv.Cache, pipeline.inv.Source),
		}); err != nil {
			return err
		}
		for _, problem := range a.auditor.Problems {
			a.monitor.log.Warn("the audit counts some keys as unverifiable", "error", problem)
		}
	}
	return work(a.auditor)
}

func (a *continuousAudit) run(ctx context.Context) {
	var lastSample time.Time
	for rest := samplePeriod; pause.For(ctx, rest) == nil; {
		began, pipeline := time.Now(), a.monitor.current.Load()
		status := pipeline.status()
		rest = samplePeriod
		if pipeline.config.Audit.Rate == 0 {
			a.forget()
			continue
		}
		// Servers that are in trouble are left alone, and are reported already.
		if !status.Streaming || len(status.CacheErrs) > 0 {
			continue
		}
		sample := began.Sub(lastSample) >= samplePeriod
		if sample {
			lastSample = began
		}
		step, cancel := context.WithTimeout(ctx, stepLimit)
		err := a.use(step, pipeline, func(auditor *audit.Auditor) error { return a.step(step, auditor, pipeline, status, sample) })
		cancel()
		if ctx.Err() != nil || errors.Is(err, errStarting) {
			continue
		}
		a.trouble.Set(err)
		if err != nil {
			a.monitor.mu.Lock()
			a.monitor.auditErrors++
			a.monitor.mu.Unlock()
			continue
		}
		a.mu.Lock()
		a.worked = time.Now()
		a.mu.Unlock()
		rest = time.Until(lastSample.Add(samplePeriod))
		if a.watch.Len() > 0 {
			rest = min(rest, time.Until(a.watch.Next()))
		}
		// However slow the servers are, the audit keeps them busy for a fifth of the time at most.
		rest = max(rest, 50*time.Millisecond, 4*time.Since(began))
	}
}

func (a *continuousAudit) step(ctx context.Context, auditor *audit.Auditor, pipeline *pipeline, status invalidator.Status, sample bool) error {
	c := pipeline.config
	lag, behind := time.Since(status.CompleteAsOf), status.NotReady() != nil || status.Queued || len(status.ReplicaErrs) > 0
	a.watch.Wait, a.watch.Excused = c.Audit.Wait, func(age time.Duration) bool {
		return age < c.SecondDelete+longestExcuse && (behind || age-lag < c.SecondDelete)
	}
	settled, err := a.watch.Recheck(ctx, max(c.Audit.Rate, audit.BatchSize), auditor.Check)
	if err = errors.Join(err, a.count(ctx, pipeline, settled)); err != nil || !sample {
		return err
	}
	if err := a.revisitStuck(ctx, auditor.Check, (c.Audit.Rate+3)/4); err != nil {
		return err
	}
	if a.watch.Full() || float64(a.watch.Len()) > float64(c.Audit.Rate)*max(c.Audit.Wait.Seconds(), 1) {
		return nil
	}
	locations, err := a.sampler.next(ctx, &a.monitor.history, pipeline, auditor)
	for batch := range slices.Chunk(locations, audit.BatchSize) {
		findings, err := auditor.Check(ctx, batch)
		if err == nil {
			err = a.count(ctx, pipeline, a.watch.Add(findings))
		}
		if err != nil {
			return err
		}
	}
	return err
}

func (a *continuousAudit) count(ctx context.Context, pipeline *pipeline, findings []audit.Finding) error {
	m := a.monitor
	findings = slices.DeleteFunc(findings, func(f audit.Finding) bool { return f.Template == nil })
	m.mu.Lock()
	for _, f := range findings {
		if rule := m.rules[f.Template.Rule.Table]; rule != nil {
			rule.Audit.Count(f.Verdict)
			m.audited.Count(f.Verdict)
		}
	}
	m.mu.Unlock()

	stuck := slices.DeleteFunc(findings, func(f audit.Finding) bool { return f.Verdict != audit.Stuck })
	var keys []string
	for _, f := range stuck {
		keys = append(keys, f.Key())
		if a.remember(f) {
			m.record(&record{at: time.Now(), stage: stageStuck, keys: target.Keys(f.Key()), note: strings.Join(f.Fields(), ", ")})
		}
		// The key itself may be private.
		a.warnings.Do(func() {
			m.log.Warn("the audit found a stuck key; the dashboard lists them, and cachecanal report finds all",
				"template", f.Template.Text, "fields", strings.Join(f.Fields(), ","), "repair", pipeline.config.Audit.Repair)
		})
	}
	if len(keys) == 0 || !pipeline.config.Audit.Repair {
		return nil
	}
	failures := pipeline.inv.Cache.Delete(ctx, target.Keys(keys...))
	failed, err := failures.Targets(), failures.Err()
	m.record(&record{at: time.Now(), stage: stageRepair, keys: target.Keys(keys...), failed: failed})
	a.drop(stuck, func(f audit.Finding) bool { return !slices.Contains(failed, f.Target) })
	return err
}

// remember reports whether the key is news.
func (a *continuousAudit) remember(f audit.Finding) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	_, known := a.stuck[f.Location]
	if !known && len(a.stuck) < maxStuckKeys {
		a.stuck[f.Location] = stuckKey{f.Location, f.Template.Rule.Table, f.Fields(), time.Now(), time.Now(), f.TTL >= 0}
	}
	return !known
}

func (a *continuousAudit) drop(findings []audit.Finding, isOver func(audit.Finding) bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, f := range findings {
		if isOver(f) {
			delete(a.stuck, f.Location)
		}
	}
}

func (a *continuousAudit) forget() {
	a.mu.Lock()
	defer a.mu.Unlock()
	clear(a.stuck)
	a.trouble.Set(nil)
}

// confirm brings the list up to date with another look at some keys. It returns how many are off it now.
func (a *continuousAudit) confirm(findings []audit.Finding) (over int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, f := range findings {
		if key, listed := a.stuck[f.Location]; listed && f.Verdict == audit.Mismatch {
			key.Fields, key.Checked, key.HasTTL = f.Fields(), time.Now(), f.TTL >= 0
			a.stuck[f.Location] = key
		} else if listed {
			delete(a.stuck, f.Location)
			over++
		}
	}
	return over
}

// revisitStuck finds out whether the stuck keys that have waited longest have expired or been deleted. While most
// have, as after a repair or a sweep, it goes on, so that the list does not outlast them by minutes.
func (a *continuousAudit) revisitStuck(ctx context.Context, check func(context.Context, []audit.Location) ([]audit.Finding, error), count int) error {
	keys, _ := a.stuckKeys()
	slices.SortFunc(keys, func(a, b stuckKey) int { return a.Checked.Compare(b.Checked) })
	for ; len(keys) > 0; count *= 2 {
		var locations []audit.Location
		for _, key := range keys[:min(len(keys), count, audit.BatchSize)] {
			locations = append(locations, key.Location)
		}
		findings, err := check(ctx, locations)
		if over := a.confirm(findings); err != nil || 2*over <= len(locations) {
			return err
		}
		keys = keys[len(locations):]
	}
	return nil
}

// stuckKeys returns the oldest first, so that a new one does not push the others down the page, and when the audit
// last worked.
func (a *continuousAudit) stuckKeys() (_ []stuckKey, worked time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.SortedFunc(maps.Values(a.stuck), func(a, b stuckKey) int {
		return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.Key(), b.Key()), cmp.Compare(a.Shard, b.Shard))
	}), a.worked
}
