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

const (
	// settlingGrain is how long after one look-up others share its entry.
	settlingGrain = 100 * time.Millisecond
	// maxUnsettled bounds a rule's entries for one number of hops.
	maxUnsettled = 8
)

// Basis is what an unsettled look-up relies on: that this server's log goes on, and is read under this plan.
type Basis struct {
	Server string `json:"server"`
	Plan   string `json:"plan"`
}

// basisOf returns that of all the rule's look-ups on the list.
func (c *Core) basisOf(rule *rules.CompiledRule) Basis {
	return Basis{c.source.through.Server, c.source.plans[rule.ID()]}
}

// awaitSettling records a look-up that has just ended. The oldest entry is joined only at first, so it settles
// however many look-ups follow.
func (c *Core) awaitSettling(done *work) {
	like := make([]*work, 0, maxUnsettled)
	for _, w := range c.unfinished {
		if w.stage == unsettled && w.rule == done.rule && w.hops == done.hops && w.spared == done.spared {
			like = append(like, w)
		}
	}
	// While the stream is behind, one entry waits for it, and the next takes all that comes meanwhile.
	if n := len(like); n > 0 && c.now.Sub(like[n-1].since) < settlingGrain || n > 1 && like[n-2].reached == 0 {
		like[n-1].extend(done.floor, c.now, 0)
		return
	}
	if len(like) == maxUnsettled {
		c.joinClosest(like[1:])
	}
	c.add(&work{
		stage: unsettled, floor: done.floor, since: c.now, due: c.now, rule: done.rule, templates: done.templates, hops: done.hops,
		spared: done.spared, tries: done.tries,
	})
}

// extend makes an unsettled entry stand for later look-ups too, the last of which ended at due.
func (w *work) extend(floor *progress, due time.Time, reached uint64) {
	w.floor, w.due, w.reached = earlier(w.floor, floor), due, reached
}

// joinClosest makes one entry of the two neighbours that span the least time.
func (c *Core) joinClosest(like []*work) {
	first, second := like[0], like[1]
	for i, next := range like[1:] {
		if next.due.Sub(like[i].since) < second.due.Sub(first.since) {
			first, second = like[i], next
		}
	}
	first.extend(second.floor, second.due, second.reached)
	c.remove(second)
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
	c.settle()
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
	if len(dropped) == 0 && !c.isSparing(rule) {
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

// noteReached comes after a batch is taken.
func (c *Core) noteReached() {
	for _, w := range c.unfinished {
		if w.stage == unsettled && w.reached == 0 && c.source.read.readAsOf.After(w.due) {
			w.reached = c.source.read.sequence
		}
	}
}

// settle removes the look-ups whose wait is over. That is too slow for every step, so it comes before what depends on it.
func (c *Core) settle() {
	var reached []*work
	for _, w := range c.unfinished {
		if w.stage == unsettled && w.reached != 0 {
			reached = append(reached, w)
		}
	}
	slices.SortStableFunc(reached, func(a, b *work) int { return cmp.Compare(a.hops, b.hops) })
	for _, w := range reached {
		if slices.ContainsFunc(c.unfinished, func(other *work) bool { return !other.takesOverWaitOf(w) && w.waitsFor(other) }) {
			continue
		}
		for _, other := range c.unfinished {
			if w.waitsFor(other) {
				other.floor = earlier(other.floor, w.floor)
			}
		}
		c.remove(w)
	}
}

// takesOverWaitOf reports whether the work can last for long. It then gets the floor of the look-ups that would wait for
// it, and so holds back only the masters that it concerns.
func (w *work) takesOverWaitOf(waiting *work) bool {
	// A checkpoint cannot be held at a point that is not known.
	if waiting.mayRepeat(w) || waiting.floor == nil && w.holdsCheckpoint() {
		return false
	}
	return w.stage == failedDelete || w.stage != unsettled && !w.holdsCheckpoint()
}

// waitSpans reports whether work with this floor can be for a change from before this unsettled one's read.
func (w *work) waitSpans(floor *progress) bool {
	return w.reached == 0 || floor == nil || floor.sequence < w.reached
}

// waitsFor reports whether the other work may be what deletes a key that this unsettled look-up missed.
func (w *work) waitsFor(other *work) bool {
	switch {
	case !w.waitSpans(other.floor):
		return false
	case w.spared != nil && other.stage == unsettled:
		return false
	case other.stage == lookUp || other.stage == unsettled:
		return other.rule == w.rule && other.hops < w.hops
	case w.spared != nil && other.stage >= delayedSweep:
		return other.sweeps[w.spared] != nil && !other.sweeps[w.spared].Selective || w.mayRepeat(other)
	case other.stage >= delayedSweep:
		return slices.ContainsFunc(w.rule.Templates, func(t *rules.Template) bool { return other.sweeps[t] != nil })
	}
	return other.templates == nil || slices.ContainsFunc(w.rule.Templates, func(t *rules.Template) bool { return other.templates[t] })
}
