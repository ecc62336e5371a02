package monitor

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/cachecanal/cachecanal/internal/pause"
	"github.com/cachecanal/cachecanal/internal/theme"
	"github.com/cachecanal/cachecanal/report/audit"
)

var errNoAnswer = errors.New("MySQL or Redis gave no answer for " + theme.Duration(stepLimit) +
	" in a search of all of a rule's tables; fix: look for a lock with SHOW PROCESSLIST")

// putOff queues the undecided keys for a full search. Those that do not fit become unverifiable, so that the share of
// consistent keys is not taken for that of all.
func (a *continuousAudit) putOff(findings []audit.Finding) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for i, f := range findings {
		switch {
		case f.Verdict != audit.Undecided:
		case len(a.undecided) < audit.BatchSize || a.undecided[f.Location]:
			a.undecided[f.Location] = true
		default:
			findings[i].Verdict = audit.Unverifiable
		}
	}
}

func (a *continuousAudit) takeUndecided() []audit.Location {
	a.mu.Lock()
	defer a.mu.Unlock()
	defer clear(a.undecided)
	return slices.Collect(maps.Keys(a.undecided))
}

// fullSearch checks the undecided keys against every table, at audit.rate queries a second. That can take minutes, so
// it has a goroutine of its own, and holds back no other key.
type fullSearch struct {
	*continuousAudit
	watch audit.Watch
	pace  *rate.Limiter
	// own is a fork of the auditor in forked, and answered is what it calls after each query.
	own, forked *audit.Auditor
	answered    func()
}

func (a *continuousAudit) searchUndecided(ctx context.Context) {
	s := &fullSearch{continuousAudit: a, pace: rate.NewLimiter(0, 1)}
	for pause.For(ctx, samplePeriod) == nil {
		pipeline := s.monitor.current.Load()
		if !canAudit(pipeline) {
			continue
		}
		check := func(ctx context.Context, locations []audit.Location) ([]audit.Finding, error) {
			return s.check(ctx, pipeline, locations)
		}
		setPatience(&s.watch, pipeline)
		var findings []audit.Finding
		var err error
		// Mismatches come first, since each needs three looks to be stuck.
		if s.watch.Len() > 0 && s.watch.Next().Before(time.Now()) {
			findings, err = s.watch.Recheck(ctx, audit.BatchSize, check)
		} else if locations := s.takeUndecided(); len(locations) > 0 {
			findings, err = check(ctx, locations)
			s.confirm(findings)
			findings = s.watch.Add(findings)
		} else {
			s.searchTrouble.Set(nil)
			continue
		}
		err = errors.Join(err, s.count(ctx, pipeline, findings))
		if ctx.Err() == nil && s.monitor.current.Load() == pipeline {
			s.note(s.searchTrouble, err)
		}
	}
}

// check gives up when the servers stop answering, or the rules are reloaded.
func (s *fullSearch) check(ctx context.Context, pipeline *pipeline, locations []audit.Location) ([]audit.Finding, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(stepLimit, func() { cancel(errNoAnswer) })
	defer silence.Stop()
	s.pace.SetLimit(rate.Limit(pipeline.config.Audit.Rate))
	s.answered = func() {
		if s.pace.Wait(ctx) != nil || s.monitor.current.Load() != pipeline {
			cancel(nil)
		}
		silence.Reset(stepLimit)
	}
	if err := s.use(ctx, pipeline, func(auditor *audit.Auditor) error {
		if s.forked != auditor {
			s.own, s.forked = auditor.Fork(func() { s.answered() }), auditor
		}
		return nil
	}); err != nil {
		return nil, err
	}
	findings, err := s.own.Check(ctx, locations)
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return findings, err
}
