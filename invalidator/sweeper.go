package invalidator

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/pause"
	"github.com/cachecanal/cachecanal/internal/trouble"
	"github.com/cachecanal/cachecanal/invalidator/rules"
	"github.com/cachecanal/cachecanal/invalidator/sweep"
	"github.com/cachecanal/cachecanal/invalidator/target"
)

// sweeper carries out sweep requests, one pass at a time. A request is met only by a pass that began after it.
type sweeper struct {
	*Invalidator
	wake  chan struct{}
	peers *sweep.Peers

	mu               sync.Mutex
	pending, running rules.Sweeps
	requests         []request
}

// request records sweeps that the log called for. The caller still has a hold on their batch.
func (s *sweeper) request(sweeps rules.Sweeps) {
	if len(sweeps) > 0 {
		s.requestFrom(s.ledger.done(), sweeps)
	}
}

func (s *sweeper) requestFrom(floor progress, sweeps rules.Sweeps) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for template, sweep := range sweeps {
		own := floor
		if !sweep.Cause.InLog() || slices.Contains([]canal.Cause{rules.CauseNewRule, rules.CauseSettings, rules.CauseRedisChanged, rules.CauseReplica, rules.CauseRetryGap}, sweep.Cause) {
			own = progress{}
		}
		s.requests = append(s.requests, request{template, own})
	}
	s.pending.Merge(sweeps)
	pause.Wake(s.wake)
}

// open returns a copy of the requests that have not been met.
func (s *sweeper) open() (all rules.Sweeps) {
	s.mu.Lock()
	defer s.mu.Unlock()
	all.Merge(s.running)
	all.Merge(s.pending)
	return all
}

func (s *sweeper) count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.pending) + len(s.running)
}

func (s *sweeper) run(ctx context.Context) {
	failing := trouble.New(s.Logger, "a sweep failed; it will be tried again", "sweeps work again")
	backoff := pause.NewBackoff(200*time.Millisecond, 30*time.Second)
	// A request from the checkpoint, or for a new rule, has yet to outwait the slow readers.
	rest := time.Duration(0)
	if s.count() > 0 {
		rest = s.SecondDelete
	}
	for {
		select {
		case <-s.wake:
		case <-ctx.Done():
			return
		}
		// The grain lets each replica's request for the same change join one pass.
		if pause.For(ctx, max(rest, 2*laneGrain)) != nil {
			return
		}
		if s.view.Load().catalog == nil {
			pause.Wake(s.wake)
			continue
		}
		var sweeps rules.Sweeps
		s.mu.Lock()
		s.running, s.pending = s.pending, nil
		met := len(s.requests)
		sweeps.Merge(s.running)
		s.mu.Unlock()

		began := time.Now()
		err := s.pass(ctx, sweeps)
		took := time.Since(began)
		s.mu.Lock()
		if s.running = nil; err != nil {
			s.pending.Merge(sweeps)
			pause.Wake(s.wake)
		} else {
			s.requests = s.requests[met:]
		}
		s.mu.Unlock()
		s.saveSoon.Store(true)

		if rest = 0; ctx.Err() == nil {
			failing.Set(err)
		}
		if err != nil {
			s.awaitCache(ctx, backoff.NextBackOff())
		} else {
			backoff.Reset()
		}
		// Sweeps that never stop take half of the time at most.
		_ = pause.For(ctx, took)
	}
}

// awaitCache pauses after a failed pass. If Redis was the cause, the pause ends when it is back.
func (s *sweeper) awaitCache(ctx context.Context, longest time.Duration) {
	wasDown := len(s.Cache.Down()) > 0
	for end := time.Now().Add(longest); time.Now().Before(end) && pause.For(ctx, 100*time.Millisecond) == nil; {
		if wasDown && len(s.Cache.Down()) == 0 {
			return
		}
	}
}

func (s *sweeper) pass(ctx context.Context, sweeps rules.Sweeps) error {
	if len(sweeps) == 0 {
		return nil
	}
	templates := sweeps.Templates()
	first := sweeps[templates[0]]
	log := s.Logger.With("keys", listTemplates(templates), "cause", first.Cause)
	log.Debug("sweeping", "detail", first.Detail)
	began, deleted := time.Now(), 0
	view := s.view.Load()
	pass := sweep.Pass{
		Cache: s.Cache, Source: s.Source, Catalog: view.catalog, Shapes: view.shapes,
		Examine: s.Examine, Peers: s.peers, Dropped: view.dropped,
		ScanRate: s.ScanRate, DeleteRate: s.DeleteRate,
		OnStep: func(_ int, taken []target.Target) error {
			if deleted += len(taken); len(taken) > 0 {
				s.Observe(Event{Kind: EventSwept, Keys: taken, Sweeps: sweeps})
			}
			return nil
		},
	}
	if err := pass.Run(ctx, sweeps); err != nil {
		s.Observe(Event{Kind: EventSweepEnded, Sweeps: sweeps, Began: began, Err: err})
		return err
	}
	s.Observe(Event{Kind: EventSweepEnded, Sweeps: sweeps, Began: began, Spared: pass.Spared})
	for _, spared := range pass.Spared {
		s.Logger.Warn("spared " + spared.String())
	}
	log.Info("swept", "detail", first.Detail, "deleted", deleted, "took", time.Since(began).Round(time.Millisecond))
	return nil
}

func listTemplates(templates []*rules.Template) string {
	const shown = 4
	var texts []string
	for _, template := range templates[:min(len(templates), shown)] {
		texts = append(texts, template.Text)
	}
	if len(templates) > shown {
		texts = append(texts, fmt.Sprintf("and %d more", len(templates)-shown))
	}
	return strings.Join(texts, " ")
}

type request struct {
	template *rules.Template
	floor    progress
}

func (s *sweeper) floors() map[*rules.Template]progress {
	s.mu.Lock()
	defer s.mu.Unlock()
	floors := map[*rules.Template]progress{}
	for _, r := range s.requests {
		if have, ok := floors[r.template]; ok {
			r.floor = earlier(have, r.floor)
		}
		floors[r.template] = r.floor
	}
	return floors
}
