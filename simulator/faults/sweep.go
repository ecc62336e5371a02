package faults

import (
	"errors"
	"slices"
	"time"

	"github.com/cachecanal/cachecanal/invalidator/core"
	"github.com/cachecanal/cachecanal/invalidator/rules"
)

var (
	errCacheChanged = errors.New("the cache changed during the sweep")
	errLocked       = errors.New("the table is locked")
)

// pass stands for a sweep.Pass: a walk over each master in turn.
type pass struct {
	*process
	core.Swept
	fate   fate
	layout string
	// left are the masters still to walk over, and done has by template the names of those that are done.
	left []*master
	done map[*rules.Template][]string
}

func (p *process) sweep(sweeps rules.Sweeps) {
	p.checkSweepIsNeeded(sweeps)
	p.request(func(fate fate) {
		s := &pass{
			process: p, Swept: core.Swept{Sweeps: sweeps, Failed: map[*rules.Template]error{}}, fate: fate, layout: p.cache.layout,
			left: slices.DeleteFunc(slices.Clone(p.cache.masters), func(m *master) bool { return !m.listed }),
			done: map[*rules.Template][]string{},
		}
		for _, sweep := range sweeps {
			if sweep.Layout != s.layout {
				sweep.Layout, sweep.Done = s.layout, nil
			}
		}
		s.next()
	})
}

func (s *pass) next() {
	if len(s.left) == 0 {
		s.finish()
		return
	}
	m, began, undone := s.left[0], s.now, s.epochs()
	server, wasUp := s.client.server(m), s.answers(m)
	name, took := server.name(), s.between(ms, 300*ms)
	s.left, s.Scanning = s.left[1:], s.Scanning+took
	s.later(took, func() {
		for rule, template := range s.config.Rules.Templates {
			sweep := s.Sweeps[template]
			var err error
			switch {
			case sweep == nil:
				continue
			case !wasUp || !s.answers(m) || s.fate == droppedRequest:
				err = errRedis
			case s.client.server(m).name() != name || s.cache.isMigrating(m):
				err = errCacheChanged
			case slices.Contains(sweep.Done, name):
			case s.during(s.db.locked[rule]):
				err = errLocked
			default:
				err = s.scan(m, rule, &attempt{client: &client{world: s.world, pinned: s.client.pinned}, fate: s.fate, since: began, shard: m.addr, undone: undone()})
			}
			if err != nil {
				s.Failed[template] = err
			} else {
				s.done[template] = append(s.done[template], name)
			}
		}
		s.next()
	})
}

// scan deletes those of a rule's keys, or empties those of its tags, that are on the master.
func (s *pass) scan(m *master, rule int, a *attempt) error {
	for i, it := range items {
		switch {
		case it.rule != rule:
		case rule != tagRule && s.cache.holds(m, i) && m.trails[i].arrivedAt < a.since,
			rule == tagRule && s.cache.owners[len(items)+i] == m:
			a.delete(it.target)
		}
	}
	return a.failures.Err()
}

func (s *pass) finish() {
	for template, sweep := range s.Sweeps {
		if s.cache.layout != s.layout {
			s.Failed[template] = errCacheChanged
		} else {
			sweep.Done = slices.Compact(slices.Sorted(slices.Values(slices.Concat(sweep.Done, s.done[template]))))
		}
	}
	s.reply(s.fate, time.Duration(0), s.Swept, nil)
}
