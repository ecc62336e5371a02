package names

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cachecanal/cachecanal/internal/pause"
	"github.com/cachecanal/cachecanal/invalidator/redisstore"
	"github.com/cachecanal/cachecanal/invalidator/rules"
)

const (
	// namesPerPage is how many names are handled under one hold of a session's lock.
	namesPerPage = 500
	// alivePeriod is how often a silent connection is tried.
	alivePeriod = time.Second
	// refillPeriod is how long a template that did not fit in memory does without names.
	refillPeriod = 10 * time.Minute

	// Each prunePeriod, a template has from leastPruned to mostPruned of its names checked.
	prunePeriod             = 250 * time.Millisecond
	leastPruned, mostPruned = 25, 10_000
)

// session is what is known of one master's keys, for as long as one connection tells of them. It has every name of a
// live key, and some more.
type session struct {
	watch   *watch
	master  *redisstore.Master
	tracker *redisstore.Tracker
	// swaps is what [redisstore.Master.Swaps] gave before the first scan.
	swaps string
	// tables is never modified.
	tables map[*rules.Resolver]*table

	mu sync.Mutex
	// claims has the keys that are being deleted or checked, and have not been written since that began.
	claims    map[string]claim
	lastClaim claim
}

// claim stands for one delete or check of some keys.
type claim uint64

func (w *watch) newSession(master *redisstore.Master, tracker *redisstore.Tracker) *session {
	s := &session{
		watch: w, master: master, tracker: tracker, tables: map[*rules.Resolver]*table{},
		claims: map[string]claim{},
	}
	for _, followed := range w.templates {
		for _, resolver := range followed.resolvers {
			s.tables[resolver] = &table{Resolver: resolver, base: resolver.Template.Mask(followed.open)}
			s.tables[resolver].begin()
		}
	}
	return s
}

// run keeps the names until the connection is lost.
func (s *session) run(ctx context.Context) error {
	defer s.end()
	group, ctx := errgroup.WithContext(ctx)
	defer context.AfterFunc(ctx, s.tracker.Close)()
	every := func(period time.Duration, do func(context.Context) error) {
		group.Go(func() error {
			for pause.For(ctx, period) == nil {
				if err := do(ctx); err != nil {
					return err
				}
			}
			return ctx.Err()
		})
	}
	group.Go(func() error { return s.tracker.Read(s.noticed) })
	group.Go(func() error { return s.fill(ctx) })
	every(alivePeriod, s.tracker.CheckAlive)
	every(prunePeriod, s.prune)
	every(refillPeriod, s.fill)
	return group.Wait()
}

func (s *session) end() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range s.tables {
		s.change(t, func() { t.groupings, t.complete = nil, false })
	}
}

// change does something to a table, and counts the memory that this takes. The lock must be held.
func (s *session) change(t *table, do func()) {
	_, before := t.size()
	do()
	_, after := t.size()
	if used := s.watch.bytes.Add(int64(after - before)); after > before && used > int64(s.watch.MaxBytes) {
		s.dropLargest()
	}
}

func (s *session) dropLargest() {
	largest := slices.MaxFunc(slices.Collect(maps.Values(s.tables)), func(a, b *table) int {
		_, first := a.size()
		_, second := b.size()
		return first - second
	})
	s.change(largest, largest.drop)
	s.watch.Logger.Warn("doing without the names of a template's keys", "redis", s.master.Addr, "error", s.watch.overflow(largest.Template))
}

// noticed takes the keys of a notice. It does not say what happened to them, so each counts as written.
func (s *session) noticed(keys []string) {
	if keys == nil {
		s.flushed()
	}
	for page := range slices.Chunk(keys, namesPerPage) {
		s.add(page, true)
	}
}

// flushed has all names checked. They cannot be dropped, since the flush may have been of another database.
func (s *session) flushed() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range s.tables {
		t.unchecked, _ = t.size()
	}
}

func (s *session) add(keys []string, noticed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range keys {
		delete(s.claims, key)
		for resolver := range s.watch.resolversOf(key) {
			t := s.tables[resolver]
			s.change(t, func() {
				if t.add(key) && noticed {
					t.credit += 2 // Checking faster than names come keeps the dead ones fewer than the live.
				}
			})
			if noticed {
				t.unchecked, _ = t.size()
			}
		}
	}
}

// fill scans for the tables that are not complete.
func (s *session) fill(ctx context.Context) error {
	var tables []*table
	var templates []*rules.Template
	s.mu.Lock()
	for _, t := range s.tables {
		// A table that has overflowed during a scan must stay empty until that ends, or it would pass for complete.
		if t.complete || t.scanning {
			continue
		}
		if t.groupings == nil {
			t.begin()
		}
		t.scanning, tables, templates = true, append(tables, t), append(templates, t.Template)
	}
	s.mu.Unlock()
	if len(tables) == 0 {
		return nil
	}
	err := s.master.Scan(ctx, rules.NewMatcher(templates, nil).ScanPattern(), s.watch.pace, func(_ *redisstore.Master, keys []string) error {
		s.add(keys, false)
		return nil
	})
	if err == nil { // The scan has its own connection. This shows that the server has not restarted meanwhile.
		err = s.tracker.CheckAlive(ctx)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range tables {
		t.scanning, t.complete = false, err == nil && t.groupings != nil
		t.overflowed = t.overflowed && !t.complete
	}
	return err
}

// claim notes that the keys are about to be deleted or checked. The lock must be held.
func (s *session) claim(keys []string) claim {
	s.lastClaim++
	for _, key := range keys {
		s.claims[key] = s.lastClaim
	}
	return s.lastClaim
}

// release ends a claim, and calls settle with each key that has not been written since. So the notice of a refill is
// never lost, and a name is there for other deletes until this one is known to have worked.
func (s *session) release(t *table, c claim, keys []string, settle func(key string)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.change(t, func() {
		for _, key := range keys {
			if s.claims[key] == c {
				delete(s.claims, key)
				settle(key)
			}
		}
	})
}

// prune forgets some names whose keys are gone, or are in another database. With no notices, it comes to rest.
func (s *session) prune(ctx context.Context) error {
	for _, t := range s.tables {
		s.mu.Lock()
		count := min(t.unchecked, leastPruned+t.credit, mostPruned)
		t.credit = 0
		s.mu.Unlock()
		for ; count > 0; count -= namesPerPage {
			s.prunePage(ctx, t, min(count, namesPerPage))
		}
	}
	return nil
}

func (s *session) prunePage(ctx context.Context, t *table, count int) {
	var keys []string
	s.mu.Lock()
	if base := t.groupings[t.base]; base != nil {
		keys, t.pruneFrom = base.list("", t.pruneFrom, count)
	}
	t.unchecked -= max(len(keys), 1)
	for i, entry := range keys {
		keys[i] = t.keyOf(entry)
	}
	c := s.claim(keys)
	s.mu.Unlock()

	missing := map[string]bool{}
	for _, key := range s.master.Missing(ctx, keys) {
		missing[key] = true
	}
	s.release(t, c, keys, func(key string) {
		if missing[key] {
			t.remove(key)
			t.credit += 2 // Where many are gone, as after a flush, it speeds up.
		}
	})
}
