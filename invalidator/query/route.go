package query

import (
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"github.com/cachecanal/cachecanal/canal"
)

// routes returns a route for each way in which a row can have an effect through one use.
func (p *planner) routes(e useEffect) (routes []*Route) {
	var matters []string
	everyVisible := true
	for _, c := range e.use.columns {
		if c.needed {
			matters = append(matters, c.Column.Name)
		}
		everyVisible = everyVisible && (c.needed || c.Column.Invisible)
	}
	// A * also selects the columns that are yet to be added.
	all := e.use.whole || everyVisible && p.starred[e.use]

	var alternatives formula
	if p.work <= maxWork {
		alternatives = e.effect.settled()
	} else {
		alternatives = e.effect.common()
	}
	for _, a := range alternatives {
		g := p.graphOf(a, e.use)
		route := g.route(g.bestPath())
		route.AllMatter = route.AllMatter || all
		route.addMatters(matters)
		routes = append(routes, route)
	}
	return routes
}

// graph has the uses of one alternative, which are joined where they have columns in one class of equal columns.
type graph struct {
	*planner
	// parent leads from a column towards the one that stands for its class.
	parent map[*column]*column
	// nodes has the changed row's use first.
	nodes []*node
	// classes has the class of each parameter, or nil.
	classes []*column
	tests   []*test
}

// node is a use of a table.
type node struct {
	*use
	// classes are those that it has a column in, and members has one such column for each.
	classes []*column
	members map[*column]*column
	// gives has a bit for each parameter that it binds.
	gives uint64
}

func (g *graph) class(c *column) *column {
	for g.parent[c] != nil {
		c = g.parent[c]
	}
	return c
}

func (g *graph) unite(a, b *column) {
	if a, b = g.class(a), g.class(b); a != b {
		g.parent[b] = a
	}
}

func (p *planner) graphOf(a alternative, start *use) *graph {
	g := &graph{planner: p, parent: map[*column]*column{}, classes: make([]*column, len(p.parameters))}
	var columns []*column
	for _, f := range a {
		switch f.kind {
		case optional, present:
			continue
		case tested:
			g.tests = append(g.tests, f.test)
		case equal, passedOn:
			for pair := range slices.Chunk(f.columns, 2) {
				if pair[0].needed {
					g.unite(pair[0], pair[1])
					columns = append(columns, pair...)
				}
			}
			p.work += len(f.columns) / 8
			continue
		case bound:
			if !alike(f.columns[0].Column, p.Sources[f.parameter].Column) {
				continue
			} else if g.classes[f.parameter] == nil {
				g.classes[f.parameter] = f.columns[0]
			}
			g.unite(g.classes[f.parameter], f.columns[0])
		}
		columns = append(columns, f.columns...)
	}
	p.work += len(columns)

	g.nodes = []*node{{use: start, members: map[*column]*column{}}}
	nodes := map[*use]*node{start: g.nodes[0]}
	slices.SortFunc(columns, func(a, b *column) int { return a.id - b.id })
	for _, c := range columns {
		if c.owner.table == nil {
			continue
		} else if nodes[c.owner] == nil {
			nodes[c.owner] = &node{use: c.owner, members: map[*column]*column{}}
			g.nodes = append(g.nodes, nodes[c.owner])
		}
		if n, class := nodes[c.owner], g.class(c); n.members[class] == nil {
			n.classes, n.members[class] = append(n.classes, class), c
		}
	}
	for i, c := range g.classes {
		g.classes[i] = g.class(c)
		for _, n := range g.nodes {
			if member := n.members[g.classes[i]]; member != nil && writtenAlike(member.Column, p.Sources[i].Column) {
				n.gives |= 1 << i
			}
		}
	}
	return g
}

// shared returns the classes that join two nodes, in the order of the second's columns.
func (g *graph) shared(from, to *node) (classes []*column) {
	g.work += 1 + len(to.classes)
	for _, class := range to.classes {
		if from.members[class] != nil {
			classes = append(classes, class)
		}
	}
	return classes
}

func (n *node) names(classes []*column) (names []string) {
	for _, class := range classes {
		names = append(names, n.members[class].Column.Name)
	}
	return names
}

// isShortcut reports whether two nodes share only parameters, or are joined more closely by way of others. Where each
// table has a tenant's id, a hop by that alone would find all of the tenant's rows.
func (g *graph) isShortcut(from, to *node) bool {
	direct := g.shared(from, to)
	if subset(direct, g.classes) {
		return true
	}
	reached := []*node{from}
	for i := 0; i < len(reached) && g.work <= maxWork; i++ {
		for _, next := range g.nodes {
			if shared := g.shared(reached[i], next); len(shared) > len(direct) && subset(direct, shared) {
				reached = appendNew(reached, next)
			}
		}
	}
	return slices.Contains(reached, to)
}

func (g *graph) hasIndex(from, to *node) bool {
	return g.indexed == nil || g.indexed(to.table.Name, to.names(g.shared(from, to)))
}

// path is a way from the changed row.
type path struct {
	nodes []*node
	gives uint64
}

func (p path) beats(other path) bool {
	return bits.OnesCount64(p.gives) > bits.OnesCount64(other.gives)
}

// bestPath returns the path that binds the most parameters, and notes the indexes that a better one lacks.
func (g *graph) bestPath() path {
	ideal := g.search(func(from, to *node) bool { return !g.isShortcut(from, to) })
	best := g.search(func(from, to *node) bool { return g.hasIndex(from, to) && !g.isShortcut(from, to) })
	if loose := g.search(g.hasIndex); loose.beats(ideal) {
		best = loose
	}
	if !ideal.beats(best) {
		return best
	}
	for i, to := range ideal.nodes[1:] {
		if from := ideal.nodes[i]; !g.hasIndex(from, to) {
			by := to.names(g.shared(from, to))
			g.note("%s has no index on %s, so a change to %s deletes the keys of every %s; fix: %s", to.table.Name,
				list(by, "and"), g.nodes[0].table.Name, list(g.placeholders(ideal.gives&^best.gives), "and"), createIndex(to.table, by))
		}
	}
	return best
}

// search returns the shortest of the paths that bind the most parameters.
func (g *graph) search(allowed func(from, to *node) bool) path {
	type state struct {
		at    *node
		gives uint64
	}
	var possible uint64
	for _, n := range g.nodes {
		possible |= n.gives
	}
	best := path{g.nodes[:1], g.nodes[0].gives}
	seen := map[state]bool{}
	for queue := []path{best}; len(queue) > 0 && len(queue[0].nodes) <= maxHops && best.gives != possible && g.work <= maxWork; queue = queue[1:] {
		sofar := queue[0]
		last := sofar.nodes[len(sofar.nodes)-1]
		for _, next := range g.nodes {
			to := state{next, sofar.gives | next.gives}
			if len(g.shared(last, next)) == 0 || seen[to] || slices.Contains(sofar.nodes, next) || !allowed(last, next) {
				continue
			}
			longer := path{append(slices.Clip(sofar.nodes), next), to.gives}
			seen[to], queue = true, append(queue, longer)
			if longer.beats(best) {
				best = longer
			}
		}
	}
	return best
}

func (g *graph) route(way path) *Route {
	var steps []Step
	var given uint64
	for i, n := range way.nodes {
		step := Step{Table: n.table, Condition: conditionOf(g.tests, func(c *column) *column {
			g.work++
			if c.owner == n.use {
				return c
			}
			return n.members[g.class(c)]
		})}
		if i > 0 {
			shared := g.shared(way.nodes[i-1], n)
			step.By, step.From = n.names(shared), way.nodes[i-1].names(shared)
		}
		for parameter, class := range g.classes {
			if n.gives&^given&(1<<parameter) != 0 {
				step.Binds = append(step.Binds, Bind{parameter, n.members[class].Column.Name})
			}
		}
		steps, given = append(steps, step), given|n.gives
	}
	return routeOf(steps)
}

func createIndex(table *canal.Table, columns []string) string {
	// Every row format takes 767 bytes of a column, and 3,072 in all.
	const prefix, mostColumns = 191, 4
	columns = columns[:min(len(columns), mostColumns)]
	var parts []string
	for _, name := range columns {
		c, part := table.Column(name), canal.QuoteName(name)
		long := (c.Kind() == canal.KindText || c.Kind() == canal.KindBinary) && c.Capacity > 767 && c.MaxCharacters() > prefix
		if long || strings.HasSuffix(c.Type, "text") || strings.HasSuffix(c.Type, "blob") {
			part += fmt.Sprintf("(%d)", min(prefix, max(c.Capacity/4, 1)))
		}
		parts = append(parts, part)
	}
	name := []rune("by_" + strings.Join(columns, "_"))
	return fmt.Sprintf("CREATE INDEX %s ON %s (%s)", canal.QuoteName(string(name[:min(len(name), 64)])), table.Name.Quoted(), strings.Join(parts, ", "))
}

func subset[T comparable](some, all []T) bool {
	return !slices.ContainsFunc(some, func(item T) bool { return !slices.Contains(all, item) })
}
