package core

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/times"
	"github.com/cachecanal/cachecanal/invalidator/rules"
)

// Work that makes no progress must not hold back the rest. This file judges that, for every stage, and puts a sweep
// of the work's own templates in its place.

// CauseStalled is that of a sweep which stands in for deletes that Redis did not take for too long.
const CauseStalled canal.Cause = "stalled"

const (
	// stallTime is how long work may make no progress. It outlasts an election in Kafka or a failover in Redis.
	stallTime = 30 * time.Second
	// maxWaitingBytes bounds the targets of one stage, or of one replica.
	maxWaitingBytes = 16 << 20
	// maxRefusedBytes is lower, since each refused target takes a command of its own at every try.
	maxRefusedBytes = 1 << 20
)

// errBacklogStands is why jobs are stranded where no consumer has given a reason.
var errBacklogStands = fmt.Errorf("the backlog has not shrunk for %s; fix: see cachecanal retry status", stallTime)

// markStalled lets the checkpoint pass work that has not moved. Its targets stay in memory, so the sweep is needed
// only after a restart. Jobs in the queue are not in memory, and are swept for at once.
func (c *Core) markStalled() {
	var stranded []*work
	for _, w := range c.unfinished {
		switch {
		case w.stalled:
		case w.stage == failedDelete:
			// With the whole cache down, the checkpoint holds nothing else back, and reading the log again is exact.
			w.stalled = c.hasOwnFault(w) && c.reached(w.since.Add(stallTime))
		case w.stage == onReplica:
			w.stalled = c.reached(times.Later(w.since, w.replica.movedAt).Add(stallTime))
		case w.stage == inQueue && c.isDown(w.master):
			w.due = c.now.Add(stallTime) // No consumer could have done better.
		case w.stage == inQueue && c.reached(w.due):
			stranded = append(stranded, w)
		}
	}
	for _, w := range stranded {
		c.log(slog.LevelWarn, "deletes are stranded in Kafka; sweeping their rules instead", "error", cmp.Or(w.err, errBacklogStands))
		c.replaceWithSweeps(w, rules.CauseRetryGap, "deletes wait in a retry queue that does not move")
	}
}

// hasOwnFault reports whether the failed targets are stuck while others can be deleted.
func (c *Core) hasOwnFault(w *work) bool {
	return w.refused || w.master != "" && c.cache.err == nil &&
		slices.ContainsFunc(c.cache.masters, func(m *master) bool { return m.listed && m.err == nil && m.addr != w.master })
}

// limitPatterns replaces patterns that are over their bound with sweeps. They can wait for a whole scan, which must
// not pause the stream.
func (c *Core) limitPatterns() {
	isPatterns := func(w *work) bool { return w.stage == largeTag && w.patterns }
	for c.bytesOf(isPatterns) >= maxWaitingBytes {
		w := c.last(func(w *work) bool { return isPatterns(w) && w.id == 0 && w.bytes >= maxWaitingBytes/maxLargeTags })
		if w == nil {
			return
		}
		c.log(slog.LevelWarn, "too many patterns wait; sweeping their templates instead")
		c.replaceWithSweeps(w, CauseStalled, "too many patterns waited for their keys to be found")
	}
}

// limitMemory replaces failed targets that are over their bound with sweeps. It reports whether the rest are, so
// that no more may be added.
func (c *Core) limitMemory() (full bool) {
	for {
		var largest *work
		refused, total := 0, 0
		for _, w := range c.unfinished {
			if w.stage == failedDelete && w.refused {
				refused += w.bytes
			} else if w.stage == failedDelete || w.stage == largeTag && !w.patterns {
				total += w.bytes
			}
		}
		for _, w := range c.unfinished {
			over := w.refused && refused >= maxRefusedBytes || !w.refused && total >= maxWaitingBytes
			if over && w.stage == failedDelete && c.hasOwnFault(w) && (largest == nil || w.bytes > largest.bytes) {
				largest = w
			}
		}
		if largest == nil {
			return total >= maxWaitingBytes
		}
		c.log(slog.LevelWarn, "too many failed deletes wait; sweeping their rules instead", "error", largest.err)
		c.replaceWithSweeps(largest, CauseStalled, "Redis did not take too many deletes")
	}
}

func (c *Core) bytesOf(match func(*work) bool) (bytes int) {
	for _, w := range c.unfinished {
		if match(w) {
			bytes += w.bytes
		}
	}
	return bytes
}

func (c *Core) replaceWithSweeps(w *work, cause canal.Cause, detail string) {
	c.remove(w)
	c.requestSweeps(w.floor, time.Time{}, c.sweepsFor(w, cause, detail))
}

// sweepsFor returns the sweeps that would do the work: of its templates, on the masters that it concerns.
func (c *Core) sweepsFor(w *work, cause canal.Cause, detail string) rules.Sweeps {
	templates := slices.DeleteFunc(slices.Clone(c.config.Rules.Templates), func(t *rules.Template) bool {
		return w.templates != nil && !w.templates[t]
	})
	return c.sparing(rules.FullSweeps(templates, cause, detail), func(m *master) bool { return !w.concerns(m) })
}
