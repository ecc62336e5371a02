package faults

import (
	"fmt"
	"time"

	"github.com/cachecanal/cachecanal/canal"
)

const maxReplicas = 2

// change is one transaction. A position in a log is the number of changes before it.
type change struct {
	number int
	items  set
	// cause is set if the log has no rows for it, but only a doubt about the table of rule.
	cause canal.Cause
	rule  int
	// edit, unless nil, is all that the log has for it. chain has the rows after it.
	edit  *edit
	chain chain
	// heavy changes name ballast too.
	heavy bool
	// visibleAt is when readers of the primary first see it, which is after it is logged, and appliedAt the same for
	// each replica. After safeAt, no reader without a lease can store what it replaced.
	visibleAt, safeAt instant
	appliedAt         [maxReplicas]instant
	// handedAt is when each daemon last got it from its stream.
	handedAt [maxDaemons]instant
}

func (c *change) wasHanded() bool { return c.handedAt != [maxDaemons]instant{} }

// binlog is one server's log, from a failover or a reset until the next.
type binlog struct {
	server, file string
	// first is the earliest position that it can be read from.
	first int
	// inherited is the last of its positions that the next log has by GTID, or -1.
	inherited int
	next      *binlog
}

type replica struct {
	addr    string
	stopped outage
}

type database struct {
	changes []*change
	// history has the changes of each item.
	history [len(items)][]*change
	// moved has each item's last change that moved a link, even if it was then lost.
	moved    [len(items)]*change
	log      *binlog
	logs     map[string]*binlog
	hasGTIDs bool
	plans    map[string]string
	replicas []*replica
	// down refuses connections, and halting ends the daemons that make one. While behind, the server whose log is
	// read gets nothing from its primary from the position behindAt on.
	down, halting, behind outage
	behindAt              int
	// While lagging, a link that moves just before a look-up leaves the streams stuck, at the position stuckAt.
	lagging, stuck              outage
	stuckAt                     int
	slowLookUps, refusesLookUps outage
	// slowCommits is as under semi-synchronous replication.
	slowCommits outage
	// locked fails a rule's look-ups, and those of its sweep.
	locked [lateRule + 1]outage
}

func (w *world) setUpDatabase() {
	w.db.logs, w.db.hasGTIDs = map[string]*binlog{}, !w.oneIn(3)
	for i := range pick(&w.clock, 0, 0, 0, 1, 1, maxReplicas) {
		w.db.replicas = append(w.db.replicas, &replica{addr: fmt.Sprint("replica", i+1)})
	}
	// Whatever is cached at the start is out of date.
	w.commit(&change{items: allItems})
	w.replaceLog(w.newName("db"), -1)
}

func (w *world) commit(c *change) {
	db := &w.db
	c.number, c.visibleAt = len(db.changes), w.now+w.hop()
	if w.during(db.slowCommits) {
		c.visibleAt = min(w.now+w.between(10*ms, 2*time.Second), db.slowCommits.until)
	}
	before := &change{chain: straightChain()}
	if c.number > 0 {
		before = db.changes[c.number-1]
	}
	c.visibleAt, c.chain = max(c.visibleAt, before.visibleAt), before.chain
	c.safeAt = c.visibleAt + w.secondDelete
	for i, r := range db.replicas {
		c.appliedAt[i] = max(c.visibleAt+w.between(ms, 300*ms), before.appliedAt[i], r.stopped.until)
		c.safeAt = max(c.safeAt, c.appliedAt[i]+w.secondDelete)
	}
	db.changes = append(db.changes, c)
	for i := range items {
		if c.items.has(i) {
			db.history[i] = append(db.history[i], c)
		}
	}
	for _, d := range w.daemons {
		if p := d.process; p != nil && p.stream != nil {
			p.stream.wake()
		}
	}
}

// replaceLog starts a log that has the old one's changes up to a position, by GTID. Its file's name may sort before or
// after any other.
func (w *world) replaceLog(server string, inherited int) {
	db := &w.db
	next := &binlog{server: server, first: len(db.changes)}
	for next.file == "" || db.logs[next.file] != nil {
		next.file = fmt.Sprint("binlog.", 100+w.IntN(900))
	}
	if old := db.log; old != nil {
		old.inherited, old.next = inherited, next
		if inherited >= 0 {
			next.first = old.first
		}
	}
	db.log, db.logs[next.file] = next, next
}

// failOver promotes a server that lacks the last few changes. Going back on those is itself a change, but for the chain.
func (w *world) failOver(lost int) bool {
	db := &w.db
	inherited := len(db.changes) - lost
	if lost > 0 {
		db.loseEdits(inherited)
		undo := &change{}
		for _, c := range db.changes[inherited:] {
			undo.items |= c.items &^ itemsOf(chainRule)
		}
		w.commit(undo)
	}
	if !db.hasGTIDs {
		inherited = -1
	}
	w.replaceLog(w.newName("db"), inherited)
	return true
}

// onSource counts the changes that the server whose log is read has.
func (w *world) onSource() int {
	if w.during(w.db.behind) {
		return w.db.behindAt
	}
	return len(w.db.changes)
}

// readable counts those that a stream can get.
func (w *world) readable() int {
	if w.during(w.db.stuck) {
		return min(w.db.stuckAt, w.onSource())
	}
	return w.onSource()
}

// unread counts the last changes, which no daemon has been handed.
func (db *database) unread() (count int) {
	for count < len(db.changes)-1 && !db.changes[len(db.changes)-1-count].wasHanded() {
		count++
	}
	return count
}

func (l *binlog) progress(position int) canal.Progress {
	return canal.Progress{Server: l.server, Point: canal.Point{File: l.file, Offset: uint64(position)}}
}

// leadsHere reports whether today's log has all that is before a point in any log.
func (db *database) leadsHere(p canal.Progress) bool {
	for l := db.logs[p.File]; l != db.log; l = l.next {
		if int(p.Offset) > l.inherited {
			return false
		}
	}
	return true
}

// read returns the item's last change that a replica shows, or with -1 the primary.
func (w *world) read(item, replica int) int {
	history := w.db.history[item]
	for i := len(history) - 1; i >= 0; i-- {
		if replica < 0 && history[i].visibleAt <= w.now || replica >= 0 && history[i].appliedAt[replica] <= w.now {
			return i
		}
	}
	return -1
}
