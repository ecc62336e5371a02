package faults

import (
	"errors"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/invalidator/core"
)

// kind is one way to fail.
type kind struct {
	name string
	// sweeps is set if a sweep is the documented answer.
	sweeps bool
	// inject reports whether the fault has struck. One that could change nothing does not. It is nil for the faults of
	// single requests.
	inject func(fault) bool
}

// fault has what a kind may need to choose.
type fault struct {
	*world
	kind   *kind
	until  instant
	daemon *daemon
	master *master
	rule   int
}

var replyKinds = [...]*kind{lateReply: {name: "late reply"}, lostReply: {name: "lost reply"}, droppedRequest: {name: "dropped request"}}

// The kinds that are named elsewhere.
var (
	redisDown   = &kind{"Redis is down", false, func(f fault) bool { return f.begin(&f.master.down) }}
	redisHangs  = &kind{"Redis hangs", false, func(f fault) bool { return f.begin(&f.master.hung) }}
	refusedKeys = &kind{"an ACL forbids keys", false, func(f fault) bool { return f.begin(&f.cache.refused[f.rule]) }}
	largeTags   = &kind{"tags are large", false, func(f fault) bool { return f.begin(&f.cache.large) }}
	lockedTable = &kind{"a table is altered, and stays locked", true, func(f fault) bool {
		return f.begin(&f.db.locked[f.rule]) && f.changeWithoutRows(canal.CauseDDL)
	}}
	stoppedReplica = &kind{"a replica stops", false, func(f fault) bool {
		return len(f.db.replicas) > 0 && f.begin(&pick(&f.clock, f.db.replicas...).stopped)
	}}
	slowLookUps    = &kind{"look-ups are slow", false, func(f fault) bool { return f.begin(&f.db.slowLookUps) && f.causeLookUp() }}
	refusedLookUps = &kind{"look-ups are refused", true, func(f fault) bool { return f.begin(&f.db.refusesLookUps) }}
	streamLags     = &kind{"the stream falls behind a look-up", false, func(f fault) bool { return f.begin(&f.db.lagging) && f.causeLookUp() }}
	losesUnread    = &kind{"MySQL fails over and loses commits that no daemon has read", true, func(f fault) bool {
		return f.db.hasGTIDs && f.during(f.db.stuck) && f.db.unread() > 0 && f.failOver(f.db.unread())
	}}
	blindBarrier = &kind{name: "the barrier is blind", sweeps: true, inject: func(f fault) bool {
		p := f.running()
		if p == nil || p.barrier != sound {
			return false
		}
		p.barrier = blind
		return true
	}}
	redisRestarts     = &kind{"Redis restarts from a snapshot", false, func(f fault) bool { return f.cache.identities == honest && f.goBack() }}
	cannotRead        = &kind{"Kafka's account cannot read", false, func(f fault) bool { return f.kafka.exists && f.begin(&f.kafka.unreadable) }}
	retention         = &kind{"retention drops jobs", true, func(f fault) bool { return f.kafka.loseJobs(0, f.IntN(len(f.kafka.jobs)+1)) }}
	topicLost         = &kind{"the topic is lost", true, func(f fault) bool { return f.kafka.loseJobs(0, len(f.kafka.jobs)) }}
	killed            = &kind{"the daemon is killed", false, fault.kill}
	diskFull          = &kind{"the disk is full", false, func(f fault) bool { return f.begin(&f.daemon.diskFails) }}
	proxyGoesBack     = &kind{"Redis goes back behind a proxy", false, func(f fault) bool { return f.cache.identities == proxied && f.goBack() }}
	anonymousGoesBack = &kind{"an anonymous Redis goes back", false, func(f fault) bool { return f.cache.identities == anonymous && f.goBack() }}
	slotMoves         = &kind{"a slot moves", false, func(f fault) bool { return f.cache.topology == cluster && f.moveSlot(f.master) }}
	evicted           = &kind{"a mark is evicted", false, func(f fault) bool { return f.cache.identities == honest && f.evict() }}
	joins             = &kind{"a master joins the cluster", false, fault.join}
	clusterFailsOver  = &kind{"a cluster fails over", false, func(f fault) bool { return f.cache.topology == cluster && f.goBack() && f.readdress() }}
	flood             = &kind{"a flood of keys", true, func(f fault) bool {
		if f.plan.struck[f.kind] > 0 {
			return false
		}
		for range 30 {
			f.commit(&change{items: only(0), heavy: true})
		}
		return true
	}}
)

var floodOfRows = &kind{"a flood of rows to look up", true, func(f fault) bool {
	if f.plan.struck[f.kind] > 0 {
		return false
	}
	for range 30 {
		f.editRow(1, 0, f.db.lastChain()[1][0]).heavy = true
	}
	return true
}}

// isCostly reports whether runs with the kind take long, and so must be few.
func (k *kind) isCostly() bool { return k == flood || k == floodOfRows }

var kinds = []*kind{
	replyKinds[lateReply], replyKinds[lostReply], replyKinds[droppedRequest],
	redisDown, redisHangs, refusedKeys, largeTags, lockedTable, stoppedReplica, blindBarrier, flood,
	slowLookUps, refusedLookUps, streamLags, losesUnread, floodOfRows,
	{"a rule's plan changes", true, func(f fault) bool {
		f.db.plans = map[string]string{fullRules.List[chainRule].ID(): f.newName("plan")}
		return true
	}},

	killed,
	{"the daemon is stopped", false, func(f fault) bool { return f.stop(false) && f.begin(&f.daemon.stopped) }},
	{"the daemon is paused", false, func(f fault) bool { return f.running() != nil && f.begin(&f.running().paused) }},
	{"the daemon is reloaded", false, func(f fault) bool { return f.stop(true) }},
	{"a reload adds a rule", true, func(f fault) bool {
		if f.daemon.next.Rules == fullRules || !f.stop(true) {
			return false
		}
		f.daemon.next.Rules = fullRules
		return true
	}},
	{"Kafka is removed from the configuration", true, func(f fault) bool {
		if !f.daemon.next.HasQueue || !f.kill() {
			return false
		}
		f.daemon.next.HasQueue, f.daemon.next.Brokers = false, nil
		return true
	}},
	{"the checkpoint is lost or damaged", true, func(f fault) bool {
		if !f.kill() {
			return false
		}
		f.daemon.stored = checkpoint{}
		return true
	}},
	diskFull,
	{"the disk is slow", false, func(f fault) bool { return f.begin(&f.daemon.diskSlow) }},
	{"another database has the name", false, func(f fault) bool {
		return f.report(core.NameChecked{Err: errReported}, core.NameChecked{})
	}},
	{"Redis can evict a tag", false, func(f fault) bool {
		return f.report(core.EvictionChecked{Err: errReported}, core.EvictionChecked{})
	}},

	{"MySQL is down", false, func(f fault) bool { return f.begin(&f.db.down) }},
	{"MySQL is behind its primary", false, func(f fault) bool {
		f.db.behindAt = f.onSource()
		return f.begin(&f.db.behind)
	}},
	{"a setting halts the stream", false, func(f fault) bool { return f.begin(&f.db.halting) }},
	{"commits are slow to become visible", false, func(f fault) bool { return f.begin(&f.db.slowCommits) }},
	{"MySQL fails over with GTIDs", false, func(f fault) bool { return f.db.hasGTIDs && f.failOver(0) }},
	{"MySQL fails over without GTIDs", true, func(f fault) bool { return !f.db.hasGTIDs && f.failOver(0) }},
	{"MySQL fails over and loses commits", true, func(f fault) bool { return len(f.db.changes) > 3 && f.failOver(1+f.IntN(3)) }},
	{"the log is purged", true, func(f fault) bool {
		purged := f.db.log.first < len(f.db.changes)
		f.db.log.first = len(f.db.changes)
		return purged
	}},
	{"the log is reset, or a backup restored", true, func(f fault) bool {
		f.commit(&change{items: pick(&f.clock, allItems, only(0))})
		f.replaceLog(f.db.log.server, -1)
		return true
	}},
	{"a change logs no rows", true, func(f fault) bool {
		return f.changeWithoutRows(pick(&f.clock, canal.CauseDDL, canal.CauseStatement, canal.CauseLayout, canal.CauseIncident))
	}},

	{"Redis refuses writes", false, func(f fault) bool { return f.begin(&f.master.readOnly) }},
	{"Redis is full", false, func(f fault) bool { return f.begin(&f.master.full) }},
	{"an ACL forbids the marks", true, func(f fault) bool { return f.cache.identities == honest && f.begin(&f.master.marksForbidden) }},
	redisRestarts,
	{"Redis restarts empty", true, func(f fault) bool { return f.rollBack(f.master, -1) }},
	proxyGoesBack,
	anonymousGoesBack,
	{"Redis's address moves, and the old master runs on", false, func(f fault) bool {
		return f.cache.identities == honest && f.cache.topology != cluster && len(f.master.snapshots) > 0 &&
			f.moveAddress(f.master, f.IntN(len(f.master.snapshots)))
	}},
	evicted,
	{"an anonymous Redis evicts a mark", true, func(f fault) bool { return f.cache.identities == anonymous && f.evict() }},
	clusterFailsOver,
	{"a cluster's master changes its address", false, func(f fault) bool { return f.cache.topology == cluster && f.readdress() }},
	slotMoves,
	joins,

	{"Kafka is down", false, func(f fault) bool { return f.kafka.exists && f.begin(&f.kafka.down) }},
	{"Kafka hangs", false, func(f fault) bool { return f.kafka.exists && f.begin(&f.kafka.hung) }},
	cannotRead,
	retention,
	topicLost,
	{"a job cannot be read", true, func(f fault) bool { return f.kafka.loseJobs(max(len(f.kafka.jobs)-1, 0), len(f.kafka.jobs)) }},
}

// companions join a run that has a kind which does its worst only beside them.
var companions = map[*kind][]*kind{
	joins:             {slotMoves, clusterFailsOver, redisDown},
	slotMoves:         {redisRestarts, evicted, killed},
	blindBarrier:      {redisRestarts, proxyGoesBack},
	floodOfRows:       {slowLookUps},
	losesUnread:       {streamLags, killed},
	flood:             {redisDown},
	retention:         {redisDown, cannotRead},
	topicLost:         {redisDown, cannotRead},
	proxyGoesBack:     {killed, diskFull},
	anonymousGoesBack: {redisDown},
}

// begin starts an outage, unless it is under way.
func (f fault) begin(o *outage) bool {
	if f.during(*o) {
		return false
	}
	o.until = f.until
	return true
}

// running returns the daemon's process, unless it is ending or paused.
func (f fault) running() *process {
	if p := f.daemon.process; p != nil && !p.stopping && !f.during(p.paused) {
		return p
	}
	return nil
}

// kill may strike while a checkpoint is on its way, before or after it lands.
func (f fault) kill() bool {
	p := f.daemon.process
	if p == nil || !p.canEnd() {
		return false
	}
	f.daemon.stopped.until = f.until
	p.end()
	return true
}

func (f fault) stop(handOver bool) bool {
	p := f.running()
	if p == nil || !p.canEnd() {
		return false
	}
	p.stop(handOver)
	return true
}

var errReported = errors.New("a watcher has found a problem")

// report gives the core a problem, and later its end.
func (f fault) report(problem, mended core.Event) bool {
	p := f.running()
	if p == nil {
		return false
	}
	p.step(problem)
	p.later(f.until-f.now, func() { p.step(mended) })
	return true
}

func (f fault) changeWithoutRows(cause canal.Cause) bool {
	f.commit(&change{items: itemsOf(f.rule), cause: cause, rule: f.rule})
	return true
}

// causeLookUp gives a fault of look-ups something to strike.
func (f fault) causeLookUp() bool {
	if !f.during(f.db.down) {
		f.editChain(f.IntN(chainWidth))
	}
	return true
}

func (f fault) goBack() bool {
	return len(f.master.snapshots) > 0 && f.rollBack(f.master, f.IntN(len(f.master.snapshots)))
}

func (f fault) evict() bool {
	r := &f.master.records[f.daemon.index]
	if r.mark.Serial == 0 {
		return false
	}
	if f.oneIn(2) {
		r.stamps = [2]stamp{}
	}
	r.mark = core.Mark{}
	return true
}

func (f fault) readdress() bool {
	f.master.addr, f.cache.hasFailed = f.newName("redis"), true
	f.changeLayout()
	return true
}

func (f fault) join() bool {
	k := &f.cache
	if k.topology != cluster || len(k.masters) == maxMasters {
		return false
	}
	if !f.moveSlot(f.addMaster()) {
		k.masters = k.masters[:len(k.masters)-1]
		return false
	}
	k.hasJoined = true
	return true
}
