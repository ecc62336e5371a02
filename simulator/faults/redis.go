package faults

import (
	"fmt"
	"slices"
	"time"

	"github.com/cachecanal/cachecanal/internal/mark"
	"github.com/cachecanal/cachecanal/invalidator/core"
)

const (
	maxMasters   = 4
	maxSnapshots = 8
	// A slot stands for the place of one key: an item's value, or from len(items) on its tag.
	slotCount = 2 * len(items)
)

type topology uint8

const (
	standalone topology = iota
	cluster
	ring
)

// identities says what a master's identity shows.
type identities uint8

const (
	honest    identities = iota // it changes with each restart
	proxied                     // it looks real, and never changes
	anonymous                   // it is a stand-in
)

// entry is an item's key on one master.
type entry struct {
	// cached is set if it holds a value, which is that after the item's change of this number.
	cached  bool
	version int
	lease   int
	// emptyAt is the last time that the key is known to have held nothing. A reader may have filled it at any time since.
	emptyAt instant
}

// records are one daemon's on one master.
type records struct {
	daemon string
	mark   core.Mark
	// identity and visitedAt are of the visit that wrote the mark.
	identity  string
	visitedAt instant
	// watched are the items that the mark speaks for.
	watched set
	stamps  [2]stamp
}

// stamp is a [mark.Stamp] whose position is not encoded.
type stamp struct {
	core.Mark
	follows int64
}

func (r *records) storedStamps() (pair [2]mark.Stamp) {
	for i, s := range r.stamps {
		pair[i] = mark.Stamp{Serial: s.Serial, Follows: s.follows}
	}
	return pair
}

// data is all that a snapshot or a replica has.
type data struct {
	entries [len(items)]entry
	records [maxDaemons]records
	request core.SweepRequest
}

// trail is what is true of an item's key on one master, whatever the master forgets.
type trail struct {
	// ackedAt is what emptyAt would be if no master had gone back, and via has the masters that it was on since then.
	ackedAt instant
	via     set
	// arrivedAt is when its slot last moved.
	arrivedAt instant
}

// master is one place in the cache, whichever server fills it.
type master struct {
	index          int
	addr, identity string
	data
	trails    [len(items)]trail
	snapshots []data
	// epoch counts the times that it went back, and slotChanges those that it gained or lost a slot.
	epoch, slotChanges int
	listed             bool

	down, hung, readOnly, full, marksForbidden outage
	// replaced is the server that had its address and still runs.
	replaced *master
}

type cache struct {
	topology   topology
	identities identities
	masters    []*master
	// owners has each slot's master, as clients know it. In a ring, it is where readers look first.
	owners [slotCount]*master
	// move is that of the one slot which is moving, or nil.
	move   *move
	layout string
	// refused is an ACL that forbids a rule's keys, and large is while the tags have many pages.
	refused [lateRule + 1]outage
	large   outage
	// hasJoined is set once a master has joined, and hasFailed once one has failed or seemed to.
	hasJoined, hasFailed bool
}

type move struct {
	slot     int
	from, to *master
	// done is set once the key has moved, and the slot has not.
	done bool
}

func (w *world) setUpCache() {
	k := &w.cache
	k.topology = pick(&w.clock, standalone, standalone, cluster, cluster, ring)
	if k.topology != cluster {
		k.identities = pick(&w.clock, honest, honest, proxied, anonymous)
	}
	for range [...]int{standalone: 1, cluster: 2 + w.IntN(2), ring: 2}[k.topology] {
		m := w.addMaster()
		m.listed = true
		for i := range m.entries {
			m.entries[i] = entry{cached: true, version: -1}
		}
	}
	for slot := range k.owners {
		k.owners[slot] = k.masters[w.IntN(len(k.masters))]
	}
	w.changeLayout()
}

func (w *world) addMaster() *master {
	m := &master{index: len(w.cache.masters), addr: w.newName("redis"), identity: w.newName("run")}
	if w.cache.identities == anonymous {
		m.identity = "0"
	}
	w.cache.masters = append(w.cache.masters, m)
	return m
}

func (w *world) changeLayout() {
	if w.cache.topology == cluster {
		w.cache.layout = w.newName("layout")
	}
}

func (m *master) name() string { return m.identity + "@" + m.addr }

func (k *cache) at(addr string) *master {
	if i := slices.IndexFunc(k.masters, func(m *master) bool { return m.addr == addr }); i >= 0 {
		return k.masters[i]
	}
	return nil
}

// holders returns the masters that may have a slot's key. In a ring, clients move keys to any shard.
func (k *cache) holders(slot int) []*master {
	if k.topology == ring {
		return k.masters
	}
	m := k.owners[slot]
	if k.move != nil && k.move.slot == slot && k.move.done {
		m = k.move.to
	}
	return k.masters[m.index : m.index+1]
}

func (k *cache) holds(m *master, slot int) bool { return slices.Contains(k.holders(slot), m) }

func (k *cache) isMigrating(m *master) bool {
	return k.move != nil && (k.move.from == m || k.move.to == m)
}

func (w *world) answers(m *master) bool { return !w.during(m.down) && !w.during(m.hung) }

func (w *world) takesDeletes(m *master) bool { return w.answers(m) && !w.during(m.readOnly) }

// empty deletes an item's key at some time since an instant. The server may be one that no longer has the master's place.
func (m *master) empty(item int, since instant, server *master) {
	t := &m.trails[item]
	t.ackedAt = max(t.ackedAt, since)
	if server == m {
		m.entries[item] = entry{emptyAt: max(m.entries[item].emptyAt, since)}
	}
	if m.entries[item].emptyAt >= t.ackedAt {
		t.via = 0
	}
}

func (w *world) takeSnapshot() {
	m := pick(&w.clock, w.cache.masters...)
	if len(m.snapshots) == maxSnapshots {
		i := w.IntN(maxSnapshots)
		m.snapshots = slices.Delete(m.snapshots, i, i+1)
	}
	m.snapshots = append(m.snapshots, m.data)
}

// absent stands in a snapshot for the emptyAt of a key that it does not have.
const absent = never

// rollBack has a master go back to a snapshot, or with -1 to nothing. It does nothing, and returns false, if that
// is among the rollbacks which some daemon cannot notice.
func (w *world) rollBack(m *master, snapshot int) bool {
	var to data
	for i := range to.entries {
		to.entries[i].emptyAt = absent
	}
	if snapshot >= 0 {
		to = m.snapshots[snapshot]
	}
	if slices.ContainsFunc(w.daemons, func(d *daemon) bool { return !d.canNotice(m, &to.records[d.index]) }) {
		return false
	}
	for _, d := range w.daemons {
		d.onRollback(m, &to.records[d.index])
	}
	m.data, m.snapshots, m.replaced = to, m.snapshots[:snapshot+1], nil
	for i := range m.entries {
		if m.entries[i].emptyAt == absent {
			m.entries[i].emptyAt = w.now
		}
	}
	m.epoch, w.cache.hasFailed = m.epoch+1, true
	if w.cache.identities == honest {
		m.identity = w.newName("run")
	}
	w.note("%s is now %s, and has gone back to its snapshot %d", m.addr, m.identity, snapshot)
	return true
}

// moveSlot moves a key, and a little later its slot.
func (w *world) moveSlot(to *master) bool {
	k := &w.cache
	slot := pick(&w.clock, w.IntN(len(items)), w.IntN(len(items)), len(items)+w.IntN(len(items)))
	// The key whose move matters most is one with a delete outstanding.
	for _, item := range w.Perm(len(items)) {
		if m, history := k.owners[item], w.db.history[item]; m != to && m.entries[item].emptyAt < history[len(history)-1].visibleAt && w.oneIn(2) {
			slot = item
		}
	}
	from := k.owners[slot]
	isTag := slot >= len(items)
	if k.move != nil || from == to || isTag && items[slot-len(items)].rule != tagRule || !w.takesDeletes(from) || !w.takesDeletes(to) {
		return false
	}
	k.move = &move{slot: slot, from: from, to: to}
	w.note("slot %d is moving from %s to %s", slot, from.addr, to.addr)
	w.repeat(func() time.Duration { return w.between(5*ms, 500*ms) }, func() bool {
		switch {
		case !w.takesDeletes(from) || !w.takesDeletes(to):
		case k.move.done:
			k.owners[slot], k.move, to.listed = to, nil, true
			from.slotChanges, to.slotChanges = from.slotChanges+1, to.slotChanges+1
			w.changeLayout()
			w.note("slot %d has moved", slot)
			return false
		case isTag:
			k.move.done = true
		default:
			k.move.done, to.entries[slot] = true, from.entries[slot]
			to.trails[slot] = trail{from.trails[slot].ackedAt, from.trails[slot].via | only(from.index), w.now}
			for i := range to.snapshots {
				to.snapshots[i].entries[slot] = entry{emptyAt: absent}
			}
		}
		return true
	})
	return true
}

func (k *cache) String() string {
	return fmt.Sprintf("%d %s masters with %s identities", len(k.masters),
		[...]string{"standalone", "cluster", "ring"}[k.topology], [...]string{"honest", "proxied", "anonymous"}[k.identities])
}
