package names

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/pause"
	"github.com/cachecanal/cachecanal/internal/trouble"
	"github.com/cachecanal/cachecanal/invalidator/redisstore"
	"github.com/cachecanal/cachecanal/invalidator/rules"
)

const (
	// listPeriod is how often a cluster's masters are listed.
	listPeriod = 250 * time.Millisecond
	// refusalPeriod is how often a master that refuses tracking is asked again.
	refusalPeriod = 10 * time.Second
)

// watch follows the keys of one choice of templates, on every master.
type watch struct {
	*Index
	// templates is by their code.
	templates map[string]*followedTemplate
	shapes    rules.Shapes
	stop      context.CancelFunc
	began     time.Time
	// learnt is closed once the resolvers are there, with byPrefix and lengths.
	learnt   chan struct{}
	learning *trouble.Log
	byPrefix map[string][]*rules.Resolver
	lengths  []int
	// followers is nil until the masters have been listed, and listErr says why.
	followers atomic.Pointer[[]*follower]
	listErr   atomic.Pointer[error]
}

// followedTemplate is one whose keys' names are kept.
type followedTemplate struct {
	*rules.Template
	// open is set if its patterns can have open parts, and have no free ones.
	open      bool
	resolvers []*rules.Resolver
}

// onlySpellings reports whether the template's own keys are deleted without names.
func (t *followedTemplate) onlySpellings() bool { return !t.open && !t.HasFree() }

func (w *watch) isLearnt() bool {
	select {
	case <-w.learnt:
		return true
	default:
		return false
	}
}

// template returns the one with a code once it has its resolvers, and otherwise nil. The watch may be nil.
func (w *watch) template(code string) *followedTemplate {
	if w == nil || !w.isLearnt() {
		return nil
	}
	return w.templates[code]
}

func (w *watch) run(ctx context.Context) {
	for backoff := pause.NewBackoff(100*time.Millisecond, 2*time.Second); !w.isLearnt(); {
		err := w.learn(ctx)
		if ctx.Err() != nil {
			return
		}
		w.learning.Set(err)
		if err != nil {
			_ = backoff.Wait(ctx)
		}
	}
	for ctx.Err() == nil {
		w.list(ctx)
		_ = pause.For(ctx, listPeriod)
	}
}

// learn makes the resolvers.
func (w *watch) learn(ctx context.Context) error {
	foldings := rules.Foldings{}
	w.byPrefix = map[string][]*rules.Resolver{}
	for _, t := range w.templates {
		for _, name := range t.Collations(w.shapes) {
			var err error
			if foldings[name], err = w.folding(ctx, name); err != nil {
				return err
			}
		}
		t.resolvers = t.Resolvers(w.shapes, foldings)
		w.byPrefix[t.Prefix], w.lengths = append(w.byPrefix[t.Prefix], t.resolvers...), append(w.lengths, len(t.Prefix))
	}
	slices.Sort(w.lengths)
	w.lengths = slices.Compact(w.lengths)
	close(w.learnt)
	return nil
}

func (x *Index) folding(ctx context.Context, collation string) (*canal.Folding, error) {
	if known, ok := x.foldings.Load(collation); ok {
		return known.(*canal.Folding), nil
	}
	charset, _, _ := strings.Cut(collation, "_")
	folding, err := x.Source.Folding(ctx, &canal.Column{Charset: charset, Collation: collation})
	if err == nil {
		x.foldings.Store(collation, folding)
	}
	return folding, err
}

// resolversOf gives those whose prefix the key has.
func (w *watch) resolversOf(key string) iter.Seq[*rules.Resolver] {
	return func(yield func(*rules.Resolver) bool) {
		for _, length := range w.lengths {
			if length > len(key) {
				return
			}
			for _, resolver := range w.byPrefix[key[:length]] {
				if !yield(resolver) {
					return
				}
			}
		}
	}
}

// list gives each master a follower.
func (w *watch) list(ctx context.Context) {
	masters, err := w.Cache.Masters(ctx)
	w.listErr.Store(&err)
	if err != nil {
		return
	}
	old := map[string]*follower{}
	for _, f := range w.listed() {
		old[f.master.Addr] = f
	}
	followers := make([]*follower, len(masters))
	for i, master := range masters {
		// A cluster's client closes that of a node which it has not used for a while, and makes another.
		if f := old[master.Addr]; f != nil && f.master.Client == master.Client {
			followers[i] = f
			delete(old, master.Addr)
		} else {
			followers[i] = w.follow(ctx, master)
		}
	}
	w.followers.Store(&followers)
	for _, f := range old {
		f.stop()
	}
}

func (w *watch) listed() []*follower {
	if followers := w.followers.Load(); followers != nil {
		return *followers
	}
	return nil
}

func (w *watch) overflow(template *rules.Template) error {
	return fmt.Errorf("the names of the keys like %s do not fit in %s; fix: raise wildcards.memory_mb",
		template.Text, humanize.IBytes(uint64(w.MaxBytes)))
}

// follower keeps a session with one master.
type follower struct {
	master *redisstore.Master
	stop   context.CancelFunc

	mu sync.Mutex
	// session is nil while there is no connection, and err says why.
	session *session
	err     error
	// restart ends the present try at a session.
	restart context.CancelFunc
}

func (w *watch) follow(ctx context.Context, master *redisstore.Master) *follower {
	ctx, stop := context.WithCancel(ctx)
	f := &follower{master: master, stop: stop, restart: func() {}}
	refusals := trouble.New(w.Logger, "doing without the names of live keys", "Redis tells which keys are written again")
	w.workers.Go(func() {
		for backoff := pause.NewBackoff(20*time.Millisecond, time.Second); ctx.Err() == nil; {
			began := time.Now()
			if err := f.track(ctx, w, refusals); errors.Is(err, redisstore.ErrNoTracking) {
				_ = pause.For(ctx, refusalPeriod)
				continue
			}
			if time.Since(began) > refusalPeriod {
				backoff.Reset()
			}
			_ = backoff.Wait(ctx)
		}
	})
	return f
}

// track runs one session.
func (f *follower) track(ctx context.Context, w *watch, refusals *trouble.Log) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	f.mu.Lock()
	f.restart = cancel
	f.mu.Unlock()
	tracker, err := f.master.Track(ctx, slices.Collect(maps.Keys(w.byPrefix)))
	if err == nil || errors.Is(err, redisstore.ErrNoTracking) && refusals.Err() == nil { // Once is enough for what lasts.
		refusals.Set(err)
	}
	if err == nil {
		defer tracker.Close()
		s := w.newSession(f.master, tracker)
		s.swaps, _ = f.master.Swaps(ctx) // A failure only costs another scan.
		f.mu.Lock()
		if ctx.Err() == nil {
			f.session, f.err = s, nil
		}
		f.mu.Unlock()
		err = s.run(ctx)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.session = nil
	if ctx.Err() == nil {
		f.err = err
	}
	return err
}

func (f *follower) current() (*session, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.session, f.err
}

// forget ends the session at once.
func (f *follower) forget() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.restart()
	f.session = nil
}

// State says whether a master's names can be used.
type State string

// The states, from the best to the worst.
const (
	Complete   State = "complete"
	Overflowed State = "overflowed" // some do not fit in memory
	Refused    State = "refused"    // the master does not tell which keys are written
	Scanning   State = "scanning"
	Connecting State = "connecting"
)

// States lists them all.
var States = []State{Complete, Overflowed, Refused, Scanning, Connecting}

// state returns that of one resolver's names, with the session that has them or the reason why there is none.
func (f *follower) state(resolver *rules.Resolver) (State, *session, error) {
	s, err := f.current()
	if errors.Is(err, redisstore.ErrNoTracking) {
		return Refused, nil, err
	} else if s == nil {
		return Connecting, nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch t := s.tables[resolver]; {
	case t.complete:
		return Complete, s, nil
	case t.overflowed:
		return Overflowed, s, s.watch.overflow(resolver.Template)
	}
	return Scanning, s, nil
}
