package names

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/cachecanal/cachecanal/invalidator/redisstore"
	"github.com/cachecanal/cachecanal/invalidator/rules"
	"github.com/cachecanal/cachecanal/invalidator/target"
)

// scanner finds the keys of patterns that have no names. Requests that come during one pass share the next.
type scanner struct {
	mu      sync.Mutex
	waiting []*request
	running bool
	passes  atomic.Int64
}

// request is one deletion's patterns. done is closed once a whole pass has dealt with them.
type request struct {
	*deletion
	ctx      context.Context
	patterns []pattern
	done     chan struct{}
}

// reachesAll fails the patterns unless every master answers. A consumer tries its jobs again and again while one is
// down, and would scan the others each time.
func (d *deletion) reachesAll(ctx context.Context, patterns []pattern) bool {
	masters, err := d.Cache.Masters(ctx)
	failure := target.Failure{Err: err}
	for i := 0; i < len(masters) && failure.Err == nil; i++ {
		failure.Master = masters[i].Addr
		failure.Err = d.Cache.Explain(failure.Master, masters[i].Client.Ping(ctx).Err())
	}
	if failure.Err != nil {
		d.fail(failure, patterns)
	}
	return failure.Err == nil
}

// scanFor returns once a pass that began after the call has ended.
func (d *deletion) scanFor(ctx context.Context, patterns []pattern) {
	// The pass has a result of its own, since it may outlast this call.
	r := &request{&deletion{Index: d.Index, targets: d.targets, skipDown: d.skipDown}, ctx, patterns, make(chan struct{})}
	s := &d.scanner
	s.mu.Lock()
	s.waiting = append(s.waiting, r)
	if !s.running {
		s.running = true
		d.workers.Go(d.scanWhileAsked)
	}
	s.mu.Unlock()
	select {
	case <-r.done:
		d.Failures, d.left = append(d.Failures, r.Failures...), append(d.left, r.left...)
		d.Found, d.FoundBy = append(d.Found, r.Found...), append(d.FoundBy, r.FoundBy...)
	case <-ctx.Done():
		d.leave(patterns...)
	}
}

func (x *Index) scanWhileAsked() {
	for s := &x.scanner; ; {
		s.mu.Lock()
		requests := slices.DeleteFunc(s.waiting, func(r *request) bool { return r.ctx.Err() != nil })
		s.waiting, s.running = nil, len(requests) > 0
		s.mu.Unlock()
		if len(requests) == 0 {
			return
		}
		s.passes.Add(1)
		x.newPass(requests).run(x.ctx)
		for _, r := range requests {
			close(r.done)
		}
	}
}

// pass is one scan of every master.
type pass struct {
	*Index
	requests  []*request
	templates []*rules.Template
	wanted    map[kind]map[rules.Group][]wanted
}

// kind is what patterns share if a key has the same groups for them.
type kind struct {
	*rules.Resolver
	mask rules.Mask
}

type wanted struct {
	pattern
	by *request
}

func (x *Index) newPass(requests []*request) *pass {
	p := &pass{Index: x, requests: requests, wanted: map[kind]map[rules.Group][]wanted{}}
	for _, r := range requests {
		seen := map[pattern]bool{} // Each master that lacks a pattern's names asks for it.
		for _, one := range r.patterns {
			if seen[one] {
				continue
			}
			seen[one] = true
			k := kind{one.Resolver, one.Mask}
			if p.wanted[k] == nil {
				p.wanted[k], p.templates = map[rules.Group][]wanted{}, append(p.templates, one.Template)
			}
			for _, group := range one.Groups() {
				p.wanted[k][group] = append(p.wanted[k][group], wanted{one, r})
			}
		}
	}
	return p
}

func (p *pass) fail(master string, err error) {
	for _, r := range p.requests {
		r.fail(target.Failure{Master: master, Refused: redis.IsPermissionError(err), Err: err}, r.patterns)
	}
}

func (p *pass) run(ctx context.Context) {
	layout, err := p.Cache.Layout(ctx)
	var masters []*redisstore.Master
	if err == nil {
		masters, err = p.Cache.Masters(ctx)
	}
	if err != nil {
		p.fail("", err)
		return
	}
	var group sync.WaitGroup
	var moving atomic.Bool
	glob := rules.NewMatcher(p.templates, nil).ScanPattern()
	for _, master := range masters {
		group.Go(func() {
			err := master.Scan(ctx, glob, p.pace, func(_ *redisstore.Master, keys []string) error {
				p.take(ctx, master.Addr, keys)
				return nil
			})
			if err != nil {
				p.fail(master.Addr, p.Cache.Explain(master.Addr, errors.Unwrap(err)))
			} else if migrating, err := master.Migrating(ctx); migrating || err != nil {
				moving.Store(true)
			}
		})
	}
	group.Wait()
	// A key that moves to a master which has been scanned is missed.
	if after, _ := p.Cache.Layout(ctx); moving.Load() || after != layout {
		for _, r := range p.requests {
			r.leave(r.patterns...)
		}
	}
}

// take deletes those of one step's keys that are wanted.
func (p *pass) take(ctx context.Context, master string, keys []string) {
	type sorted struct{ sure, doubtful found }
	byRequest := map[*request]*sorted{}
	for k, byGroup := range p.wanted {
		for _, key := range keys {
			for _, group := range k.Groups(key, k.mask) {
				for _, w := range byGroup[group] {
					if byRequest[w.by] == nil {
						byRequest[w.by] = &sorted{}
					}
					judge(key, w.pattern, &byRequest[w.by].sure, &byRequest[w.by].doubtful)
				}
			}
		}
	}
	for r, keys := range byRequest {
		r.askRows(ctx, keys.doubtful, &keys.sure)
		r.unlink(ctx, keys.sure, master)
	}
}
