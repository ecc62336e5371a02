package core

import (
	"log/slog"
	"slices"
	"time"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/times"
	"github.com/cachecanal/cachecanal/invalidator/rules"
	"github.com/cachecanal/cachecanal/invalidator/target"
)

// A reader may cache the old row from a replica that lags. So each batch is done again once each replica has applied it.

const (
	replicaRetry = 100 * time.Millisecond
	// OrdinaryLag is how long a replica may keep work waiting before the status says so.
	OrdinaryLag = 5 * time.Second
)

// replica is a server that the application reads from.
type replica struct {
	addr string
	busy bool
	due  time.Time
	// movedAt is when it was last found to have applied some work, and err why it has not since.
	movedAt time.Time
	err     error
}

// dropsBacklog comes before a batch is offered. It reports whether the replica's work, and the batch, have become a sweep.
func (c *Core) dropsBacklog(r *replica, floor *progress, logLost bool) bool {
	through, bytes := c.source.through, 0
	for _, w := range c.unfinished {
		if w.replica != r {
			continue
		}
		// Work from the checkpoint has no position. One in another server's log may be inside a transaction that was
		// lost, and would never come.
		if w.through.File == "" || w.through.Server != through.Server {
			w.through = through
		}
		if w.rule == nil { // A look-up's keys have a bound of their own.
			bytes += w.bytes
		}
	}
	// After the log is lost, the positions that work waits for may never come.
	first := c.oldestOn(r)
	if first == nil || bytes < maxWaitingBytes && !logLost {
		return false
	}
	for _, w := range c.take(func(w *work) bool { return w.replica == r }) {
		floor = earlier(floor, w.floor)
	}
	owed := c.owe(r, floor, c.allSweeps(rules.CauseReplica, r.addr+" has caught up"))
	owed.through, owed.since = through, first.since
	c.log(slog.LevelWarn, "dropped the deletes that waited for a replica; a sweep follows once it has caught up", "replica", r.addr)
	return true
}

// offer makes work wait until the replica has what has been read. It never pauses the stream, so a dead replica delays
// only its own deletes. The rule is as for [Core.delay].
func (c *Core) offer(r *replica, floor *progress, rule *rules.CompiledRule, targets []target.Target, sweeps rules.Sweeps) {
	if len(targets) == 0 && len(sweeps) == 0 {
		return
	}
	last := c.last(func(w *work) bool { return w.replica == r && w.rule == rule })
	if last == nil || last.id != 0 || !c.now.Before(last.closes) || last.bytes >= maxGroupBytes {
		behind := time.Duration(0)
		if first := c.oldestOn(r); first != nil {
			behind = c.now.Sub(first.since)
		}
		last = c.add(&work{
			stage: onReplica, replica: r, floor: floor, since: c.now, closes: c.now.Add(grain(behind, rule)), rule: rule, templates: templateSet(rule),
		})
	}
	last.floor, last.through = earlier(last.floor, floor), c.source.through
	last.pack(targets)
	last.sweeps.Merge(sweeps)
}

// owe records sweeps that are due once the replica has applied the next batch. The checkpoint lists them.
func (c *Core) owe(r *replica, floor *progress, sweeps rules.Sweeps) *work {
	return c.add(&work{stage: onReplica, replica: r, floor: floor, since: c.now, sweeps: sweeps, stalled: true})
}

// oldestOn returns the work that the replica has kept waiting longest, or nil.
func (c *Core) oldestOn(r *replica) *work {
	for _, w := range c.unfinished {
		if w.replica == r {
			return w
		}
	}
	return nil
}

func (c *Core) awaitReplicas() {
	for _, r := range c.replicas {
		w := c.oldestOn(r)
		if w == nil || r.busy || w.through == (canal.Progress{}) || !c.reached(times.Later(r.due, w.closes)) {
			continue
		}
		w.id, r.busy = c.newID(), true
		c.do(AwaitReplica{w.id, r.addr, w.through})
	}
}

func (e ReplicaChecked) applyTo(c *Core) {
	for _, r := range c.replicas {
		if r.addr != e.Addr {
			continue
		}
		r.busy, r.err = false, e.Err
		if e.Err != nil {
			r.due = c.now.Add(replicaRetry)
			return
		}
		r.movedAt = c.now
	}
	for _, w := range c.takeID(e.ID) {
		c.requestSweeps(w.floor, c.now, w.sweeps)
		if len(w.packed) == 0 {
			continue
		}
		// The checkpoint has passed stalled work, and goes on listing it until it is done.
		again := work{
			stage: delayedDelete, floor: w.floor, since: c.now, due: c.now, packed: w.packed, bytes: w.bytes, stalled: w.stalled,
			rule: w.rule, templates: w.templates,
		}
		c.add(&again)
		if c.config.SecondDelete > 0 {
			c.deleteAgain(again, c.now.Add(c.config.SecondDelete))
		}
	}
}

// deleteAgain adds a copy of a delayed delete that is due later. A look-up's shares an entry, since there can be many rules.
func (c *Core) deleteAgain(w work, due time.Time) {
	if w.rule != nil && !w.stalled {
		c.delay(delayedDelete, w.floor, due, w.rule).pack(target.Unpack(w.packed))
		return
	}
	w.due, w.packed = due, slices.Clip(w.packed)
	c.add(&w)
}
