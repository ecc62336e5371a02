package rules

import (
	"slices"
	"time"

	"github.com/cachecanal/cachecanal/canal"
)

// LookUp asks which keys some changed rows lead to, through the rows that the database has now.
type LookUp struct {
	Route *Route
	// Starts has what each changed row gives: the values that the first hop looks for, and then its own parameters.
	Starts []string
	// First is the transaction of the first start, and ReadAt when that was read.
	First  canal.Transaction
	ReadAt time.Time
}

// addStart adds a changed row to the job's look-up along the route.
func (e *Expander) addStart(job *Job, route *Route, change *canal.Change, row canal.Row) {
	start, known := e.start[:0], true
	for _, place := range route.links {
		if row[place].State == canal.Null {
			return
		}
		start, known = appendValue(start, row[place].State, row[place].Text), known && row[place].State == canal.Known
	}
	if !known {
		job.sweepFor(route.Rule, change)
		return
	}
	for _, b := range route.start.binds {
		start = appendValue(start, row[b.place].State, row[b.place].Text)
	}
	e.start = start
	i, started := e.lookUps[route]
	if !started {
		i, e.lookUps[route] = len(job.LookUps), len(job.LookUps)
		job.LookUps = append(job.LookUps, LookUp{Route: route, First: e.batch.Transactions[change.Transaction], ReadAt: e.batch.ReadAt})
	}
	// Most updates keep their link.
	if l := &job.LookUps[i]; !started || l.Starts[len(l.Starts)-1] != string(start) {
		l.Starts = append(l.Starts, string(start))
	}
}

// cutValues reads count values that appendValue wrote.
func cutValues(start string, count int) (values canal.Row, rest string) {
	values = make(canal.Row, count)
	for i := range values {
		state, text, after, _ := cutValue(start) // A start is never stored, so it is whole.
		values[i], start = canal.Value{State: state, Text: []byte(text)}, after
	}
	return values, start
}

// maxRemembered bounds the results by which a look-up notices that many rows lead to one key.
const maxRemembered = 100_000

// Results turns the rows of one look-up into keys.
type Results struct {
	// Join is what to ask the database. Starts with the same parameters of their own share a group.
	Join canal.Join

	route    *Route
	expander *Expander
	own      []canal.Row
	seen     map[string]struct{}
	job      Job
}

// Results returns those of the look-up, which uses the expander until it ends.
func (e *Expander) Results(l LookUp) *Results {
	r := &Results{Join: canal.Join{Hops: l.Route.hops}, route: l.Route, expander: e, seen: map[string]struct{}{}}
	groups := map[string]int{}
	for _, start := range slices.Compact(slices.Sorted(slices.Values(l.Starts))) {
		links, rest := cutValues(start, len(l.Route.links))
		group, ok := groups[rest]
		if !ok {
			own, _ := cutValues(rest, len(l.Route.start.binds))
			group, groups[rest] = len(r.own), len(r.own)
			r.own, r.Join.Groups = append(r.own, own), append(r.Join.Groups, nil)
		}
		r.Join.Groups[group] = append(r.Join.Groups[group], links)
	}
	e.reset()
	return r
}

// Add takes a row of the join, and keeps none of its memory.
func (r *Results) Add(group int, row canal.Row) {
	e, route := r.expander, r.route
	if !e.passes(&route.found, row) {
		return
	}
	parameters := e.openRow(route.Rule)
	for i, b := range route.start.binds {
		parameters[b.slot] = r.own[group][i]
	}
	route.found.fill(parameters, row)
	e.start = e.start[:0]
	for _, value := range parameters {
		e.start = appendValue(e.start, value.State, value.Text)
	}
	if _, repeated := r.seen[string(e.start)]; repeated {
		return
	}
	if len(r.seen) == maxRemembered {
		clear(r.seen)
	}
	r.seen[string(e.start)] = struct{}{}
	e.addChange(&r.job, route.Rule, &canal.Change{Watch: route.watch, After: parameters})
}

// Take returns the targets of the rows that were added since the last call, and a sweep where one cannot be told.
func (r *Results) Take() Job {
	job := r.job
	r.expander.finish(&job)
	r.expander.reset()
	r.job = Job{}
	return job
}
