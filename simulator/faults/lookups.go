package faults

import (
	"errors"
	"time"

	"github.com/cachecanal/cachecanal/invalidator/core"
	"github.com/cachecanal/cachecanal/invalidator/target"
)

// pageWait is how long a look-up waits to be asked for its next page, and lockWait how long for a locked table.
const pageWait, lockWait = 2 * time.Second, time.Second

var (
	errPageWait      = errors.New("the next page was not asked for in time")
	errLookUpRefused = errors.New("the server refuses the look-up")
)

// cursor stands for a look-up under way.
type cursor struct {
	*process
	id     core.ID
	server string
	// left are the items that it has found and not yet given. lastPage is when it last gave some.
	left     set
	lastPage instant
	// extra is ballast for its first page.
	extra []target.Target
}

func (p *process) lookUp(a core.LookUp) {
	var ups set
	var extra []target.Target
	for _, start := range a.LookUp.Starts {
		if start == ballast.Text {
			extra = append(extra, ballast)
		} else {
			ups |= only(int(start[0] - '0'))
		}
	}
	table, wait := a.LookUp.Route.Hops, p.hop()
	if p.during(p.db.slowLookUps) {
		wait = pick(&p.clock, p.between(50*ms, 5*time.Second), 5*time.Second)
	}
	// By chance alone, a link would seldom move just before a look-up.
	p.after(wait, func() {
		wait = 0
		if p.now < p.plan.end && !p.during(p.db.down) && (p.during(p.db.lagging) || p.oneIn(p.plan.raceOdds)) {
			wait = p.race(table, ups)
		}
		p.after(wait, func() {
			c := &cursor{process: p, id: a.ID, server: a.Through.Server, left: p.sourceChain().lookUp(table, ups), extra: extra, lastPage: p.now}
			c.readPage(p.chooseFate())
		})
	})
}

// race moves a link on a look-up's way, and returns how long that takes to become visible.
func (w *world) race(table int, ups set) time.Duration {
	c := w.cutWay(table, ups)
	if c == nil {
		return 0
	}
	if w.during(w.db.lagging) {
		w.db.stuckAt, w.db.stuck.until = min(c.number, w.readable()), w.db.lagging.until
	}
	return c.visibleAt - w.now
}

// sourceChain returns the rows that the server whose log is read shows now.
func (w *world) sourceChain() *chain {
	last := w.onSource() - 1
	for last > 0 && w.db.changes[last].visibleAt > w.now {
		last--
	}
	return &w.db.changes[last].chain
}

func (p *process) nextPage(id core.ID) {
	c := p.cursors[id]
	delete(p.cursors, id)
	p.request(c.readPage)
}

func (c *cursor) readPage(fate fate) {
	page, wait := core.LookedUp{ID: c.id}, time.Duration(0)
	switch db := &c.db; {
	case c.during(db.down) || db.log.server != c.server || fate == droppedRequest:
		page.Err = errMySQL
	case c.now-c.lastPage > pageWait:
		page.Err = errPageWait
	case c.during(db.locked[chainRule]):
		page.Err, wait = errLocked, lockWait
	case c.during(db.refusesLookUps):
		page.Err, page.Refused = errLookUpRefused, true
	default:
		page.Targets, c.extra = c.extra, nil
		for i := range items {
			if c.left.has(i) && !page.More {
				page.Targets, c.left = append(page.Targets, items[i].target), c.left&^only(i)
				page.More = c.plan.paged && c.oneIn(2)
			}
		}
		if fate == lostReply {
			page.More, page.Err = false, errMySQL
		}
	}
	if page.More {
		c.cursors[c.id], c.lastPage = c, c.now
	}
	c.reply(fate, wait, page, nil)
}
