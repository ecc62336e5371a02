package core

import (
	"cmp"
	"log/slog"
	"slices"
	"time"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/times"
	"github.com/cachecanal/cachecanal/invalidator/rules"
	"github.com/cachecanal/cachecanal/invalidator/target"
)

// A changed row that does not spell out its keys waits for a look-up, whose pages are deleted like a batch's targets.

// CauseLookUp is that of a sweep which stands in for look-ups.
const CauseLookUp canal.Cause = "look-up"

const (
	// maxStarts and maxStartBytes bound what one look-up asks for. startOverhead is a start's memory besides its text.
	maxStarts, maxStartBytes, startOverhead = 4000, 256 << 10, 24
	// maxLookUps and maxRuleLookUps bound how many are under way, and with that the connections.
	maxLookUps, maxRuleLookUps = 16, 4
	// lookUpBacklog is how much may wait before the stream pauses for look-ups that are moving.
	lookUpBacklog = 2 << 20
	// slowLookUp is how long the stream pauses for one look-up.
	slowLookUp = time.Second
)

// question is the state of a look-up.
type question struct {
	rules.LookUp
	// visibleAt is that of its latest change, sentAt when it was last begun, and failingSince when it first failed.
	visibleAt, sentAt, failingSince time.Time
	// paged is set once a page has had more after it, and paused while the next has not been asked for.
	paged, paused bool
	// owesSecond is set if it must be run again, as its keys' second delete. That run isSecond.
	owesSecond, isSecond bool
}

// templateSet returns a rule's templates.
func templateSet(rule *rules.CompiledRule) map[*rules.Template]bool {
	if rule == nil {
		return nil
	}
	set := make(map[*rules.Template]bool, len(rule.Templates))
	for _, template := range rule.Templates {
		set[template] = true
	}
	return set
}

// addLookUp joins a look-up to one that has not begun, so that a busy daemon asks in bulk.
func (c *Core) addLookUp(floor *progress, added question) {
	rule := added.Route.Rule
	var due, late time.Time
	if added.isSecond {
		due = added.visibleAt.Add(c.config.SecondDelete)
		late = due.Add(grain(c.config.SecondDelete, rule))
	}
	w := c.last(func(w *work) bool {
		return w.stage == lookUp && w.id == 0 && w.question.Route == added.Route && w.question.isSecond == added.isSecond &&
			!w.isFull() && (!added.isSecond || w.isDueWithin(due, late) && w.tries == 0)
	})
	c.hasLookUps = true
	for _, start := range added.Starts {
		if w == nil || w.isFull() {
			w = c.add(&work{
				stage: lookUp, floor: floor, since: c.now, due: late, question: new(added),
				rule: rule, templates: templateSet(rule), hops: added.Route.Hops,
			})
			w.question.Starts = nil
		}
		q := w.question
		q.Starts, q.visibleAt = append(q.Starts, start), times.Later(q.visibleAt, added.visibleAt)
		w.floor, w.bytes = earlier(w.floor, floor), w.bytes+len(start)+startOverhead
	}
}

func (w *work) isLookUp() bool { return w.stage == lookUp }

func (w *work) isFull() bool { return len(w.question.Starts) >= maxStarts || w.bytes >= maxStartBytes }

// isPrompt reports whether a look-up under way may yet end within the wait, and in one page.
func (c *Core) isPrompt(w *work, wait time.Duration) bool {
	return !w.question.paged && !c.reached(w.question.sentAt.Add(wait))
}

// sendLookUps begins look-ups and asks for their next pages, as fast as Redis takes the keys.
func (c *Core) sendLookUps(full bool) {
	if !c.hasLookUps || full {
		return
	}
	sent := make([]*work, 0, maxLookUps)
	c.hasLookUps = false
	for _, w := range c.unfinished {
		c.hasLookUps = c.hasLookUps || w.stage == lookUp
		if w.stage == lookUp && w.id != 0 {
			sent = append(sent, w)
		}
	}
	_, deleting := c.recentlySent(pageDelete)
	mayBegin := (c.source.streaming || c.shutdown.phase == draining) && deleting < maxSent
	for _, w := range c.unfinished {
		switch q := w.question; {
		case w.stage != lookUp:
		case q.paused && deleting <= maxOverlap:
			q.paused = false
			c.do(NextPage{w.id})
		case w.id == 0 && mayBegin && c.reached(w.due) && c.fitsBeside(w, sent):
			w.id, q.sentAt, q.paged = c.newID(), c.now, false
			sent = append(sent, w)
			c.reached(c.now.Add(slowReply))
			c.do(LookUp{w.id, q.LookUp, c.source.through})
		}
	}
}

// fitsBeside reports whether a look-up may begin while those are under way. Half of the places are kept for rules that
// have none, so that slow rules do not take all.
func (c *Core) fitsBeside(w *work, sent []*work) bool {
	own := 0
	for _, other := range sent {
		if other.rule != w.rule {
			continue
		}
		// Waiting for the last one is what makes a busy daemon ask in bulk.
		if other.question.Route == w.question.Route && !w.isFull() && c.isPrompt(other, slowReply) {
			return false
		}
		own++
	}
	return own == 0 && len(sent) < maxLookUps || own < maxRuleLookUps && len(sent) < maxLookUps/2
}

// waitsForLookUps reports whether the stream must let the look-ups catch up. It does not wait for slow ones.
func (c *Core) waitsForLookUps() bool {
	if !c.hasLookUps || c.bytesOf((*work).isLookUp) < lookUpBacklog {
		return false
	}
	moving := make([]*rules.CompiledRule, 0, maxLookUps)
	for _, w := range c.unfinished {
		if w.stage == lookUp && w.id != 0 && w.err == nil && c.isPrompt(w, slowLookUp) {
			moving = append(moving, w.rule)
		}
	}
	return c.bytesOf(func(w *work) bool {
		return w.stage == lookUp && !w.question.isSecond && slices.Contains(moving, w.rule)
	}) >= lookUpBacklog
}

func (e LookedUp) applyTo(c *Core) {
	w := c.last(func(w *work) bool { return w.id == e.ID })
	if w == nil { // A sweep has taken its place, and it only has to end.
		if e.More {
			c.do(NextPage{e.ID})
		}
		return
	}
	q := w.question
	q.paged, q.paused = q.paged || e.More, e.More
	c.deletePage(w, &e)
	switch {
	case e.More:
	case e.Err != nil:
		c.retryLookUp(w, &e)
	default:
		c.takeID(e.ID)
		c.awaitSettling(w)
		if q.owesSecond {
			c.addLookUp(w.floor, question{LookUp: q.LookUp, visibleAt: q.visibleAt, isSecond: true})
		}
	}
}

func (c *Core) deletePage(w *work, page *LookedUp) {
	q := w.question
	c.requestSweeps(w.floor, q.visibleAt, page.Sweeps)
	if len(page.Targets) > 0 {
		reason := Found
		if q.isSecond {
			reason = Again
		}
		c.send(c.add(&work{
			stage: pageDelete, floor: w.floor, since: c.now, rule: w.rule, templates: w.templates, question: &question{isSecond: q.isSecond},
			targets: page.Targets, bytes: target.Bytes(page.Targets),
		}), Delete{Reason: reason, Targets: page.Targets})
	}
	if !q.isSecond {
		c.repeatPage(w, page.Targets, page.Sweeps)
	}
}

// repeatPage arranges a page's later deletes. Their memory is apart from that of a batch's, so they never pause the stream.
func (c *Core) repeatPage(w *work, targets []target.Target, sweeps rules.Sweeps) {
	q := w.question
	full := len(targets) > 0 && c.bytesOf(func(w *work) bool { return w.rule != nil && len(w.packed) > 0 }) >= maxWaitingBytes
	switch due := q.visibleAt.Add(c.config.SecondDelete); {
	case len(targets) == 0 || !due.After(c.now):
	case q.paged || full:
		q.owesSecond = true
	default:
		c.delay(delayedDelete, w.floor, due, w.rule).pack(targets)
	}
	if full {
		targets, sweeps = nil, rules.FullSweeps(w.rule.Templates, CauseLookUp, "too many keys that look-ups found waited for a replica")
	}
	for _, r := range c.replicas {
		c.offer(r, w.floor, w.rule, targets, sweeps)
	}
}

func (c *Core) retryLookUp(w *work, failed *LookedUp) {
	q := w.question
	w.id, w.err, w.tries = 0, failed.Err, w.tries+1
	w.due = c.now.Add(backoff(firstRetry, lastRetry, w.tries))
	q.failingSince = cmp.Or(q.failingSince, c.now)
	// While MySQL is down altogether, a sweep would gain nothing.
	if failed.Refused || c.source.streaming && c.now.Sub(times.Later(q.failingSince, c.source.connectedAt)) >= stallTime {
		c.sweepForLookUps(w.rule, "a look-up failed: "+failed.Err.Error())
	}
}

// limitLookUps gives up on look-ups that cannot keep up with the log.
func (c *Core) limitLookUps() {
	for c.hasLookUps && c.bytesOf((*work).isLookUp) >= maxWaitingBytes {
		var largest *rules.CompiledRule
		bytes := map[*rules.CompiledRule]int{}
		for _, w := range c.unfinished {
			if w.stage != lookUp || w.id != 0 {
				continue
			}
			bytes[w.rule] += w.bytes
			if bytes[w.rule] > bytes[largest] {
				largest = w.rule
			}
		}
		if largest == nil {
			return
		}
		c.sweepForLookUps(largest, "too many changed rows waited for a look-up")
	}
}

// sweepForLookUps puts a sweep in the place of the rule's look-ups that are not under way.
func (c *Core) sweepForLookUps(rule *rules.CompiledRule, detail string) {
	floor, visibleAt := c.source.read, time.Time{}
	for _, w := range c.take(func(w *work) bool { return w.stage == lookUp && w.rule == rule && w.id == 0 }) {
		floor, visibleAt = earlier(floor, w.floor), times.Later(visibleAt, w.question.visibleAt)
	}
	if c.last(func(w *work) bool { return w.sweeps[rule.Templates[0]] != nil }) == nil {
		c.log(slog.LevelWarn, "sweeping a rule in place of its look-ups", "rule", rule.Name, "reason", detail)
	}
	sweeps := rules.FullSweeps(rule.Templates, CauseLookUp, detail)
	c.requestSweeps(floor, visibleAt, sweeps)
	for _, r := range c.replicas {
		c.offer(r, floor, rule, nil, sweeps)
	}
}

// isLookingUp reports whether the work comes before the first delete of some changed row's keys.
func (w *work) isLookingUp() bool {
	return (w.stage == lookUp || w.stage == pageDelete) && !w.question.isSecond
}
