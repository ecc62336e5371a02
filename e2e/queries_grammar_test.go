package e2e

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// seededRule is a generated rule, and the keys that the test caches under it.
type seededRule struct {
	config     map[string]any
	statements []string
	keys       []*seededKey
}

type seededKey struct {
	name string
	// queries are the rule's statements with the key's values in them.
	queries []string
	// held is what was last cached, and answer what the server last said.
	held, answer string
}

type parameter struct {
	name string
	kind kind
	// used is set once the kind is fixed. values, unless zero, is fewer than its whole domain.
	used   bool
	values int
}

func newSeededRule(s *site, prefix string) *seededRule {
	g, r := &grammar{site: s, dice: s.dice}, &seededRule{}
	if s.oneIn(16) {
		t := pick(g.dice, s.tables...)
		c, where := pick(g.dice, t.columns...), g.condition(t.columns, 0)
		g.parameters = []*parameter{{name: c.name, kind: c.kind, used: true}}
		r.statements = []string{fmt.Sprintf("SELECT * FROM %s WHERE %s = {%[2]s} AND %s", t.name, c.name, where)}
		r.config = map[string]any{"table": s.name + "." + t.name, "where": where}
	} else {
		g.bound = []*parameter{{name: "p"}, {name: "q"}}[:pick(g.dice, 1, 1, 1, 1, 2)]
		g.parameters = slices.Clone(g.bound)
		for range pick(g.dice, 1, 1, 1, 1, 1, 1, 2) {
			r.statements = append(r.statements, g.statement())
		}
		r.config = map[string]any{"database": s.name, "query": r.statements}
	}
	template := prefix
	for _, p := range g.parameters {
		template += ":{" + p.name + "}"
	}
	if s.oneIn(8) {
		template += ":{*}"
	}
	r.config["keys"] = []string{template}
	for i := range domain {
		inKey, inQuery := []string{"{*}", pick(g.dice, "x", "y:z")}, []string(nil)
		for n, p := range g.parameters {
			value := i
			if p.values > 0 {
				value = g.IntN(p.values)
			} else if n > 0 && g.oneIn(4) {
				value = g.IntN(domain)
			}
			text := p.kind.spell(g.dice, value)
			inKey, inQuery = append(inKey, "{"+p.name+"}", text), append(inQuery, "{"+p.name+"}", p.kind.literal(text))
		}
		key := &seededKey{name: strings.NewReplacer(inKey...).Replace(template)}
		for _, statement := range r.statements {
			key.queries = append(key.queries, strings.NewReplacer(inQuery...).Replace(statement))
		}
		r.keys = append(r.keys, key)
	}
	return r
}

// grammar writes one rule's queries. Each has one answer, but for the order of its rows, whatever plan the server takes.
type grammar struct {
	dice
	site *site
	// bound are the parameters that are equated with columns, and pending those that the statement has yet to use.
	parameters, bound, pending []*parameter
	ctes                       []relation
	aliases                    int
}

// place says where a SELECT stands.
type place struct {
	depth int
	// outer has the columns that it is correlated with.
	outer []column
	// kinds, if set, are those that its columns must have. Such a SELECT has no LIMIT.
	kinds []kind
}

func (g *grammar) statement() string {
	g.pending, g.ctes = slices.Clone(g.bound), nil
	if g.oneIn(3) {
		return g.trap()
	}
	with := ""
	switch g.IntN(16) {
	case 0, 1:
		query, columns := g.query(place{depth: 1})
		with, g.ctes = "WITH w AS ("+query+") ", []relation{{"w", columns}}
	case 2:
		t := pick(g.dice, g.site.tables...)
		c := pick(g.dice, ofKind(t.columns, integer)...)
		with = fmt.Sprintf("WITH RECURSIVE w AS (SELECT a AS c0 FROM %s WHERE %s UNION SELECT t.a FROM %[1]s t JOIN w ON t.%[3]s = w.c0) ",
			t.name, g.equate(g.bound[0], t.columns), c.name)
		g.pending, g.ctes = g.pending[1:], []relation{{"w", []column{{name: "c0"}}}}
	}
	query, _ := g.query(place{})
	return with + query
}

// trap returns a small query in which a condition looks as if it narrowed a table, and does not. In a larger one,
// some other part often deletes the same keys, and so would hide a wrong plan.
func (g *grammar) trap() string {
	a, x := g.aliased(pick(g.dice, g.site.tables...))
	b, y := g.aliased(pick(g.dice, g.site.tables...))
	c, z := g.aliased(pick(g.dice, g.site.tables...))
	p, shown := g.bound[0], pick(g.dice, x...)
	start := "SELECT " + shown.name + " FROM " + a
	// With a parameter at each end of a join, each table's look-up passes through a row that may have moved on.
	if len(g.bound) > 1 {
		return fmt.Sprintf("%s JOIN %s ON %s WHERE %s AND %s", start, b, g.link(x, y), g.equate(p, x), g.equate(g.bound[1], y))
	}
	switch g.IntN(6) {
	case 0:
		return fmt.Sprintf("%s LEFT JOIN %s ON %s WHERE %s AND %s IS NULL", start, b, g.link(x, y), g.equate(p, x), pick(g.dice, y...).name)
	case 1:
		return fmt.Sprintf("%s WHERE %s AND %s NOT IN (SELECT %s FROM %s WHERE %s)",
			start, g.equate(p, x), pick(g.dice, ofKind(x, integer)...).name, pick(g.dice, ofKind(y[1:], integer)...).name, b, g.link(x, y))
	case 2:
		return fmt.Sprintf("%s WHERE NOT EXISTS (SELECT 1 FROM %s WHERE %s AND %s)", start, b, g.link(x, y), g.equate(p, y))
	case 3:
		return fmt.Sprintf("SELECT * FROM (SELECT %s AS k FROM %s ORDER BY %s LIMIT 9) d WHERE %s",
			pick(g.dice, ofKind(x, integer)...).name, a, g.order(x), g.equate(p, []column{{name: "k"}}))
	case 4:
		return fmt.Sprintf("SELECT * FROM (SELECT %s AS k, COUNT(*) OVER (PARTITION BY %s) AS n FROM %s) d WHERE %s",
			pick(g.dice, ofKind(x, integer)...).name, shown.name, a, g.equate(p, []column{{name: "k"}}))
	}
	return fmt.Sprintf("SELECT %s FROM %s JOIN %s ON %s LEFT JOIN %s ON %s WHERE %s",
		pick(g.dice, z...).name, a, b, g.link(x, y), c, g.link(y, z), g.equate(p, x))
}

func ofKind(columns []column, k kind) []column {
	return slices.DeleteFunc(slices.Clone(columns), func(c column) bool { return c.kind != k })
}

func firm(columns []column) []column {
	return slices.DeleteFunc(slices.Clone(columns), func(c column) bool { return c.loose })
}

func hasText(columns []column) bool {
	return slices.ContainsFunc(columns, func(c column) bool { return c.kind.isText() })
}

// query returns a SELECT or a UNION, and its columns. One of them is always a number.
func (g *grammar) query(at place) (string, []column) {
	if !g.oneIn(10) {
		return g.selection(at)
	}
	at.kinds = []kind{integer, pick(g.dice, pick(g.dice, g.site.tables...).columns...).kind}
	pending := slices.Clone(g.pending)
	left, columns := g.selection(at)
	if !g.oneIn(6) {
		g.pending = pending
	}
	right, _ := g.selection(at)
	if hasText(columns) || g.oneIn(2) {
		return left + " UNION ALL " + right + g.limit(at, columns, 5), columns
	}
	return left + " UNION " + right + g.limit(at, columns, 5), columns
}

// limit sometimes returns an ORDER BY and a LIMIT. Only rows that are the same in every byte are tied.
func (g *grammar) limit(at place, columns []column, rarity int) string {
	if !g.oneIn(rarity) {
		return ""
	}
	clause := " ORDER BY " + g.order(columns) + " LIMIT " + strconv.Itoa(1+g.IntN(3+9*at.depth))
	if at.depth == 0 && g.oneIn(2) {
		clause += " OFFSET " + g.free("skip", 3)
	}
	return clause
}

func (g *grammar) order(columns []column) string {
	terms := []string{pick(g.dice, columns...).name + pick(g.dice, "", " DESC")}
	for _, c := range columns {
		if c.kind.isText() {
			terms = append(terms, "HEX("+c.name+")")
		} else {
			terms = append(terms, c.name)
		}
	}
	return strings.Join(terms, ", ")
}

func (g *grammar) free(name string, values int) string {
	if !slices.ContainsFunc(g.parameters, func(p *parameter) bool { return p.name == name }) {
		g.parameters = append(g.parameters, &parameter{name: name, used: true, values: values})
	}
	return "{" + name + "}"
}

func (g *grammar) selection(at place) (string, []column) {
	from, scope, where := g.from(at)
	if at.outer != nil {
		where = append(where, g.link(scope, at.outer))
	}
	if g.oneIn(4) {
		where = append(where, g.condition(scope, 0))
	}
	if at.depth < 2 && g.oneIn(3+5*at.depth) {
		where = append(where, g.subquery(scope, at.depth+1))
	}
	if at.depth == 0 && g.oneIn(15) {
		where = append(where, pick(g.dice, ofKind(scope, integer)...).name+" >= "+g.free("low", domain/2))
	}
	var outputs []column
	var tail string
	// In an ORDER BY or a HAVING, a name that a source has too would be ambiguous.
	prefix, grouped := "c", at.kinds == nil && g.oneIn(4)
	if at.kinds == nil {
		g.aliases++
		prefix = fmt.Sprintf("c%d_", g.aliases)
	}
	if grouped {
		outputs, tail = g.grouping(at, scope, prefix)
	} else {
		outputs = g.outputs(at, scope)
	}
	where = append(where, g.bindings(scope, at.depth == 0)...)
	g.Shuffle(len(where), func(i, j int) { where[i], where[j] = where[j], where[i] })
	if len(where) > 0 {
		from += " WHERE " + strings.Join(where, " AND ")
	}
	var list []string
	columns := slices.Clone(outputs)
	for i, c := range outputs {
		columns[i].name = fmt.Sprint(prefix, i)
		list = append(list, c.name+" AS "+columns[i].name)
	}
	if at.kinds == nil && len(firm(columns)) == len(columns) {
		tail += g.limit(at, columns, 5)
	}
	verb := "SELECT "
	if !hasText(columns) && g.oneIn(8) {
		verb += "DISTINCT "
	} else if at.depth == 0 && at.kinds == nil && !grouped && tail == "" && len(firm(scope)) == len(scope) && g.oneIn(5) {
		list = []string{"*"}
	}
	return verb + strings.Join(list, ", ") + " FROM " + from + tail, columns
}

// outputs returns expressions, each as the name of a column.
func (g *grammar) outputs(at place, scope []column) (outputs []column) {
	scope = firm(scope)
	for _, k := range at.kinds {
		if choices := ofKind(scope, k); len(choices) > 0 {
			outputs = append(outputs, pick(g.dice, choices...))
		} else {
			outputs = append(outputs, column{name: "NULL", kind: k})
		}
	}
	if at.kinds != nil {
		return outputs
	}
	number := pick(g.dice, ofKind(scope, integer)...)
	outputs = []column{number}
	for range 1 + g.IntN(2) {
		outputs = append(outputs, pick(g.dice, scope...))
	}
	partition := "PARTITION BY " + pick(g.dice, outputs...).name
	switch n := g.IntN(16); {
	case n == 0:
		outputs = append(outputs, column{name: "ROW_NUMBER() OVER (" + partition + " ORDER BY " + g.order(outputs) + ")"})
	case n == 1:
		outputs = append(outputs, column{name: pick(g.dice, "COUNT(*) OVER ("+partition+")", "RANK() OVER (ORDER BY "+number.name+")")})
	case n == 2:
		outputs[0].name = pick(g.dice, "COALESCE("+number.name+", 0)", number.name+" + 1", "CASE WHEN "+g.condition(scope, 1)+" THEN 1 ELSE 2 END")
	case n < 5 && at.depth == 0:
		outputs = append(outputs, column{name: g.scalar(scope, 1)})
	}
	return outputs
}

func (g *grammar) aggregate(scope []column) string {
	number := pick(g.dice, ofKind(scope, integer)...).name
	return pick(g.dice, "COUNT(*)", "SUM("+number+")", "MAX("+number+")", "MIN("+number+")", "COUNT(DISTINCT "+pick(g.dice, scope...).name+")")
}

func (g *grammar) grouping(at place, scope []column, prefix string) (outputs []column, clauses string) {
	outputs = []column{{name: g.aggregate(scope)}}
	if g.oneIn(4) {
		return outputs, ""
	}
	by := pick(g.dice, scope...)
	clauses = " GROUP BY " + by.name
	if by.loose = by.kind.isText(); !by.loose || at.depth > 0 {
		outputs = append(outputs, by)
	}
	if !g.oneIn(3) {
		return outputs, clauses
	}
	having := []string{g.aggregate(scope) + pick(g.dice, " > 1", " < 9")}
	if len(outputs) > 1 {
		having = append(having, g.bindings([]column{{name: prefix + "1", kind: by.kind, loose: true}}, false)...)
	}
	return outputs, clauses + " HAVING " + strings.Join(having, " AND ")
}

// from returns joined sources, their columns, and conditions for the WHERE.
func (g *grammar) from(at place) (from string, scope []column, where []string) {
	from, scope = g.source(at.depth)
	joins := pick(g.dice, 0, 0, 0, 1, 1, 1, 1, 1, 2, 2, 2, 3)
	if at.depth > 0 {
		joins = pick(g.dice, 0, 0, 1)
	}
	for i := range joins {
		source, columns := g.source(at.depth)
		on, both := []string{g.link(columns, scope)}, slices.Concat(scope, columns)
		if g.oneIn(12) {
			on[0] = "(" + on[0] + pick(g.dice, " OR ", " AND ") + g.link(columns, scope) + ")"
		}
		if g.oneIn(5) {
			on = append(on, g.condition(pick(g.dice, columns, columns, both), 1))
		}
		on = append(on, g.bindings(both, false)...)
		join := pick(g.dice, "JOIN", "JOIN", "INNER JOIN", "LEFT JOIN", "LEFT OUTER JOIN", "LEFT JOIN", "RIGHT JOIN", ",")
		if join == "," && i == joins-1 {
			from, where = from+", "+source, append(where, on...)
		} else {
			from += " " + strings.Replace(join, ",", "JOIN", 1) + " " + source + " ON " + strings.Join(on, " AND ")
		}
		if strings.HasPrefix(join, "LEFT") && g.oneIn(2) {
			missing := pick(g.dice, columns...).name + " IS NULL"
			where = append(where, pick(g.dice, missing, "("+missing+" OR "+g.condition(columns, 1)+")", g.condition(columns, 1)))
		}
		scope = both
	}
	return from, scope, where
}

func (g *grammar) source(depth int) (string, []column) {
	r := pick(g.dice, g.site.tables...)
	switch n := g.IntN(14); {
	case len(g.ctes) > 0 && n < 6:
		r = g.ctes[0]
	case n == 6 && g.site.view.name != "":
		r = g.site.view
	case n > 11 && depth == 0, n == 11 && depth == 1 && g.oneIn(2):
		r.name, r.columns = g.query(place{depth: depth + 1})
		r.name = "(" + r.name + ")"
	}
	return g.aliased(r)
}

func (g *grammar) aliased(r relation) (string, []column) {
	g.aliases++
	alias, columns := fmt.Sprint("x", g.aliases), slices.Clone(r.columns)
	if !g.oneIn(4) { // With so few values, it leaves most answers empty.
		columns = slices.DeleteFunc(columns, func(c column) bool { return c.name == "part" })
	}
	for i := range columns {
		columns[i].name = alias + "." + columns[i].name
	}
	return r.name + " " + alias, columns
}

// link equates a column of each side, mostly of one kind.
func (g *grammar) link(left, right []column) string {
	for {
		a, b := pick(g.dice, left...), pick(g.dice, right...)
		if a.kind == b.kind || a.kind.cousin() == b.kind && !a.loose && !b.loose && g.oneIn(6) {
			if g.oneIn(25) {
				return a.name + " <=> " + b.name
			}
			return a.name + " = " + b.name
		}
	}
}

// bindings equates the pending parameters: all of them, or else each by chance. Now and then one is used again.
func (g *grammar) bindings(scope []column, all bool) (conditions []string) {
	for _, p := range g.bound {
		i := slices.Index(g.pending, p)
		if i >= 0 && (all || g.oneIn(7)) || g.oneIn(25) {
			conditions = append(conditions, g.equate(p, scope))
			g.pending = slices.DeleteFunc(slices.Clone(g.pending), func(other *parameter) bool { return other == p })
		}
	}
	return conditions
}

func (g *grammar) equate(p *parameter, scope []column) string {
	if !p.used {
		p.kind, p.used = pick(g.dice, scope...).kind, true
	}
	choices := ofKind(scope, p.kind)
	if p.kind.isText() && (len(choices) == 0 || g.oneIn(6)) {
		choices = append(choices, ofKind(scope, p.kind.cousin())...)
	}
	if len(choices) == 0 {
		return "1 = 1"
	}
	name, placeholder := pick(g.dice, choices...).name, "{"+p.name+"}"
	switch g.IntN(24) {
	case 0, 1, 2:
		return fmt.Sprintf("(%s = %s OR %s = %[2]s)", name, placeholder, pick(g.dice, choices...).name)
	case 3:
		if len(firm(scope)) > 0 {
			return fmt.Sprintf("(%s = %s OR %s)", name, placeholder, g.condition(scope, 1))
		}
	case 4:
		return name + " IN (" + placeholder + pick(g.dice, "", ", "+p.kind.draw(g.dice)) + ")"
	case 5, 6:
		return placeholder + " = " + name
	}
	return name + " = " + placeholder
}

// condition has no parameter and no subquery. Most are passed by about half of the rows or more.
func (g *grammar) condition(scope []column, depth int) string {
	c := pick(g.dice, firm(scope)...)
	value := func() string {
		switch n := g.IntN(12); {
		case n == 0 && c.kind <= decimal:
			return "'" + c.kind.draw(g.dice) + "'"
		case n == 1 && c.kind != date:
			return c.kind.cousin().draw(g.dice)
		}
		return c.kind.draw(g.dice)
	}
	switch n := g.IntN(14); {
	case n < 2 && depth < 2:
		return "(" + g.condition(scope, depth+1) + pick(g.dice, " OR ", " OR ", " AND ") + g.condition(scope, depth+1) + ")"
	case n == 2 && depth < 2:
		return "NOT (" + g.condition(scope, depth+1) + ")"
	case n == 3:
		return c.name + pick(g.dice, " IS NULL", " IS NOT NULL", " IS NOT NULL")
	case n == 4, n == 5:
		return c.name + pick(g.dice, " IN (", " NOT IN (") + several(8, ", ", value) + pick(g.dice, ")", ")", ")", ", NULL)")
	case n == 6:
		return c.name + pick(g.dice, " BETWEEN ", " NOT BETWEEN ") + c.kind.literal(c.kind.text(g.IntN(domain/2))) + " AND " + value()
	case n == 7 && c.kind.isText():
		return c.name + pick(g.dice, " LIKE '%e'", " NOT LIKE '_É'", " LIKE '__'")
	case n == 7 && c.kind == integer:
		return c.name + " % 2 = 0"
	case n == 8:
		return c.name + pick(g.dice, " < ", " <> ") + pick(g.dice, ofKind(firm(scope), c.kind)...).name
	}
	return c.name + pick(g.dice, " = ", " <> ", " <> ", " < ", " <= ", " > ", " >= ") + value()
}

// subquery returns a condition on the scope.
func (g *grammar) subquery(scope []column, depth int) string {
	c, at := pick(g.dice, firm(scope)...), place{depth: depth, outer: scope}
	var condition string
	switch n := g.IntN(10); {
	case n < 4:
		at.kinds = []kind{integer}
		query, _ := g.selection(at)
		condition = pick(g.dice, "EXISTS (", "NOT EXISTS (") + query + ")"
	case n < 8:
		if at.kinds = []kind{c.kind}; !g.oneIn(4) {
			at.outer = nil
		}
		query, _ := g.selection(at)
		condition = c.name + pick(g.dice, " IN (", " IN (", " IN (", " NOT IN (", " NOT IN (", " NOT IN (", " = ANY (", " <> ALL (") + query + ")"
	default:
		condition = pick(g.dice, ofKind(scope, integer)...).name + pick(g.dice, " = ", " > ") + g.scalar(scope, depth)
	}
	if g.oneIn(8) {
		return "(" + condition + " OR " + g.condition(scope, 1) + ")"
	}
	return condition
}

// scalar returns a subquery that gives one integer.
func (g *grammar) scalar(outer []column, depth int) string {
	from, scope, where := g.from(place{depth: depth})
	if g.oneIn(6) {
		where = append(where, g.condition(scope, 1))
	} else {
		where = append(where, g.link(scope, outer))
	}
	from += " WHERE " + strings.Join(append(where, g.bindings(scope, false)...), " AND ")
	if g.oneIn(3) {
		number := pick(g.dice, ofKind(scope, integer)...).name
		return fmt.Sprintf("(SELECT %s FROM %s ORDER BY %s, %[1]s LIMIT 1)", number, from, pick(g.dice, scope...).name)
	}
	return "(SELECT " + g.aggregate(scope) + " FROM " + from + ")"
}
