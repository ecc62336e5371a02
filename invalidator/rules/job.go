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
	// Rows counts the changes. A rule may come more than once.
	Rows []RowCount
}

// RowCount is a number of changes under one of [Set.List].
type RowCount struct{ Rule, Count int32 }

// Origin says why a target is in a job.
type Origin struct {
	// Template is an index into [Set.Templates], and Transaction into the batch's.
	Template, Transaction int32
}

// Expander turns batches into jobs. It does no I/O, and is for one goroutine at a time.
type Expander struct {
	rules   *Set
	text    []byte
	ends    []targetEnd
	origins []Origin
	// latest is where each template's last key of this batch lies in text.
	latest   []span
	spellers []speller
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

// NewExpander returns an expander for changes that came from the rules' [Set.Watches].
func NewExpander(rules *Set) *Expander {
	e := &Expander{rules: rules, latest: make([]span, len(rules.Templates))}
	e.SetShapes(nil)
	return e
}

// SetShapes tells the expander which columns have more than one spelling.
func (e *Expander) SetShapes(shapes Shapes) {
	e.spellers = make([]speller, len(e.rules.Templates))
	for i, template := range e.rules.Templates {
		e.spellers[i] = template.speller(shapes)
	}
}

// Expand returns the keys of both rows of each change, and a sweep wherever those cannot be told.
func (e *Expander) Expand(batch *canal.Batch) Job {
	var job Job
	if len(e.ends) > 0 {
		e.text, e.ends, e.origins = e.text[:0], e.ends[:0], e.origins[:0]
		clear(e.latest)
	}
	for i := range batch.Changes {
		change := &batch.Changes[i]
		if last := len(job.Rows) - 1; last >= 0 && int(job.Rows[last].Rule) == change.Watch {
			job.Rows[last].Count++
		} else {
			job.Rows = append(job.Rows, RowCount{int32(change.Watch), 1})
		}
		for _, template := range e.rules.List[change.Watch].Templates {
			before, after := e.addKey(template, change, change.Before), e.addKey(template, change, change.After)
			spelled := !e.spellers[template.index].varies || e.addSpellings(template, change)
			if !before || !after || !spelled {
				job.Sweeps.addChange(template, change)
			}
		}
	}
	for _, doubt := range batch.Doubts {
		templates := e.rules.Templates
		if doubt.Watch != canal.AllWatches {
			templates = e.rules.List[doubt.Watch].Templates
		}
		job.Sweeps.Merge(FullSweeps(templates, doubt.Cause, doubt.Detail))
	}

	// All the keys share one string.
	text, start := string(e.text), 0
	job.Targets, job.Origins = make([]target.Target, len(e.ends)), slices.Clone(e.origins)
	for i, t := range e.ends {
		job.Targets[i], start = target.Target{Text: text[start:t.end], FieldLength: t.fieldLength, Kind: t.kind}, t.end
	}
	return job
}

// addKey reports whether the row's key, if it has one, is known.
func (e *Expander) addKey(template *Template, change *canal.Change, row canal.Row) bool {
	if row == nil {
		return true
	}
	start, latest := len(e.text), &e.latest[template.index]
	text, fieldLength, state := template.appendTarget(e.text, row)
	if state != canal.Known {
		return state == canal.Null
	}
	// Most updates keep their key, and a list's key comes again with each of its rows.
	e.text = text[:start]
	if uint32(fieldLength) != latest.fieldLength || !bytes.Equal(text[start:], text[latest.start:latest.end]) {
		end := targetEnd{len(text), uint32(fieldLength), template.Kind}
		e.text, e.ends, *latest = text, append(e.ends, end), span{start, end}
		e.origins = append(e.origins, Origin{int32(template.index), int32(change.Transaction)})
	}
	return true
}

// addSpellings adds the other keys of both rows, and reports whether that is all of them.
func (e *Expander) addSpellings(template *Template, change *canal.Change) bool {
	var added []target.Target
	for _, row := range [...]canal.Row{change.Before, change.After} {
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
				e.origins = append(e.origins, Origin{int32(template.index), int32(change.Transaction)})
			}
		}
	}
	return true
}
