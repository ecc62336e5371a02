package query

import (
	"cmp"
	"slices"
)

// routeOf returns the route with these steps, for which only the columns that it reads of the changed row matter.
func routeOf(steps []Step) *Route {
	r := &Route{Start: steps[0], Hops: steps[1:]}
	r.Start.By, r.Start.From = nil, nil
	r.addMatters(steps[0].By)
	if len(r.Hops) > 0 {
		r.addMatters(r.Hops[0].From)
	}
	if r.Start.Condition != nil {
		r.addMatters(r.Start.Condition.Columns)
	}
	for _, bind := range r.Start.Binds {
		r.addMatters([]string{bind.Column})
	}
	return r
}

// addMatters keeps Matters in the order of the table's columns, and empty if all matter.
func (r *Route) addMatters(columns []string) {
	matters := map[string]bool{}
	for _, name := range slices.Concat(r.Matters, columns) {
		matters[name] = true
	}
	r.Matters = nil
	for _, c := range r.Start.Table.Columns {
		if matters[c.Name] {
			// The log need not show a change of a virtual column.
			r.Matters, r.AllMatter = append(r.Matters, c.Name), r.AllMatter || c.Virtual
		}
	}
	if r.AllMatter {
		r.Matters = nil
	}
}

// closed returns the routes, and those that make up for look-ups reading today's rows, without any that another
// covers. It stops once there are too many.
//
// A row that a look-up should find may have changed since. Its own change then has to name the keys, from its old
// image, with fewer hops: two routes that each counted on the other would both find nothing. The rest of the route
// from that row does so.
func (p *planner) closed(routes []*Route) (kept []*Route) {
	for hops := maxHops; hops >= 0; hops-- {
		routes = merged(routes, hops)
		for i, r := range routes {
			if len(r.Hops) != hops {
				continue
			} else if len(kept) > maxRoutes {
				return kept
			}
			covered := slices.ContainsFunc(routes, func(other *Route) bool { return other != r && other != nil && other.covers(r) })
			if covered {
				routes[i] = nil
				continue
			}
			kept = append(kept, r)
			for from := 1; from <= hops; from++ {
				routes = append(routes, p.rest(r, from))
			}
		}
		routes = slices.DeleteFunc(routes, func(r *Route) bool { return r == nil || len(r.Hops) == hops })
	}
	slices.SortStableFunc(kept, func(a, b *Route) int {
		return cmp.Or(cmp.Compare(a.Start.Table.Name.String(), b.Start.Table.Name.String()), cmp.Compare(len(a.Hops), len(b.Hops)))
	})
	return kept
}

// rest returns the route from one of its hops on, for old images.
func (p *planner) rest(r *Route, from int) *Route {
	steps := r.steps()
	// An earlier step's parameter stays bound as far as each hop is by its column.
	var carried []Bind
	for i := 1; i <= from; i++ {
		known := slices.Concat(carried, steps[i-1].Binds)
		carried = nil
		for _, bind := range known {
			at := slices.Index(steps[i].From, bind.Column)
			if at >= 0 && writtenAlike(steps[i].Table.Column(steps[i].By[at]), p.Sources[bind.Parameter].Column) {
				carried = append(carried, Bind{bind.Parameter, steps[i].By[at]})
			}
		}
	}
	steps[from].Binds = slices.SortedFunc(slices.Values(slices.Concat(carried, steps[from].Binds)), func(a, b Bind) int { return a.Parameter - b.Parameter })
	rest := routeOf(steps[from:])
	rest.OldOnly = true
	return rest
}

// merged makes one of the routes with so many hops that differ only in the columns that matter.
func merged(routes []*Route, hops int) (fewer []*Route) {
	for _, r := range routes {
		at := -1
		if len(r.Hops) == hops {
			at = slices.IndexFunc(fewer, func(had *Route) bool { return had.OldOnly == r.OldOnly && had.namesAllOf(r) && r.namesAllOf(had) })
		}
		if at < 0 {
			fewer = append(fewer, r)
			continue
		}
		fewer[at].AllMatter = fewer[at].AllMatter || r.AllMatter
		fewer[at].addMatters(r.Matters)
	}
	return fewer
}

// covers reports whether the route makes the other needless.
func (r *Route) covers(other *Route) bool {
	return (other.OldOnly || !r.OldOnly) && r.namesAllOf(other) && (r.AllMatter || !other.AllMatter && inOrder(other.Matters, r.Matters))
}

// inOrder reports whether all has each of some, in the same order.
func inOrder(some, all []string) bool {
	for _, name := range all {
		if len(some) > 0 && some[0] == name {
			some = some[1:]
		}
	}
	return len(some) == 0
}

// namesAllOf reports whether the route names, for any row, all that the other does, and with no more hops.
func (r *Route) namesAllOf(other *Route) bool {
	return len(r.Hops) <= len(other.Hops) && r.Start.asksNoMoreThan(other.Start) &&
		slices.EqualFunc(r.Hops, other.Hops[:len(r.Hops)], Step.asksNoMoreThan)
}

func (s Step) asksNoMoreThan(other Step) bool {
	return s.Table == other.Table && slices.Equal(s.By, other.By) && slices.Equal(s.From, other.From) &&
		subset(s.Binds, other.Binds) && s.Condition.follows(other.Condition)
}
