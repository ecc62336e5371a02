package script

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/invalidator/core"
	"github.com/cachecanal/cachecanal/invalidator/rules"
	"github.com/cachecanal/cachecanal/invalidator/target"
)

const (
	// idlePeriod is how often a stream with no changes sends an empty batch.
	idlePeriod = 250 * time.Millisecond
	commitSize = 100
)

var firstState = canal.State{Position: canal.Position{Progress: canal.Progress{
	Server: defaultServer, Point: canal.Point{File: defaultFile, Offset: commitSize},
}}}

// commit is an entry of the runner's log.
type commit struct {
	core.Batch
	Numbered int
}

// stream is one reading of that log.
type stream struct {
	number          int
	at              canal.State
	wanted, stopped bool
	idleDue         time.Time
	// completeAsOf is when it was last at the log's end.
	completeAsOf time.Time
}

func (w *world) nextState(given canal.State) canal.State {
	if given.IsZero() {
		given = w.log[len(w.log)-1].State
		given.Position.Offset += commitSize
	}
	return given
}

func (w *world) commit(c commit) error {
	c.State = w.nextState(c.State)
	if c.Numbered > 0 {
		var numbered []target.Target
		for _, t := range c.Targets {
			for i := range c.Numbered {
				numbered = append(numbered, target.Target{Kind: t.Kind, Text: t.Text + strconv.Itoa(i+1)})
			}
		}
		c.Targets = numbered
		for i, l := range c.LookUps {
			c.LookUps[i].Starts = nil
			for _, start := range l.Starts {
				for n := range c.Numbered {
					c.LookUps[i].Starts = append(c.LookUps[i].Starts, start+strconv.Itoa(n+1))
				}
			}
		}
	}
	if c.Plans == nil {
		c.Plans = w.log[len(w.log)-1].Plans
	}
	w.log = append(w.log, c)
	return nil
}

func (w *world) purge(p struct{ State canal.State }) error {
	w.log = []commit{{Batch: core.Batch{State: w.nextState(p.State), Plans: w.log[len(w.log)-1].Plans}}}
	return nil
}

func (r *runner) isStreaming() bool {
	connection, waiting := r.answerFor(core.Connection{})
	_, held := r.answerFor(core.Batch{})
	return r.stream.wanted && !r.stream.stopped && !held && !waiting && connection.(core.Connection).Err == nil
}

// nextBatch returns the log's next entry, or at its end an empty batch now and then.
func (r *runner) nextBatch() (batch core.Batch, ok bool) {
	s, last := &r.stream, len(r.log)-1
	read := slices.IndexFunc(r.log, func(c commit) bool { return c.State.Position == s.at.Position })
	if !r.isStreaming() || read == last && r.now.Before(s.idleDue) {
		return batch, false
	}
	batch.State, batch.Plans = r.log[last].State, r.log[last].Plans
	switch {
	case s.at.IsZero():
		batch.Doubts = []canal.Doubt{{Cause: canal.CauseFirstStart}}
	case read < 0:
		batch.Doubts = []canal.Doubt{{Cause: canal.CauseLogLost, Detail: "the log no longer has the position"}}
	case read < last:
		entry := &r.log[read+1]
		batch = entry.Batch
		entry.Doubts = slices.DeleteFunc(slices.Clone(entry.Doubts), func(d canal.Doubt) bool { return !d.Cause.InLog() })
	}
	if batch.State.Position == r.log[last].State.Position {
		s.completeAsOf = r.now
	}
	if s.idleDue.IsZero() || batch.Shapes != nil {
		maps.Copy(r.shapes, batch.Shapes)
		batch.Shapes = r.allShapes()
	}
	s.at, s.wanted, s.idleDue = batch.State, false, r.now.Add(idlePeriod)

	var sweeps rules.Sweeps
	sweeps.Merge(batch.Sweeps)
	for _, doubt := range batch.Doubts {
		sweeps.Merge(rules.FullSweeps(r.rules.Templates, doubt.Cause, doubt.Detail))
	}
	batch.Stream, batch.Through, batch.Sweeps, batch.Targets = s.number, batch.State.Position.Progress, sweeps, slices.Clone(batch.Targets)
	batch.LookUps = r.underTodaysRules(batch.LookUps)
	batch.VisibleAt = cmp.Or(batch.VisibleAt, r.now)
	batch.CompleteAsOf, batch.ReadAsOf = cmp.Or(batch.CompleteAsOf, s.completeAsOf), cmp.Or(batch.ReadAsOf, s.completeAsOf)
	return batch, true
}

// underTodaysRules gives look-ups the routes of the running core's rules, which a start may have replaced.
func (r *runner) underTodaysRules(logged []rules.LookUp) (lookUps []rules.LookUp) {
	for _, l := range logged {
		for _, rule := range r.rules.List {
			if rule.Templates[0].ID() == l.Route.Rule.Templates[0].ID() {
				l.Route = r.route(routeKey{rule, l.Route.Hops, l.Route.Way})
				lookUps = append(lookUps, l)
			}
		}
	}
	return lookUps
}

// allShapes takes each column for an integer, unless a commit has given its shape.
func (r *runner) allShapes() rules.Shapes {
	shapes := rules.Shapes{}
	for _, template := range r.rules.Templates {
		shapes[template.ID()] = slices.Repeat([][]rules.Shape{{{Kind: canal.KindInteger}}}, len(template.Placeholders))
	}
	maps.Copy(shapes, r.shapes)
	return shapes
}
