package core

import (
	"slices"
	"time"
)

// maxDrain bounds how long a stop waits for unfinished work. What is left is done after the next start.
const maxDrain = 10 * time.Second

// phase is how far a shutdown has come.
type phase uint8

const (
	running   phase = iota
	draining        // finishing what holds the checkpoint
	lastMarks       // without those, the next start could not tell that the last deletes had been undone
	lastSave
	exited
)

type shutdown struct {
	phase phase
	// deadline ends the phase.
	deadline time.Time
}

func (e Stop) applyTo(c *Core) {
	c.source.streaming, c.source.started = false, false
	if e.Doubt != nil {
		c.sweepOutsideLog(c.allSweeps(e.Doubt.Cause, e.Doubt.Detail))
	}
	c.shutdown = shutdown{draining, c.now}
	if !e.HandOver {
		c.shutdown.deadline = c.now.Add(min(c.config.SecondDelete+3*time.Second, maxDrain))
	}
}

func (c *Core) advanceShutdown() {
	s := &c.shutdown
	isUp := func(m *master) bool { return m.listed && m.err == nil }
	if s.phase == draining && (c.last((*work).holdsCheckpoint) == nil || c.reached(s.deadline)) {
		*s = shutdown{lastMarks, c.now.Add(2 * visitPeriod)}
		for _, m := range c.cache.masters {
			m.owesLastMark = isUp(m)
		}
	}
	marking := func(m *master) bool { return isUp(m) && (m.owesLastMark || m.busy) }
	if s.phase == lastMarks && (!slices.ContainsFunc(c.cache.masters, marking) || c.reached(s.deadline)) && c.disk.saving == nil {
		s.phase = lastSave
		c.save()
	}
	if s.phase == lastSave && c.disk.saving == nil {
		s.phase = exited
		c.do(Exit{c.disk.err})
	}
}
