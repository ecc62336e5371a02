package faults

import (
	"errors"
	"slices"
	"time"

	"github.com/cachecanal/cachecanal/invalidator/core"
	"github.com/cachecanal/cachecanal/invalidator/target"
)

// replyTimeout is how long a master that hangs is waited for.
const replyTimeout = 3 * time.Second

var (
	errRedis   = errors.New("the master does not answer")
	errRefused = errors.New("NOPERM")
)

// client stands for a redisstore.Store.
type client struct {
	*world
	// down has the masters whose deletes fail at once, until a visit finds them up.
	down set
	// pinned is while its connections to a master may still lead to the server that was replaced.
	pinned [maxMasters]outage
}

// server returns where the client's commands for a master go.
func (c *client) server(m *master) *master {
	if m.replaced != nil && c.during(c.pinned[m.index]) {
		return m.replaced
	}
	return m
}

// attempt is one try at deleting some targets.
type attempt struct {
	*client
	fate fate
	// since is when it began.
	since instant
	// shard, in a ring, is the only one for keys and fields.
	shard string
	// undone has the masters that went back while it ran.
	undone set

	failures target.Failures
	wait     time.Duration
}

func (a *attempt) fail(t target.Target, m *master, refused bool) {
	i := slices.IndexFunc(a.failures, func(f target.Failure) bool { return f.Master == m.addr && f.Refused == refused })
	if i < 0 {
		failure := target.Failure{Master: m.addr, Refused: refused, Err: errRedis}
		if refused {
			failure.Err = errRefused
		}
		i, a.failures = len(a.failures), append(a.failures, failure)
	}
	a.cache.hasFailed = a.cache.hasFailed || !refused
	a.failures[i].Targets = append(a.failures[i].Targets, t)
}

// reaches reports whether a command for a slot's key is carried out on m, and records a failure of t otherwise.
func (a *attempt) reaches(t target.Target, slot int, m *master) bool {
	asked := m
	if a.cache.topology == cluster {
		asked = a.cache.owners[slot] // While a slot moves, its owner is blamed for the other's failure too.
	}
	switch {
	case a.down.has(asked.index):
	case a.fate == droppedRequest, !a.takesDeletes(asked), !a.takesDeletes(m):
		a.wait = max(a.wait, min(max(asked.hung.until, m.hung.until)-a.now, replyTimeout))
	case a.during(a.cache.refused[items[slot%len(items)].rule]):
		a.fail(t, asked, true)
		return false
	default:
		if a.fate == lostReply {
			a.fail(t, asked, false)
		}
		return true
	}
	a.fail(t, asked, false)
	return false
}

// delete deletes a key or a field, or the key that a tag lists.
func (a *attempt) delete(t target.Target) {
	item, isItem := itemOf(t)
	isTag := t.Kind == target.TagSet
	if isTag && !a.findsTag(t, item) {
		return
	}
	for _, m := range a.cache.holders(item) {
		if a.cache.topology == ring && !isTag && a.shard != "" && a.shard != m.addr || !a.reaches(t, item, m) || !isItem {
			continue
		}
		server := a.server(m)
		if a.undone.has(m.index) {
			server = nil
		}
		m.empty(item, a.since, server)
	}
}

func (a *attempt) findsTag(t target.Target, item int) bool {
	slot := len(items) + item
	return !slices.ContainsFunc(a.cache.holders(slot), func(m *master) bool { return !a.reaches(t, slot, m) })
}

// epochs returns a function that gives the masters which have gone back since.
func (w *world) epochs() func() set {
	var epochs [maxMasters]int
	for i, m := range w.cache.masters {
		epochs[i] = m.epoch
	}
	return func() (undone set) {
		for i, m := range w.cache.masters {
			if m.epoch != epochs[i] {
				undone |= only(i)
			}
		}
		return undone
	}
}

func (p *process) delete(action core.Delete) {
	p.request(func(fate fate) {
		a := &attempt{client: &p.client, fate: fate, since: p.now, shard: action.Shard}
		if action.Reason != core.LargeTag || !p.during(p.cache.large) {
			p.finishDelete(action, a)
			return
		}
		undone := p.epochs()
		p.later(p.between(200*ms, 8*time.Second), func() {
			a.undone = undone()
			p.finishDelete(action, a)
		})
	})
}

func (p *process) finishDelete(action core.Delete, a *attempt) {
	var large []target.Target
	for _, t := range action.Targets {
		if t.Kind != target.TagSet || action.Reason == core.LargeTag || !p.during(p.cache.large) {
			a.delete(t)
		} else if item, _ := itemOf(t); a.findsTag(t, item) {
			large = append(large, t)
		}
	}
	var failed set
	for _, failure := range a.failures {
		if !failure.Refused {
			failed |= only(p.cache.at(failure.Master).index)
		}
	}
	p.reply(a.fate, a.wait, core.Deleted{ID: action.ID, Failures: a.failures, LargeTags: large}, func() { p.client.down |= failed })
}
