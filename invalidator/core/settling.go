package core

import (
	"cmp"
	"log/slog"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/cachecanal/cachecanal/invalidator/rules"
)

// A look-up reads today's rows, so it misses a key whose link has moved since the change. The link's own change then
// names that key, from its old row, by a route with fewer hops. So a look-up is unsettled, and holds back its rule's
// marks, until the log has been dealt with as far as it reached then, with the look-ups that this brings.

// settlingGrain is how long after one look-up others may share its wait. That grows with the wait, to keep the list short.
const settlingGrain, settlingGrainsPerWait = 50 * time.Millisecond, 8

// Basis is what an unsettled look-up relies on: that this server's log goes on, and is read under this plan.
type Basis struct {
	Server string `json:"server"`
	Plan   string `json:"plan"`
}

// basisOf returns that of all the rule's look-ups on the list.
func (c *Core) basisOf(rule *rules.CompiledRule) Basis {
	return Basis{c.source.through.Server, c.source.plans[rule.ID()]}
}

// awaitSettling records a look-up that has just ended.
func (c *Core) awaitSettling(done *work) {
	var first, last *work
	for _, w := range c.unfinished {
		if w.stage == unsettled && w.rule == done.rule && w.hops == done.hops {
			first, last = cmp.Or(first, w), w
		}
	}
	if last == nil || last.reached != 0 || !c.now.Before(last.closes) {
		wait := settlingGrain
		if first != nil {
			wait = max(wait, c.now.Sub(first.since)/settlingGrainsPerWait)
		}
		last = c.add(&work{
			stage: unsettled, floor: done.floor, since: c.now, closes: c.now.Add(wait),
			rule: done.rule, templates: done.templates, hops: done.hops,
		})
	}
	last.floor, last.due = earlier(last.floor, done.floor), c.now
}

// restoreUnsettled takes over look-ups of which only the basis is known.
func (c *Core) restoreUnsettled(from map[string]Basis) {
	c.source.plans = map[string]string{}
	for _, rule := range c.config.Rules.List {
		if basis, ok := from[rule.ID()]; ok {
			c.source.through.Server, c.source.plans[rule.ID()] = basis.Server, basis.Plan
			c.add(&work{
				stage: unsettled, floor: c.source.read, since: c.now, due: c.now, rule: rule, templates: templateSet(rule), hops: math.MaxInt,
			})
		}
	}
}

// checkBases comes before a batch is taken. It sweeps for the look-ups whose later change may never come, since a new
// primary may lack it, or may be read otherwise.
func (c *Core) checkBases(e *Batch) {
	sameServer := e.Through.Server == c.source.through.Server
	if sameServer && maps.Equal(e.Plans, c.source.plans) {
		return
	}
	detail := "MySQL failed over while look-ups were unsettled"
	if sameServer {
		detail = "a rule's plan changed while its look-ups were unsettled"
	}
	for _, rule := range c.config.Rules.List {
		if c.basisOf(rule) != (Basis{e.Through.Server, e.Plans[rule.ID()]}) {
			c.sweepForBasis(rule, detail)
		}
	}
}

func (c *Core) sweepForBasis(rule *rules.CompiledRule, detail string) {
	dropped := c.take(func(w *work) bool { return w.rule == rule && (w.stage == lookUp || w.stage == unsettled) })
	if len(dropped) == 0 {
		return
	}
	for _, w := range dropped {
		if w.stage == lookUp && w.question.paused {
			c.do(NextPage{w.id})
		}
	}
	c.log(slog.LevelWarn, "sweeping a rule in place of its look-ups", "rule", rule.Name, "reason", detail)
	c.sweepOutsideLog(rules.FullSweeps(rule.Templates, CauseLookUp, detail))
	for _, r := range c.replicas {
		c.owe(r, nil, rules.FullSweeps(rule.Templates, CauseLookUp, detail))
	}
}

// settle removes the look-ups whose wait is over.
func (c *Core) settle() {
	var waiting []*work
	for _, w := range c.unfinished {
		if w.stage == unsettled && w.reached == 0 && c.source.read.readAsOf.After(w.due) {
			w.reached = c.source.read.sequence
		}
		if w.stage == unsettled && w.reached != 0 {
			waiting = append(waiting, w)
		}
	}
	slices.SortStableFunc(waiting, func(a, b *work) int { return cmp.Compare(a.hops, b.hops) })
	var blocked []*work
	for _, w := range waiting {
		// What keeps one waiting keeps the later ones of its kind waiting too.
		if slices.ContainsFunc(blocked, func(b *work) bool { return b.rule == w.rule && b.hops <= w.hops && b.reached <= w.reached }) {
			continue
		}
		if c.last(func(other *work) bool {
			return !other.takesOverWaits() && w.waitsFor(other)
		}) != nil {
			blocked = append(blocked, w)
			continue
		}
		for _, other := range c.unfinished {
			if w.waitsFor(other) {
				other.floor = earlier(other.floor, w.floor)
			}
		}
		c.take(func(other *work) bool { return other == w })
	}
}

// takesOverWaits reports whether the work can last for long. It then gets the floor of the look-ups that would wait for
// it, and so holds back only the masters that it concerns.
func (w *work) takesOverWaits() bool {
	return w.stage == failedDelete || w.stage != unsettled && !w.holdsCheckpoint()
}

// waitsFor reports whether the other work may be what deletes a key that this unsettled look-up missed.
func (w *work) waitsFor(other *work) bool {
	switch {
	case other.floor != nil && other.floor.sequence >= w.reached:
		return false
	case other.stage == lookUp || other.stage == unsettled:
		return other.rule == w.rule && other.hops < w.hops
	case other.stage >= delayedSweep:
		return slices.ContainsFunc(w.rule.Templates, func(t *rules.Template) bool { return other.sweeps[t] != nil })
	}
	return other.templates == nil || slices.ContainsFunc(w.rule.Templates, func(t *rules.Template) bool { return other.templates[t] })
}
