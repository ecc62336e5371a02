package faults

import (
	"strconv"
	"time"

	"github.com/cachecanal/cachecanal/internal/mark"
	"github.com/cachecanal/cachecanal/invalidator/core"
)

const markKey, stampKey = "mark", "stamp"

// visit is a connection to a master that has been identified.
type visit struct {
	master, server *master
	identity       string
	epoch          int
	at             instant
	// last is the stamp that holds, and next the place for the one after it.
	last int64
	next int
}

// sight is what a daemon has been told of a master since that last went back.
type sight struct {
	// identified is kept across a rollback: the daemon has accepted some server in this place.
	identified bool
	// visited is set once it has read the records, and acked is the last serial that it knows to be stored.
	visited bool
	acked   int64
}

// canNotice reports whether docs/failures.md promises that the daemon notices a rollback to these records.
func (d *daemon) canNotice(m *master, to *records) bool {
	p := d.process
	if p == nil {
		return d.shows(d.stored.sights[m.index], m, to)
	}
	seen := d.shows(p.sights[m.index], m, to) || d.cache.identities == anonymous && p.lapsed.has(m.index)
	return seen && (!p.stopping || p.hasSaved(m, to))
}

// hasSaved reports whether the next process would notice the rollback too.
func (p *process) hasSaved(m *master, to *records) bool {
	return p.shows(p.stored.sights[m.index], m, to) && (p.saving.Checkpoint == nil || p.shows(p.saving.sights[m.index], m, to))
}

func (d *daemon) shows(s sight, m *master, to *records) bool {
	switch {
	case d.cache.identities == honest:
		return s.identified
	case d.cache.identities == proxied && (to.stamps[0].Serial == 0 || to.stamps[1].Serial == 0 || to.daemon != m.records[d.index].daemon):
		return false // That cannot be told from an eviction.
	}
	return s.acked > 0 && (to.daemon != m.records[d.index].daemon || to.mark.Serial < s.acked)
}

func (d *daemon) onRollback(m *master, to *records) {
	forget := func(sights *[maxMasters]sight) { sights[m.index] = sight{identified: sights[m.index].identified} }
	if p := d.process; p != nil {
		if !p.hasSaved(m, to) {
			p.mustVisit |= only(m.index)
		}
		forget(&p.sights)
		forget(&p.saving.sights)
	}
	forget(&d.stored.sights)
}

func (p *process) listMasters() {
	p.request(func(fate fate) {
		listed, reachable := core.MastersListed{Layout: p.cache.layout}, false
		for _, m := range p.cache.masters {
			if m.listed {
				listed.Addrs, reachable = append(listed.Addrs, m.addr), reachable || p.answers(m)
			}
		}
		if !reachable && p.cache.topology == cluster || fate.fails() {
			listed = core.MastersListed{Err: errRedis}
		}
		p.reply(fate, 0, listed, nil)
	})
}

func (p *process) visit(addr string) {
	p.request(func(fate fate) {
		m := p.cache.at(addr)
		if m == nil {
			p.reply(fate, 0, core.Visited{Addr: addr, Err: errRedis}, nil)
			return
		}
		if fate.fails() || !p.answers(m) {
			epoch := m.epoch
			p.cache.hasFailed = true
			p.reply(fate, min(m.hung.until-p.now, replyTimeout), core.Visited{Addr: addr, Err: errRedis}, func() {
				p.client.down |= only(m.index)
				if p.sights[m.index].visited && m.epoch == epoch {
					p.lapsed |= only(m.index)
				}
			})
			return
		}
		v := &visit{master: m, server: pick(&p.clock, m, p.client.server(m)), epoch: m.epoch, at: p.now}
		event := p.look(v)
		if !p.during(m.readOnly) {
			p.client.down &^= only(m.index)
		} else if p.client.down.has(m.index) {
			event.Down = errRedis
		}
		p.lapsed &^= only(m.index)
		p.reply(fate, 0, event, func() { p.takeVisit(v, event) })
	})
}

// look stands for redisstore's Master.Visit.
func (p *process) look(v *visit) core.Visited {
	m, k := v.master, &p.cache
	v.identity = v.server.identity
	event := core.Visited{Addr: m.addr, Identity: v.identity, Anonymous: k.identities == anonymous}
	if k.topology == cluster {
		event.Slots, event.Importing = strconv.Itoa(1000*m.index+m.slotChanges), k.move != nil && k.move.to == m
	}
	event.Forbidden = p.during(m.marksForbidden)
	event.Unreadable = event.Forbidden || k.isMigrating(m) && p.oneIn(4)
	found := &v.server.records[p.index]
	if found.daemon != p.id || event.Unreadable {
		found = &records{}
	}
	last := mark.LastStamp(found.storedStamps())
	v.last, v.next = found.stamps[last].Serial, 1-last
	record := func(key string, m core.Mark) core.Record {
		return core.Record{Key: key, Missing: m.Serial == 0, Serial: m.Serial, Era: m.Era, Position: m.Position}
	}
	event.Records = []core.Record{record(markKey, found.mark), record(stampKey, found.stamps[last].Mark)}
	return event
}

// takeVisit notes what the core is about to learn.
func (p *process) takeVisit(v *visit, event core.Visited) {
	p.visiting = v
	m := v.master
	p.lapsed &^= only(m.index)
	// There is no going back to a record with no position, or with one in another log.
	if (m.epoch > 0 || event.Anonymous) && (len(p.db.logs) > 1 || event.Records[0].Position == nil || event.Records[1].Position == nil) {
		p.allowSweeps()
	}
	if v.server != m || v.epoch != m.epoch || event.Addr != m.addr || event.Unreadable && !event.Forbidden {
		return
	}
	s := &p.sights[m.index]
	s.visited, s.acked = true, min(s.acked, event.Records[0].Serial)
	if p.mustVisit.has(m.index) {
		p.mustVisit, p.learntAt = p.mustVisit&^only(m.index), p.now
	}
}

func (p *process) writeMark(a core.WriteMark) {
	v := p.visiting
	m := v.master
	if v.server == m && v.epoch == m.epoch {
		p.sights[m.index].identified = true
		p.checkMark(v, a.Mark)
	}
	p.request(func(fate fate) {
		// Only behind a proxy does a connection outlast a rollback.
		connected := v.server.identity == v.identity && p.takesDeletes(m)
		if !connected || fate == droppedRequest || p.during(m.full) || p.during(m.marksForbidden) {
			p.reply(fate, min(m.hung.until-p.now, replyTimeout), core.Marked{Addr: a.Addr}, nil)
			return
		}
		r, stored := &v.server.records[p.index], []string{markKey}
		if r.daemon != p.id {
			*r = records{daemon: p.id}
		}
		if v.last != a.Mark.Serial {
			r.stamps[v.next], stored = stamp{a.Mark, v.last}, append(stored, stampKey)
		}
		r.mark, r.identity, r.visitedAt, r.watched = a.Mark, v.identity, v.at, p.vouchedFor(m)
		if fate == lostReply {
			stored = nil
		}
		p.reply(fate, 0, core.Marked{Addr: a.Addr, Stored: stored}, func() {
			if stored != nil && v.server == m && v.epoch == m.epoch {
				p.sights[m.index].acked = a.Mark.Serial
			}
		})
	})
}

// renewal is how long a connection is used.
const renewal = 5 * time.Second

// moveAddress fails over to a replica that lags, and leaves the old master running with its connections.
func (w *world) moveAddress(m *master, snapshot int) bool {
	old := *m
	if !w.rollBack(m, snapshot) {
		return false
	}
	m.replaced = &old
	for _, d := range w.daemons {
		if d.process != nil {
			d.process.client.pinned[m.index].until = w.now + w.between(ms, renewal)
		}
	}
	return true
}
