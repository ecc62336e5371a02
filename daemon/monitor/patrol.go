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

// patrol is the continuous audit.
type patrol struct {
	monitor  *Monitor
	trouble  *trouble.Log
	warnings rate.Sometimes
	watch    audit.Watch
	drawer   drawer

	// busy guards the auditor and what it was made for.
	busy     *semaphore.Weighted
	auditor  *audit.Auditor
	pipeline *pipeline
	catalog  *canal.Catalog

	mu    sync.Mutex
	stuck map[audit.Target]stuckKey
	// worked is when a step last succeeded.
	worked time.Time
}

// stuckKey is a key that is still stuck, as far as the audit knows.
type stuckKey struct {
	audit.Target
	Table  string
	Fields []string
	// Since is when it was found stuck, and Checked when it was last seen to be wrong.
	Since, Checked time.Time
	HasTTL         bool
}

func newPatrol(m *Monitor) *patrol {
	return &patrol{
		monitor: m, worked: m.started, busy: semaphore.NewWeighted(1), stuck: map[audit.Target]stuckKey{}, warnings: rate.Sometimes{Interval: time.Minute},
		trouble: trouble.New(m.log, "the audit cannot check keys; deletes do not depend on it", "the audit works again"),
	}
}

// use lends out an auditor for today's rules and tables.
func (p *patrol) use(ctx context.Context, pipeline *pipeline, work func(*audit.Auditor) error) (err error) {
	if pipeline.inv == nil {
		return errStarting
	}
	catalog, shapes := pipeline.inv.Schema()
	if catalog == nil {
		return errStarting
	}
	if err := p.busy.Acquire(ctx, 1); err != nil {
		return err
	}
	defer p.busy.Release(1)
	if c := pipeline.config; p.auditor == nil || p.pipeline != pipeline || p.catalog != catalog {
		p.pipeline, p.catalog = pipeline, catalog
		if p.auditor, err = audit.New(ctx, audit.Config{
			Source: pipeline.inv.Source, Cache: pipeline.inv.Cache, Templates: c.Compiled.Templates, Verify: c.Verify,
			Catalog: catalog, Shapes: shapes, StatedZone: c.Source.TimeZone != nil,
			Peers: sweep.NewPeers(c.Name, pipeline.inv.Cache, pipeline.inv.Source),
		}); err != nil {
			return err
		}
		for _, problem := range p.auditor.Problems {
			p.monitor.log.Warn("the audit counts some keys as unverifiable", "error", problem)
		}
	}
	return work(p.auditor)
}

func (p *patrol) run(ctx context.Context) {
	var lastDraw time.Time
	for rest := samplePeriod; pause.For(ctx, rest) == nil; {
		began, pipeline := time.Now(), p.monitor.current.Load()
		status := pipeline.status()
		if rest = samplePeriod; pipeline.config.Audit.Rate == 0 {
			p.forget()
			continue
		}
		// Servers that are in trouble are left alone, and are reported already.
		if !status.Streaming || len(status.CacheErrs) > 0 {
			continue
		}
		draw := began.Sub(lastDraw) >= samplePeriod
		if draw {
			lastDraw = began
		}
		step, cancel := context.WithTimeout(ctx, stepLimit)
		err := p.use(step, pipeline, func(auditor *audit.Auditor) error { return p.step(step, auditor, pipeline, status, draw) })
		if cancel(); ctx.Err() != nil || errors.Is(err, errStarting) {
			continue
		}
		if p.trouble.Set(err); err != nil {
			p.monitor.mu.Lock()
			p.monitor.auditErrors++
			p.monitor.mu.Unlock()
			continue
		}
		p.mu.Lock()
		p.worked = time.Now()
		p.mu.Unlock()
		if rest = time.Until(lastDraw.Add(samplePeriod)); p.watch.Len() > 0 {
			rest = min(rest, time.Until(p.watch.Next()))
		}
		// However slow the servers are, the audit keeps them busy for a fifth of the time at most.
		rest = max(rest, 50*time.Millisecond, 4*time.Since(began))
	}
}

func (p *patrol) step(ctx context.Context, auditor *audit.Auditor, pipeline *pipeline, status invalidator.Status, draw bool) error {
	c := pipeline.config
	lag, behind := time.Since(status.CompleteAsOf), status.NotReady() != nil || status.Queued || len(status.ReplicaErrs) > 0
	p.watch.Wait, p.watch.Excused = c.Audit.Wait, func(age time.Duration) bool {
		return age < c.SecondDelete+longestExcuse && (behind || age-lag < c.SecondDelete)
	}
	settled, err := p.watch.Recheck(ctx, max(c.Audit.Rate, audit.BatchSize), auditor.Check)
	if err = errors.Join(err, p.count(ctx, pipeline, settled)); err != nil || !draw {
		return err
	}
	if err := p.revisitStuck(ctx, auditor.Check, (c.Audit.Rate+3)/4); err != nil {
		return err
	}
	if p.watch.Full() || float64(p.watch.Len()) > float64(c.Audit.Rate)*max(c.Audit.Wait.Seconds(), 1) {
		return nil
	}
	targets, err := p.drawer.draw(ctx, &p.monitor.history, pipeline, auditor)
	for batch := range slices.Chunk(targets, audit.BatchSize) {
		findings, err := auditor.Check(ctx, batch)
		if err == nil {
			err = p.count(ctx, pipeline, p.watch.Add(findings))
		}
		if err != nil {
			return err
		}
	}
	return err
}

func (p *patrol) count(ctx context.Context, pipeline *pipeline, findings []audit.Finding) error {
	m := p.monitor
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
		if keys = append(keys, f.Key); p.remember(f) {
			m.record(&record{at: time.Now(), stage: stageStuck, keys: target.Keys(f.Key), note: strings.Join(f.Fields(), ", ")})
		}
		// The key itself may be private.
		p.warnings.Do(func() {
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
	p.drop(stuck, func(f audit.Finding) bool { return !slices.Contains(failed, target.Key(f.Key)) })
	return err
}

// remember reports whether the key is news.
func (p *patrol) remember(f audit.Finding) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, known := p.stuck[f.Target]
	if !known && len(p.stuck) < maxStuckKeys {
		p.stuck[f.Target] = stuckKey{f.Target, f.Template.Rule.Table, f.Fields(), time.Now(), time.Now(), f.TTL >= 0}
	}
	return !known
}

func (p *patrol) drop(findings []audit.Finding, isOver func(audit.Finding) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, f := range findings {
		if isOver(f) {
			delete(p.stuck, f.Target)
		}
	}
}

func (p *patrol) forget() {
	p.mu.Lock()
	defer p.mu.Unlock()
	clear(p.stuck)
	p.trouble.Set(nil)
}

// confirm brings the list up to date with another look at some keys. It returns how many are off it now.
func (p *patrol) confirm(findings []audit.Finding) (over int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, f := range findings {
		if key, listed := p.stuck[f.Target]; listed && f.Verdict == audit.Mismatch {
			key.Fields, key.Checked, key.HasTTL = f.Fields(), time.Now(), f.TTL >= 0
			p.stuck[f.Target] = key
		} else if listed {
			delete(p.stuck, f.Target)
			over++
		}
	}
	return over
}

// revisitStuck finds out whether the stuck keys that have waited longest have expired or been deleted. While most
// have, as after a repair or a sweep, it goes on, so that the list does not outlast them by minutes.
func (p *patrol) revisitStuck(ctx context.Context, check func(context.Context, []audit.Target) ([]audit.Finding, error), count int) error {
	keys, _ := p.stuckKeys()
	slices.SortFunc(keys, func(a, b stuckKey) int { return a.Checked.Compare(b.Checked) })
	for ; len(keys) > 0; count *= 2 {
		var targets []audit.Target
		for _, key := range keys[:min(len(keys), count, audit.BatchSize)] {
			targets = append(targets, key.Target)
		}
		findings, err := check(ctx, targets)
		if over := p.confirm(findings); err != nil || 2*over <= len(targets) {
			return err
		}
		keys = keys[len(targets):]
	}
	return nil
}

// stuckKeys returns the oldest first, so that a new one does not push the others down the page, and when the audit
// last worked.
func (p *patrol) stuckKeys() (_ []stuckKey, worked time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.SortedFunc(maps.Values(p.stuck), func(a, b stuckKey) int {
		return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.Key, b.Key), cmp.Compare(a.Shard, b.Shard))
	}), p.worked
}
