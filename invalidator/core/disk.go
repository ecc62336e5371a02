package core

import "time"

// savePeriod is how much of the log a crash has read again, besides the wait for second deletes.
const savePeriod = time.Second

// disk is the state of the stored checkpoint.
type disk struct {
	// base has the checkpoint's fields that do not come from the list of work.
	base Checkpoint
	// saving is on its way to the disk, and saved is the last that arrived.
	saving, saved *Checkpoint
	err           error
	due           time.Time
}

func (d *disk) savedRollbacks() int {
	if d.saved == nil {
		return 0
	}
	return d.saved.Acknowledged.Rollbacks
}

func (c *Core) saveSoon() { c.disk.due = time.Time{} }

func (c *Core) saveIfDue() {
	if c.shutdown.phase < lastMarks && c.disk.saving == nil && c.reached(c.disk.due) {
		c.save()
	}
}

// save does nothing until there is a position to resume from.
func (c *Core) save() {
	c.settle()
	if !c.floorOf((*work).holdsCheckpoint).state.IsZero() {
		c.disk.saving, c.disk.due = c.Checkpoint(), c.now.Add(savePeriod)
		c.do(Save{c.disk.saving})
	}
}

func (e Saved) applyTo(c *Core) {
	if e.Err == nil {
		c.disk.saved = c.disk.saving
	}
	c.disk.saving, c.disk.err = nil, e.Err
}
