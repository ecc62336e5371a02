package core

import (
	"math"
	"slices"

	"github.com/cachecanal/cachecanal/invalidator/rules"
)

// A selective sweep reads today's rows, as a look-up does. It spares the key of a row that has changed again meanwhile,
// and that later change then takes it. So the sweep is unsettled too. The later change can itself be left to a sweep that
// goes by suspects, and may miss the key again. One that only takes keys with no row never stands for such a change.

// maxRepeats is how many sweeps in a row can miss a key, besides each replica's copy. The next takes every key, so that the wait ends.
const maxRepeats = 2

// canSpare reports whether the template's sweep goes by today's rows.
func canSpare(template *rules.Template, sweep *rules.Sweep) bool {
	return sweep != nil && sweep.Selective && len(template.Rule.Query) == 0
}

// isSparing reports whether a pass that goes by today's rows is under way for the rule.
func (c *Core) isSparing(rule *rules.CompiledRule) bool {
	return slices.ContainsFunc(c.unfinished, func(w *work) bool {
		return w.stage == readySweep && w.id != 0 &&
			slices.ContainsFunc(rule.Templates, func(t *rules.Template) bool { return canSpare(t, w.sweeps[t]) })
	})
}

// awaitSpared records a pass that has just ended. One that failed counts for the masters that it finished.
func (c *Core) awaitSpared(template *rules.Template, sweep *rules.Sweep, floor *progress, failed bool) {
	if !canSpare(template, sweep) || failed && len(sweep.Done) == 0 {
		return
	}
	done := &work{floor: floor, rule: template.Rule, templates: map[*rules.Template]bool{template: true}, spared: template, hops: 1}
	if len(sweep.Suspects) > 0 {
		// An entry that does not wait for this pass settles by itself. Taken over again and again, it never would.
		for _, w := range c.take(func(w *work) bool { return w.spared == template && w.waitSpans(floor) }) {
			done.floor, done.tries = earlier(done.floor, w.floor), max(done.tries, w.tries)
		}
		done.hops = math.MaxInt
		// A catch-up ends by itself, and no mark moves on before then.
		if c.now.Sub(c.source.read.readAsOf) <= CaughtUpLag {
			done.tries++
		}
	}
	c.awaitSettling(done)
}

// mayRepeat reports whether the other work is a sweep that may miss the same keys as this unsettled one.
func (w *work) mayRepeat(other *work) bool {
	sweep := other.sweeps[w.spared]
	return sweep != nil && len(sweep.Suspects) > 0
}

// endRepeats comes before a sweep's pass. It makes the sweep a full one, in place of those that have missed too often.
func (c *Core) endRepeats(next *work) {
	for _, w := range slices.Clone(c.unfinished) {
		if w.spared != nil && w.tries >= maxRepeats+len(c.replicas) && w.mayRepeat(next) && w.waitSpans(next.floor) {
			sweep := next.sweeps[w.spared]
			sweep.Absorb(&rules.Sweep{Cause: sweep.Cause, Detail: sweep.Detail + "; it takes every key, as the rows keep changing"})
			// An entry of its own keeps the old floor from the other templates, which would pass it back.
			delete(next.sweeps, w.spared)
			full := c.add(new(*next))
			full.sweeps, full.floor = rules.Sweeps{w.spared: sweep}, earlier(next.floor, w.floor)
			c.remove(w)
		}
	}
}
