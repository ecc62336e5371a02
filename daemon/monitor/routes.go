package monitor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/cachecanal/cachecanal/invalidator"
)

// route names one of a query rule's ways from a table to keys. LookUp is empty if the changed row names them itself.
type route struct{ Table, LookUp string }

type routeCounts struct{ Keys, LookUps, Failures int64 }

// routeRow is a route with its counts.
type routeRow struct {
	route
	routeCounts
}

// addToRoute changes a route's counts. The caller holds mu.
func (c *ruleCounts) addToRoute(r route, added routeCounts) {
	if c.routes == nil {
		c.routes = map[route]routeCounts{}
	}
	have := c.routes[r]
	c.routes[r] = routeCounts{have.Keys + added.Keys, have.LookUps + added.LookUps, have.Failures + added.Failures}
}

// countRoutes counts the keys that query rules' changed rows named themselves. The caller holds mu.
func (m *Monitor) countRoutes(event invalidator.Event) {
	if event.Plans == nil || len(event.Plans.Fingerprints) == 0 {
		return
	}
	for rest := event.Origins; len(rest) > 0; {
		run := 1
		for run < len(rest) && rest[run].Watch == rest[0].Watch {
			run++
		}
		if rule, table, _ := event.Plans.Origin(int(rest[0].Watch)); rule.Parsed != nil {
			m.rules[rule.Name].addToRoute(route{Table: table}, routeCounts{Keys: int64(run)})
		}
		rest = rest[run:]
	}
}

// countLookUp counts a page of a look-up's keys, or its end.
func (m *Monitor) countLookUp(event invalidator.Event, now time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	added := routeCounts{Keys: int64(len(event.Targets))}
	switch {
	case event.Kind == invalidator.EventLookedUp:
		m.latency.add(event, now)
	case event.Err != nil:
		added.Failures = 1
	default:
		added.LookUps = 1
	}
	rule := m.rules[event.Route.Rule.Name]
	rule.Keys += added.Keys
	rule.addToRoute(route{event.Route.Table, event.Route.Way}, added)
}

// Routes returns those that have been used, in order.
func (c *ruleCounts) Routes() (rows []routeRow) {
	for _, r := range slices.SortedFunc(maps.Keys(c.routes), func(a, b route) int {
		return cmp.Or(cmp.Compare(a.Table, b.Table), cmp.Compare(a.LookUp, b.LookUp))
	}) {
		rows = append(rows, routeRow{r, c.routes[r]})
	}
	return rows
}

func (e exporter) routes(rule string, counts *ruleCounts) {
	for r, count := range counts.routes {
		labels := []string{"rule", rule, "table", r.Table, "look_up", r.LookUp}
		e.counter("route_keys_total", "Keys that a query rule named, by the changed table and the look-up.", count.Keys, labels...)
		if r.LookUp != "" {
			e.counter("look_ups_total", "Look-ups that ended, each for any number of changed rows.", count.LookUps, labels...)
			e.counter("look_up_failures_total", "Tries at a look-up that failed.", count.Failures, labels...)
		}
	}
}

// describeOrigin says which change named a record's key, and by which look-up.
func (r *record) describeOrigin(i int) string {
	origin := r.origins[i]
	var transaction string
	if n := int(origin.Transaction); n < len(r.transactions) {
		transaction = fmt.Sprintf(" the transaction at %s (committed %s)",
			r.transactions[n].Start, r.transactions[n].Committed.UTC().Format("15:04:05.999 UTC"))
	}
	if r.route != nil {
		return fmt.Sprintf("a change to %s, by looking up %s, in%s or a later one of the same look-up", r.route.Table, r.route.Way, transaction)
	}
	_, table, _ := r.plans.Origin(int(origin.Watch))
	if transaction != "" {
		table += ", in" + transaction
	}
	return "a change to " + table
}
