package canal

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/cachecanal/cachecanal/canal/internal/schema"
)

// step is some rows of a table, and what happened to all of them.
type step struct {
	table *layout
	rows  []image
	// set has the new values, and omits the others. It is nil if the rows were deleted.
	set image
}

// completeCascade replaces the changes that stand for the cascade of these logged rows. failure is why their
// images may lack values.
func (c *completer) completeCascade(notes []note, befores []image, failure error) {
	n := &notes[0]
	var standIns []*Change
	for _, each := range notes {
		for i := each.first; i < each.end; i++ {
			if change := &c.batch.Changes[i]; change.cascaded {
				standIns = append(standIns, change)
			}
		}
	}
	updated := n.updates()
	if n.table.table.Versioned {
		failure = errVersioned(n.table)
	}
	// The record needs to know of the rows that a cascade updates, and not of those that it deletes.
	if len(updated) == 0 && !slices.ContainsFunc(standIns, func(c *Change) bool { return c.Inexact != "" }) {
		return
	}
	added, err := len(c.added), failure
	if err == nil {
		err = c.takeSnapshot(n)
	}
	if err == nil {
		err = c.cascade(n, befores)
	}
	for _, change := range standIns {
		if err == nil {
			change.Watch = replaced
		} else if change.Inexact != "" {
			change.Inexact = err.Error()
		}
	}
	if err == nil {
		return
	}
	if len(updated) > 0 && (failure != nil || !c.recordAhead(n, befores)) {
		for _, table := range updated {
			c.record.lose(table, err)
		}
	}
	c.added = c.added[:added]
}

// recordAhead brings the record past a cascade that came between a gap and the snapshot after it, and reports whether
// it could. Otherwise the cascade is a gap itself, and under steady cascades no snapshot would ever serve again.
//
// If the snapshot has not seen the cascade, following it there is right as always. If it has, it has the new rows.
func (c *completer) recordAhead(n *note, befores []image) bool {
	reached := n.table.descendants()
	s := c.snapshots.takeOldest(c.ctx, func(s *snapshot) bool {
		return !slices.ContainsFunc(reached, func(l *layout) bool { return c.record.gapAfter(s, l) != nil })
	})
	if s == nil || s.isBlindTo(c.startOf(n)) {
		return false
	}
	c.switchTo(s, n)
	for _, table := range reached {
		c.record.followAhead(table, s)
	}
	return c.cascade(n, befores) == nil
}

// updates returns the tables in which the row's cascade may have updated rows.
func (n *note) updates() []*layout {
	if n.table.table.Versioned {
		return append(n.table.updatedBy(true), n.table.updatedBy(false)...)
	}
	return n.table.updatedBy(n.after == nil)
}

// cascade follows the foreign keys from a logged row, a level at a time.
func (c *completer) cascade(n *note, befores []image) error {
	steps := []step{{n.table, befores, nil}}
	if n.after != nil {
		steps = nil
		for _, before := range befores {
			// The server passes on only the values that differ.
			set := slices.Clone(n.after)
			for i, value := range set {
				if value.State != Unknown && value.State == before[i].State && bytes.Equal(value.Text, before[i].Text) {
					set[i] = Value{State: omitted}
				}
			}
			steps = append(steps, step{n.table, []image{before}, set})
		}
	}
	type visit struct {
		*link
		set, tuple string
	}
	// Foreign keys can form a cycle.
	visited := map[visit]bool{}
	for ; len(steps) > 0; steps = steps[1:] {
		from := steps[0]
		for i := range from.table.links {
			via := &from.table.links[i]
			next, acts, err := via.follow(from)
			if err != nil {
				return err
			} else if !acts {
				continue
			}
			var tuples []Row
			set := textOf(next.set)
			for _, row := range from.rows {
				tuple := valuesAt(row, via.parentSlots)
				if key := (visit{via, set, textOf(tuple)}); !has(tuple, Null) && !visited[key] {
					visited[key], tuples = true, append(tuples, tuple)
				}
			}
			if next.rows, err = c.children(from, via, tuples); err != nil {
				return err
			} else if len(next.rows) > 0 {
				if err := c.apply(next, via, n.transaction); err != nil {
					return err
				}
				steps = append(steps, next)
			}
		}
	}
	return nil
}

// follow returns what the foreign key does to the children of a step's rows, if anything.
func (l *link) follow(from step) (next step, acts bool, _ error) {
	action := l.action(from.set == nil)
	if action == "" || from.set != nil && !slices.ContainsFunc(valuesAt(from.set, l.parentSlots), func(v Value) bool { return v.State != omitted }) {
		return next, false, nil
	}
	if next.table = l.child; slices.Contains(l.parentSlots, -1) || slices.Contains(l.childSlots, -1) {
		return next, false, errNoText
	}
	copies := from.set != nil && action == schema.ActionCascade
	for i, slot := range l.childSlots {
		if !storedAlike(from.table.columns[l.parentSlots[i]].Column, l.child.columns[slot].Column, copies) {
			return next, false, fmt.Errorf("the columns of the foreign key %s differ in type from those that they refer to", l.Name)
		}
	}
	if from.set == nil && action == schema.ActionCascade {
		return next, true, nil
	}
	next.set = l.child.blank(omitted)
	for slot, column := range l.child.columns {
		if column.Column.Generated {
			next.set[slot] = Value{}
		}
	}
	for i, slot := range l.childSlots {
		if next.set[slot] = (Value{State: Null}); copies {
			next.set[slot] = from.set[l.parentSlots[i]]
		}
	}
	return next, true, nil
}

// storedAlike reports whether equal text means equal rows to InnoDB, which compares and copies what it stores.
func storedAlike(parent, child *Column, copies bool) bool {
	if parent.Kind() == KindText {
		return child.Kind() == KindText && parent.Collation == child.Collation && (!copies || parent.Type == child.Type)
	}
	return parent.Type == child.Type && parent.Unsigned == child.Unsigned && parent.Scale == child.Scale &&
		parent.Length == child.Length && slices.Equal(parent.Labels, child.Labels) &&
		(parent.Kind() != KindDecimal || parent.Capacity == child.Capacity && parent.Zerofill == child.Zerofill)
}

// children returns the rows that may refer to any of these parents' values.
func (c *completer) children(from step, via *link, tuples []Row) ([]image, error) {
	l := via.child
	if len(tuples) == 0 {
		return nil, nil
	} else if err := c.record.gapAfter(c.snapshot, l); err != nil {
		return nil, err
	}
	rows, err := c.oldChildren(from, via, tuples)
	if err != nil {
		return nil, err
	}
	if l.identity != nil {
		rows = slices.DeleteFunc(rows, func(row image) bool {
			id, _ := l.id(row)
			_, all := c.record.versions(l, id, c.snapshot.sees)
			return all
		})
	}
	recent, err := c.recentChildren(via, tuples)
	return append(rows, recent...), err
}

// linkUse is a foreign key, as followed from deleted parents or from updated ones.
type linkUse struct {
	*link
	deleted bool
}

// expect notes that the batch is likely to cascade from a row, whose after is nil if it is deleted.
func (c *completer) expect(l *layout, before, after image) {
	for i := range l.links {
		use := linkUse{&l.links[i], after == nil}
		tuple := valuesAt(before, use.parentSlots)
		if use.action(use.deleted) != "" && (use.deleted || textOf(tuple) != textOf(valuesAt(overlaid(before, after), use.parentSlots))) {
			c.expected[use] = append(c.expected[use], tuple)
		}
	}
}

// oldChildren returns the snapshot's rows that refer to the tuples. It also asks for those that are expected, so that
// a run of cascades shares its queries.
func (c *completer) oldChildren(from step, via *link, tuples []Row) (rows []image, _ error) {
	l := via.child
	// Only the server knows which text a row refers to.
	if slices.ContainsFunc(via.childSlots, func(slot int) bool { return l.columns[slot].Column.Collation != "" }) {
		return c.readOld(l, via.childSlots, tuples)
	}
	if c.referring[via] == nil {
		c.referring[via] = map[string][]image{}
	}
	known, found := c.referring[via], map[string][]image{}
	var asking []Row
	ask := func(tuple Row) {
		_, isKnown := known[textOf(tuple)]
		if _, asked := found[textOf(tuple)]; !isKnown && !asked {
			found[textOf(tuple)], asking = nil, append(asking, tuple)
		}
	}
	for _, tuple := range tuples {
		ask(tuple)
	}
	use := linkUse{via, from.set == nil}
	for ; len(c.expected[use]) > 0 && len(asking)%tuplesPerQuery != 0; c.expected[use] = c.expected[use][1:] {
		if next := c.expected[use][:1]; checkTuples(l, via.childSlots, next) == nil {
			ask(next[0])
		}
	}
	read, err := c.readOld(l, via.childSlots, asking)
	if err != nil {
		return nil, err
	}
	for _, row := range read {
		key := textOf(valuesAt(row, via.childSlots))
		if _, asked := found[key]; !asked {
			return nil, errNoText
		}
		found[key] = append(found[key], row)
	}
	maps.Copy(known, found)
	if use.deleted && via.OnDelete == schema.ActionCascade {
		for _, row := range read {
			c.expect(l, row, nil)
		}
	}
	for _, tuple := range tuples {
		rows = append(rows, known[textOf(tuple)]...)
	}
	return rows, nil
}

// childIndex has the rows that have changed since one snapshot, by one foreign key.
type childIndex struct {
	byKey map[string][]*entry
	// unknown has those whose foreign key the log did not give.
	unknown []*entry
	// last is the serial of the last entry that it has.
	last int
}

// recentChildren is children for the rows that have changed since the snapshot.
func (c *completer) recentChildren(via *link, tuples []Row) (rows []image, _ error) {
	index, err := c.indexOf(via)
	if err != nil {
		return nil, err
	} else if slices.ContainsFunc(index.unknown, func(e *entry) bool { return len(e.versions) > 0 }) {
		return nil, errors.New("a row that changed just before has a foreign key that the log does not give")
	}
	asked := map[string]bool{}
	for _, tuple := range tuples {
		key := via.key(tuple)
		if asked[key] {
			continue
		}
		asked[key] = true
		for _, e := range index.byKey[key] {
			for _, row := range e.versions {
				if refers := valuesAt(row, via.childSlots); !has(refers, Null) && via.key(refers) == key {
					rows = append(rows, row)
				}
			}
		}
	}
	for i, slot := range via.childSlots {
		if err == nil && via.child.columns[slot].isLooseText() {
			rows, err = c.equalOnServer(via.child, slot, rows, tuples, i)
		}
	}
	return rows, cmp.Or(err, c.spend(len(rows), 0))
}

func (c layoutColumn) isLooseText() bool { return c.Kind == KindText && c.Column.ComparesLoosely() }

// key is the same for values of the foreign key that may be equal. Text that compares loosely is left to the server.
func (l *link) key(tuple Row) string {
	var key []byte
	for i, value := range tuple {
		if !l.child.columns[l.childSlots[i]].isLooseText() {
			key = append(append(key, bytes.TrimRight(value.Text, " ")...), 0)
		}
	}
	return string(key)
}

// indexOf brings the snapshot's index up to date. It gives the entries the values that they omit.
func (c *completer) indexOf(via *link) (*childIndex, error) {
	l, index := via.child, c.snapshot.children[via]
	if index == nil {
		index = &childIndex{byKey: map[string][]*entry{}}
		c.snapshot.children[via] = index
	}
	entries := c.record.of(l).after(c.snapshot.sees)
	first, _ := slices.BinarySearchFunc(entries, index.last+1, func(e *entry, serial int) int { return e.serial - serial })
	var partial []image
	for _, e := range entries[first:] {
		if i := slices.IndexFunc(e.versions, isPartial); i >= 0 {
			partial = append(partial, e.versions[i])
		}
	}
	if err := c.fetch(l, partial); err != nil {
		return nil, err
	}
	for _, e := range entries[first:] {
		e.versions, index.last = c.filled(l, e.id, e.versions), e.serial
		for _, row := range e.versions {
			refers := valuesAt(row, via.childSlots)
			key := via.key(refers)
			switch listed := index.byKey[key]; {
			case has(refers, Null):
			case has(refers, Unknown):
				index.unknown = append(index.unknown, e)
			case len(listed) == 0 || listed[len(listed)-1] != e:
				index.byKey[key] = append(listed, e)
			}
		}
	}
	return index, nil
}

// apply makes the changes of a step, and records the rows that it updates.
func (c *completer) apply(s step, via *link, transaction int) error {
	l, trace := s.table, &Trace{Group: via.Columns}
	for i, slot := range via.childSlots {
		if s.set != nil && s.set[slot].State != omitted {
			trace.Column, trace.Value = via.Columns[i], c.project(l, &layoutWatch{slots: []int{slot}}, s.set)[0]
		}
	}
	if trace.Column != "" && trace.Value.State == Unknown {
		return errNoText
	}
	for i := range l.watches {
		watch := &l.watches[i]
		if s.set != nil && !watch.notices(l.table, via.Columns) {
			continue
		}
		for _, row := range s.rows {
			change := Change{Watch: watch.index, Before: c.project(l, watch, row), Cascade: trace, Transaction: transaction}
			if s.set != nil {
				change.After = c.project(l, watch, overlaid(row, s.set))
			}
			if has(change.Before, Unknown) || has(change.After, Unknown) {
				change.Inexact = errNoText.Error()
			}
			c.added = append(c.added, change)
			if err := c.spend(0, changeBytes+2*valueBytes*len(watch.slots)); err != nil {
				return err
			}
		}
	}
	for i := 0; s.set != nil && i < len(s.rows); i++ {
		c.recordVersion(l, s.rows[i], overlaid(s.rows[i], s.set))
	}
	return nil
}

// recordVersion adds to what a row may be.
func (c *completer) recordVersion(l *layout, old, row image) {
	id, ok := l.id(row)
	if !ok {
		c.record.lose(l, errNoText)
		return
	}
	versions, all := c.record.versions(l, id, 0)
	if was, _ := l.id(old); !all && len(versions) == 0 && was == id {
		versions = []image{old}
	} else if !all && l.identity != nil {
		// Unless the row did move here, the snapshot has what is here.
		unchanged := l.blank(omitted)
		for _, slot := range l.identity {
			unchanged[slot] = row[slot]
		}
		versions = append(versions, unchanged)
	}
	c.record.put(l, id, append(versions, row))
}
