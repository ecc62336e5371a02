package core

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/cachecanal/cachecanal/internal/times"
	"github.com/cachecanal/cachecanal/invalidator/rules"
	"github.com/cachecanal/cachecanal/invalidator/target"
)

const (
	// slowReply is how long a delete is waited for before the next goes out beside it, so that a master that hangs
	// does not stop the others' deletes. maxSent bounds how many are out.
	slowReply = 100 * time.Millisecond
	maxSent   = 32
	// minGrain is how late a delayed delete may be, so that it can share a round trip with its neighbours. A longer
	// wait has a coarser grain, so that it takes about grainsPerWait entries. Each query rule has its own, and so fewer.
	minGrain                           = 20 * time.Millisecond
	grainsPerWait, lookUpGrainsPerWait = 50, 5
	// maxGroupBytes bounds what is unpacked at once. A whole backlog is due at the same moment.
	maxGroupBytes = 256 << 10
	// maxLargeTags is how many deletes of large tags run at once, and how many of patterns.
	maxLargeTags = 8
	// firstRetry and lastRetry bound the pause between two tries at a failed delete.
	firstRetry, lastRetry = 50 * time.Millisecond, time.Second
)

// failure is what failed targets have in common with the others in their entry.
type failure struct {
	// master failed to take them. It is empty for the cache as a whole, and for targets that are refused.
	master string
	// refused targets are forbidden by a master that is up.
	refused bool
	// spreads is set for tags and patterns, which take keys on every master.
	spreads bool
	// patterns is set in the stage largeTag, where they may wait for names and must not keep tags waiting.
	patterns bool
	// staysHere is set for targets that are too long for the queue, or that only this process can resolve.
	staysHere bool
}

// grain returns that of a wait. The rule is as in a [work].
func grain(wait time.Duration, rule *rules.CompiledRule) time.Duration {
	if rule != nil {
		return max(minGrain, wait/lookUpGrainsPerWait)
	}
	return max(minGrain, wait/grainsPerWait)
}

func (w *work) pack(targets []target.Target) {
	w.packed = target.Pack(w.packed, targets)
	w.bytes = cap(w.packed)
}

func (c *Core) send(w *work, action Delete) {
	action.ID = c.newID()
	w.id, w.due, w.publishing = action.ID, c.now, false
	c.do(action)
}

// recentlySent counts the deletes of a stage that are still worth waiting for, and returns one.
func (c *Core) recentlySent(s stage) (recent *work, count int) {
	sent, bytes := 0, 0
	for _, w := range c.unfinished {
		if w.stage != s || w.id == 0 {
			continue
		}
		sent, bytes = sent+1, bytes+w.bytes
		if !c.reached(w.due.Add(slowReply)) {
			recent, count = w, count+1
		}
	}
	if count < sent { // What is slow may fail, and a ring's keys and any pattern then come back once for each master.
		bytes *= max(len(c.cache.masters), 1)
	}
	if sent >= maxSent || bytes >= maxWaitingBytes {
		return nil, maxSent
	}
	return recent, count
}

// delay returns the entry of a stage for work that is to be done no earlier than due. The rule is that of a look-up's
// targets, whose floor may be old, and must not hold back the other rules.
func (c *Core) delay(s stage, floor *progress, due time.Time, rule *rules.CompiledRule) *work {
	late := due.Add(grain(c.config.SecondDelete, rule))
	if s == delayedSweep {
		late = times.Later(late, due.Add(sweepGrain))
	}
	w := c.last(func(w *work) bool {
		return w.stage == s && w.rule == rule && w.id == 0 && !w.stalled && w.bytes < maxGroupBytes && w.isDueWithin(due, late)
	})
	if w == nil {
		w = c.add(&work{stage: s, floor: floor, since: c.now, due: late, rule: rule, templates: templateSet(rule)})
	}
	w.floor = earlier(w.floor, floor)
	return w
}

func (w *work) isDueWithin(first, last time.Time) bool {
	return !w.due.Before(first) && !w.due.After(last)
}

func (c *Core) sendDelayedDeletes(full bool) {
	if _, count := c.recentlySent(delayedDelete); count > 0 || full {
		return
	}
	for _, w := range c.unfinished {
		if w.stage == delayedDelete && w.id == 0 && c.reached(w.due) {
			targets := target.Unpack(w.packed)
			w.packed, w.bytes = nil, target.Bytes(targets)
			c.send(w, Delete{Reason: Again, Targets: targets})
			c.reached(w.due.Add(slowReply))
			return
		}
	}
}

func (e Deleted) applyTo(c *Core) {
	c.cache.deletes++
	c.disk.base.SkippedSpellings = c.disk.base.SkippedSpellings || e.SkippedSpellings
	for _, w := range c.takeID(e.ID) {
		for _, failed := range e.Failures {
			c.retryLater(w, failed)
		}
		large := e.LargeTags
		if w.stage == failedDelete {
			large = withoutFailed(large, e.Failures)
		}
		if len(large) > 0 {
			c.emptyLater(w, large)
		}
		if w.stage == largeTag {
			for _, next := range c.take(func(next *work) bool { return next.after == e.ID }) {
				next.after = 0
				c.merge(next)
			}
		}
	}
}

// withoutFailed leaves out the tags and patterns whose retry has failed on their first page. Going through all of one
// at each retry would keep the daemon and Redis busy for as long as the fault lasts.
func withoutFailed(tags []target.Target, failures target.Failures) []target.Target {
	if len(tags) == 0 {
		return nil
	}
	failed := slices.SortedFunc(slices.Values(failures.Targets()), target.Compare)
	return slices.DeleteFunc(slices.Clone(tags), func(tag target.Target) bool {
		_, found := slices.BinarySearchFunc(failed, tag, target.Compare)
		return found && tag.Kind.Spreads()
	})
}

// leftOver returns the work for those of w's targets that are not done.
func (c *Core) leftOver(w *work, s stage, targets []target.Target) *work {
	own := make([]target.Target, len(targets))
	for i, t := range targets {
		t.Text = strings.Clone(t.Text) // It shares its memory with its whole batch.
		own[i] = t
	}
	since := w.since
	if w.stage == delayedDelete {
		since = w.due // The planned wait does not count towards a stall.
	}
	left := &work{stage: s, floor: w.floor, since: since, stalled: w.stalled, targets: own}
	left.removeRepeats()
	left.templates = c.templatesOf(left.targets)
	return left
}

func (c *Core) retryLater(w *work, failed target.Failure) {
	kind := failure{refused: failed.Refused}
	if !failed.Refused {
		kind.master = failed.Master
		c.setDown(failed.Master, failed.Err)
	}
	for _, kind.spreads = range [...]bool{false, true} {
		for _, kind.staysHere = range [...]bool{false, true} {
			var targets []target.Target
			for _, t := range failed.Targets {
				if t.Kind.Spreads() == kind.spreads && (len(t.Text) > MaxQueuedKey || t.Kind == target.LateSpellings) == kind.staysHere {
					targets = append(targets, t)
				}
			}
			if len(targets) > 0 {
				left := c.leftOver(w, failedDelete, targets)
				left.failure, left.err, left.tries = kind, failed.Err, w.tries+1
				if w.stage == failedDelete {
					left.due = c.now.Add(backoff(firstRetry, lastRetry, w.tries))
				}
				c.merge(left)
			}
		}
	}
}

// sendRetries gives failed targets to Redis if it is up, and otherwise to the queue. Refused ones are not published:
// a consumer would be refused too.
func (c *Core) sendRetries() {
	for _, w := range c.unfinished {
		switch {
		case w.stage != failedDelete:
		case w.refused || !c.isDown(w.master):
			// A broker that hangs must not keep the targets from a master that is back.
			if (w.id == 0 || w.publishing) && !c.isRetrying(w.failure) && c.reached(w.due) {
				c.send(w, Delete{Reason: Retry, Targets: w.targets, Shard: w.master})
				w.targets = slices.Clone(w.targets) // The driver may keep the action's.
			}
		case w.id == 0 && !w.staysHere:
			c.publish(w)
		}
	}
}

func (c *Core) isRetrying(kind failure) bool {
	return c.last(func(w *work) bool { return w.stage == failedDelete && w.failure == kind && w.id != 0 && !w.publishing }) != nil
}

// emptyLater records large tags, and patterns that are not finished. One that is being emptied waits for that to end, so one that keeps changing takes a
// single place. It shares an entry only with those that wait for the same delete, so each entry is sent whole.
func (c *Core) emptyLater(w *work, tags []target.Target) {
	for _, patterns := range [...]bool{false, true} {
		groups := map[ID][]target.Target{}
		for _, tag := range tags {
			if tag.Kind.NeedsNames() == patterns {
				id := c.emptying(tag)
				groups[id] = append(groups[id], tag)
			}
		}
		for _, id := range slices.Sorted(maps.Keys(groups)) {
			left := c.leftOver(w, largeTag, groups[id])
			left.after, left.patterns = id, patterns
			c.merge(left)
		}
	}
}

// emptying returns the delete that is emptying the tag, or zero.
func (c *Core) emptying(tag target.Target) ID {
	for _, w := range c.unfinished {
		if w.stage != largeTag || w.id == 0 {
			continue
		}
		if _, found := slices.BinarySearchFunc(w.targets, tag, target.Compare); found {
			return w.id
		}
	}
	return 0
}

// sendLargeTags empties large tags apart from all else.
func (c *Core) sendLargeTags() {
	sent := map[bool]int{}
	for _, w := range c.unfinished {
		if w.stage == largeTag && w.id != 0 {
			sent[w.patterns]++
		}
	}
	for _, w := range c.unfinished {
		if w.stage == largeTag && w.id == 0 && w.after == 0 && sent[w.patterns] < maxLargeTags {
			w.removeRepeats() // That sorts them too, for emptying to search.
			c.send(w, Delete{Reason: LargeTag, Targets: slices.Clone(w.targets)})
			sent[w.patterns]++
		}
	}
}
