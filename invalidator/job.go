package invalidator

import (
	"bytes"
	"slices"

	"github.com/cachecanal/cachecanal/canal"
)

// Job is the work that a batch of changes calls for.
type Job struct {
	// Keys may also be hash fields and tags, in the form that [redisstore.Store.Delete] takes.
	Keys []string
	// Origins has an element for each key.
	Origins []Origin
	Sweeps  Sweeps
	// Rows counts the changes. A rule may come more than once.
	Rows []RowCount
}

// keyOverhead is what a key takes in memory besides its text.
const keyOverhead = 16

func keyBytes(keys []string) int {
	size := len(keys) * keyOverhead
	for _, key := range keys {
		size += len(key)
	}
	return size
}

// Expander turns batches into jobs. It does no I/O, and is for one goroutine at a time.
type Expander struct {
	rules   *Rules
	text    []byte
	ends    []int
	origins []Origin
	// latest is where each template's last key of this batch lies in text.
	latest   []span
	spellers []Speller
}

type span struct{ start, end int }

// NewExpander returns an expander for changes that came from the rules' [Rules.Watches].
func NewExpander(rules *Rules) *Expander {
	e := &Expander{rules: rules, latest: make([]span, len(rules.Templates))}
	e.SetShapes(nil)
	return e
}

// SetShapes tells the expander which columns have more than one spelling.
func (e *Expander) SetShapes(shapes Shapes) {
	e.spellers = make([]Speller, len(e.rules.Templates))
	for i, template := range e.rules.Templates {
		e.spellers[i] = template.Speller(shapes)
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
		job.Sweeps.merge(FullSweeps(templates, doubt.Cause, doubt.Detail))
	}

	// All the keys share one string.
	text, start := string(e.text), 0
	job.Keys, job.Origins = make([]string, len(e.ends)), slices.Clone(e.origins)
	for i, end := range e.ends {
		job.Keys[i], start = text[start:end], end
	}
	return job
}

// addKey reports whether the row's key, if it has one, is known.
func (e *Expander) addKey(template *Template, change *canal.Change, row canal.Row) bool {
	if row == nil {
		return true
	}
	start, latest := len(e.text), &e.latest[template.index]
	text, state := template.renderTarget(e.text, row)
	if state != canal.Known {
		return state == canal.Null
	}
	// Most updates keep their key, and a list's key comes again with each of its rows.
	if e.text = text[:start]; !bytes.Equal(text[start:], text[latest.start:latest.end]) {
		e.text, e.ends, *latest = text, append(e.ends, len(text)), span{start, len(text)}
		e.origins = append(e.origins, Origin{int32(template.index), int32(change.Transaction)})
	}
	return true
}

// addSpellings adds the other keys of both rows, and reports whether that is all of them.
func (e *Expander) addSpellings(template *Template, change *canal.Change) bool {
	var added []string
	for _, row := range [...]canal.Row{change.Before, change.After} {
		if row == nil {
			continue
		}
		keys, ok := e.spellers[template.index].Others(row)
		if !ok {
			return false
		}
		for _, key := range keys {
			if !slices.Contains(added, key) {
				added, e.text = append(added, key), append(e.text, key...)
				e.ends, e.origins = append(e.ends, len(e.text)), append(e.origins, Origin{int32(template.index), int32(change.Transaction)})
			}
		}
	}
	return true
}
