package core

import (
	"slices"
	"time"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/times"
	"github.com/cachecanal/cachecanal/invalidator/rules"
	"github.com/cachecanal/cachecanal/invalidator/target"
)

// Mark says how far one master's keys have been invalidated.
type Mark struct {
	// Serial grows whenever there is more for a cache to forget.
	Serial int64
	Era    string
	// Position, unless nil, is the place in the log before which every delete and sweep is done, on every master.
	Position *canal.Position
	// FreshAsOf is a time such that every change that was visible then has had its keys deleted on this master, or zero.
	FreshAsOf time.Time
	// Behind has an earlier time, or zero, for the prefixes of templates whose work is late.
	Behind map[string]time.Time
	// OnlyFolded is set if it says nothing of text keys that are not in their folded form.
	OnlyFolded bool
}

// markedWork differs between two moments if the cache has had more to remember in between.
type markedWork struct {
	era      string
	position canal.Position
	deletes  uint64
}

// concerns reports whether the master may hold keys that the work is to delete. Keys that failed on another master
// are not here, unless slots have moved since.
func (w *work) concerns(m *master) bool {
	return w.master == "" || w.master == m.addr || w.spreads || !m.steadySince.Before(w.since)
}

// isDoneOn reports whether one of the work's sweeps has nothing left to do on the master.
func (c *Core) isDoneOn(m *master, w *work, sweep *rules.Sweep) bool {
	return len(sweep.Done) > 0 && sweep.Layout == c.cache.layout && m.steadySince.Before(w.since) && slices.Contains(sweep.Done, m.name())
}

// nextMark returns what may be said on the master now.
func (c *Core) nextMark(m *master) Mark {
	mark := Mark{Era: c.era, FreshAsOf: c.source.read.freshAsOf(), OnlyFolded: c.disk.base.SkippedSpellings}
	holdBack := func(template *rules.Template, w *work) {
		if have, ok := mark.Behind[template.Prefix]; !ok || w.floor.freshAsOf().Before(have) {
			if mark.Behind == nil {
				mark.Behind = map[string]time.Time{}
			}
			mark.Behind[template.Prefix] = w.floor.freshAsOf()
		}
	}
	unseenDeletes := c.sweeper.pass != 0
	for _, w := range c.unfinished {
		unseenDeletes = unseenDeletes || w.stage == inQueue || w.stage == largeTag
		switch {
		case w.stage >= delayedSweep, w.stage == onReplica && len(w.packed) == 0:
			for template, sweep := range w.sweeps {
				// A tag on one master lists keys on the others.
				if template.Kind == target.TagSet || !c.isDoneOn(m, w, sweep) {
					holdBack(template, w)
				}
			}
		case !w.concerns(m):
		case w.templates == nil:
			mark.FreshAsOf = times.Earlier(mark.FreshAsOf, w.floor.freshAsOf())
		default:
			for template := range w.templates {
				holdBack(template, w)
			}
		}
	}
	if c.nameErr != nil {
		mark.FreshAsOf = time.Time{}
	}

	// Keys move between a cluster's masters, so the position waits for the work of all. What an unsettled look-up missed
	// is named further on in the log.
	done := markedWork{era: c.era, deletes: c.cache.deletes}
	if floor := c.floorOf(func(w *work) bool { return w.stage != unsettled }); floor != nil && floor.sequence >= c.source.logBegan && !floor.state.IsZero() {
		mark.Position, done.position = &floor.state.Position, floor.state.Position
	}
	// An idle daemon keeps its serial, and so its checkpoint. The serial goes by the clock, since a crash loses the last few.
	if done != c.cache.serialFor || unseenDeletes {
		c.cache.serialFor, c.cache.serial = done, max(c.cache.serial+1, c.now.UnixMicro())
	}
	mark.Serial = c.cache.serial
	return mark
}
