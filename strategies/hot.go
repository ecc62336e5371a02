package strategies

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/maypok86/otter/v2"
)

// hotBytes bounds the loads that one cache keeps for [Options].ServeHotRows.
const hotBytes = 32 << 20

// hotRows keeps the latest load of each key that is invalidated faster than it can be loaded. No delete reaches those, so
// their only guarantee is their age.
type hotRows struct {
	env   *Env
	loads weighted[row]
	// reloading has the keys whose one reload is running.
	reloading sync.Map
}

// origin says how fresh a row is: it was loaded after began, and after that many of [process.changes].
type origin struct {
	began   time.Time
	changes uint64
}

func newHotRows(e *Env) *hotRows {
	return &hotRows{env: e, loads: newWeighted(e, hotBytes, func(key string, r row) int { return len(key) + len(r.data) })}
}

// origins comes before a load.
func (h *hotRows) origins(keys, tags []string) []origin {
	origins, now := make([]origin, len(keys)), h.env.Runtime.Now()
	for i, key := range keys {
		origins[i] = origin{now, h.env.process.changes(key, tags)}
	}
	return origins
}

func (h *hotRows) keep(key string, r row) {
	key = strings.Clone(key) // It may be a piece of a large string.
	h.loads.Compute(key, func(have row, found bool) (row, otter.ComputeOp) {
		if found && have.began.After(r.began) {
			return have, otter.CancelOp
		}
		return r, otter.WriteOp
	})
}

// serve answers the open keys that have a load which is recent enough, and sees that each is being loaded again.
func (h *hotRows) serve(ctx context.Context, m *Miss) {
	e, due := h.env, map[string][]byte{}
	var keys []string
	for _, key := range m.Keys() {
		r, found := h.loads.GetIfPresent(key)
		if !found || elapsed(r.began, e.Runtime.Now()) > e.options.MaxStaleness || r.changes != e.process.changes(key, m.tags) || !m.answer(key, r) {
			continue
		}
		if _, running := h.reloading.LoadOrStore(key, true); !running {
			keys, due[key] = append(keys, key), m.open[key]
		}
		delete(m.open, key)
	}
	if len(keys) == 0 {
		return
	}
	ended := func() {
		for _, key := range keys {
			h.reloading.Delete(key)
		}
	}
	reload := &Miss{Env: e, keys: keys, tags: m.tags, answers: m.answers.fresh(), open: due, cacheDown: m.cacheDown, isReload: true}
	// A longer load would be too old to serve.
	if !e.reloadLater(ctx, keys[0], e.options.MaxStaleness, func(ctx context.Context) {
		defer ended()
		_ = e.report("refresh", reload.finish(ctx))
	}) {
		ended()
	}
}
