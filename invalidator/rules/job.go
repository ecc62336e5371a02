package rules

import (
	"bytes"
	"slices"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/invalidator/target"
)

// Job is the work that a batch of changes calls for.
type Job struct {
	Targets []target.Target
	// Origins has an element for each target.
	Origins []Origin
	Sweeps  Sweeps
	// LookUps have yet to find their targets.
	LookUps []LookUp
	// Rows counts the changes. A rule may come more than once.
	Rows []RowCount
}

// RowCount is a number of changes under one of [Set.List].
type RowCount struct{ Rule, Count int32 }

// Origin says why a target is in a job.
type Origin struct {
	// Template is an index into [Set.Templates], Transaction into the batch's, and Watch into [Plans.Watches].
	Template, Transaction, Watch int32
}

// Expander turns batches into jobs. It does no I/O, and is for one goroutine at a time.
type Expander struct {
	rules   *Set
	plans   *Plans
	text    []byte
	ends    []targetEnd
	origins []Origin
	// latest is where each template's last key of this batch lies in text.
	latest   []span
	spellers []speller
	batch    *canal.Batch
	// lookUps has the place of each route's look-up in the job.
	lookUps map[*Route]int
	// These are used again for each row.
	parameters, tested canal.Row
	start              []byte
}

type span struct {
	start int
	targetEnd
}

// targetEnd is where a target ends in the expander's text.
type targetEnd struct {
	end         int
	fieldLength uint32
	kind        target.Kind
}

// NewExpander returns an expander for changes that came from the watches of [Set.Unplanned].
func NewExpander(rules *Set) *Expander {
	e := &Expander{rules: rules, plans: rules.Unplanned(nil), latest: make([]span, len(rules.Templates)), lookUps: map[*Route]int{}}
	e.SetShapes(nil)
	return e
}

// SetPlans is for changes that come from these plans' watches.
func (e *Expander) SetPlans(plans *Plans) { e.plans = plans }

// SetShapes tells the expander which columns have more than one spelling.
func (e *Expander) SetShapes(shapes Shapes) {
	e.spellers = make([]speller, len(e.rules.Templates))
	for i, template := range e.rules.Templates {
		e.spellers[i] = template.speller(shapes)
	}
}

// Expand returns the keys of both rows of each change, or the look-ups that lead to them, and a sweep wherever those
// cannot be told.
func (e *Expander) Expand(batch *canal.Batch) Job {
	var job Job
	e.reset()
	e.batch = batch
	for i := range batch.Changes {
		change := &batch.Changes[i]
		u := &e.plans.uses[change.Watch]
		if last := len(job.Rows) - 1; last >= 0 && int(job.Rows[last].Rule) == u.rule.index {
			job.Rows[last].Count++
		} else {
			job.Rows = append(job.Rows, RowCount{int32(u.rule.index), 1})
		}
		switch {
		case u.route != nil:
			e.follow(&job, u.route, change, change.Before)
			if !u.route.oldOnly {
				e.follow(&job, u.route, change, change.After)
			}
		case u.unplanned:
			job.Sweeps.Merge(FullSweeps(u.rule.Templates, CauseUnknownValue, "a row changed while a rule's query does not fit its tables"))
		case u.rule.Parsed != nil:
		case u.where == nil, e.passesWhere(u.where, change.Before), e.passesWhere(u.where, change.After):
			e.addChange(&job, u.rule, change)
		}
	}
	for _, doubt := range batch.Doubts {
		templates := e.rules.Templates
		if doubt.Watch != canal.AllWatches {
			templates = e.plans.uses[doubt.Watch].rule.Templates
		}
		job.Sweeps.Merge(FullSweeps(templates, doubt.Cause, doubt.Detail))
	}
	e.finish(&job)
	return job
}

func (e *Expander) reset() {
	if len(e.ends) > 0 {
		e.text, e.ends, e.origins = e.text[:0], e.ends[:0], e.origins[:0]
		clear(e.latest)
	}
	clear(e.lookUps)
}

// addChange takes a change whose rows start with the rule's KeyColumns.
func (e *Expander) addChange(job *Job, rule *CompiledRule, change *canal.Change) {
	for _, template := range rule.Templates {
		old, row := change.Before, change.After
		if row != nil && template.isSameIn(old, row) { // Most updates keep their key.
			row = nil
		}
		before, after := e.addKey(template, change, old), e.addKey(template, change, row)
		spelled := !e.spellers[template.index].varies || e.addSpellings(template, change, old, row)
		if !before || !after || !spelled {
			job.Sweeps.addChange(template, change)
		}
	}
}

func (j *Job) sweepFor(rule *CompiledRule, change *canal.Change) {
	for _, template := range rule.Templates {
		j.Sweeps.addChange(template, change)
	}
}

// finish gives the job the targets that have been added.
func (e *Expander) finish(job *Job) {
	// All the keys share one string.
	text, start := string(e.text), 0
	job.Targets, job.Origins = make([]target.Target, len(e.ends)), slices.Clone(e.origins)
	for i, t := range e.ends {
		job.Targets[i], start = target.Target{Text: text[start:t.end], FieldLength: t.fieldLength, Kind: t.kind}, t.end
	}
}

// addKey reports whether the row's key, if it has one, is known.
func (e *Expander) addKey(template *Template, change *canal.Change, row canal.Row) bool {
	if row == nil {
		return true
	}
	start, latest := len(e.text), &e.latest[template.index]
	text, end, state := template.appendTarget(e.text, row)
	if state != canal.Known {
		return state == canal.Null
	}
	if end.kind == target.WholeKey && e.spellers[template.index].loose {
		text, end = template.appendField(text, row, target.AnySpelling)
	}
	// A list's key comes again with each of its rows.
	e.text = text[:start]
	if end.fieldLength != latest.fieldLength || !bytes.Equal(text[start:], text[latest.start:latest.end]) {
		e.text, e.ends, *latest = text, append(e.ends, end), span{start, end}
		e.origins = append(e.origins, Origin{int32(template.index), int32(change.Transaction), int32(change.Watch)})
	}
	return true
}

// addSpellings adds the other keys of the rows, and reports whether that is all of them.
func (e *Expander) addSpellings(template *Template, change *canal.Change, rows ...canal.Row) bool {
	var added []target.Target
	for _, row := range rows {
		if row == nil {
			continue
		}
		keys, ok := e.spellers[template.index].others(row)
		if !ok {
			return false
		}
		for _, key := range keys {
			if !slices.Contains(added, key) {
				added, e.text = append(added, key), append(e.text, key.Text...)
				e.ends = append(e.ends, targetEnd{len(e.text), key.FieldLength, key.Kind})
				e.origins = append(e.origins, Origin{int32(template.index), int32(change.Transaction), int32(change.Watch)})
			}
		}
	}
	return true
}
