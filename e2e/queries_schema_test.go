package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
)

// dice makes the seeded test's choices.
type dice struct{ *rand.Rand }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func pick[T any](d dice, from ...T) T { return from[d.IntN(len(from))] }

func several(n int, separator string, part func() string) string {
	parts := slices.Repeat([]string{""}, n)
	for i := range parts {
		parts[i] = part()
	}
	return strings.Join(parts, separator)
}

// kind is a column's type. All columns of a kind draw on the same values, so any two of them can be joined.
type kind int

const (
	integer kind = iota
	decimal
	date
	enum
	caseless
	exactText
)

// domain is how many values a kind has, besides the spellings of a text.
const domain = 20

func (k kind) isText() bool { return k >= caseless }

// cousin is the kind that the server converts this one to or from, to compare them.
func (k kind) cousin() kind {
	return [...]kind{integer: decimal, decimal: integer, date: date, enum: caseless, caseless: exactText, exactText: caseless}[k]
}

// text returns a value as SELECT prints it.
func (k kind) text(i int) string {
	switch k {
	case integer:
		return strconv.Itoa(i)
	case decimal:
		return fmt.Sprintf("%.2f", float64(i)/2)
	case date:
		return fmt.Sprintf("2024-02-%02d", i+1)
	}
	return string(rune('a'+i)) + "e"
}

// spell returns a value in one of the spellings that some collation takes for the same.
func (k kind) spell(d dice, i int) string {
	text := k.text(i)
	if k == caseless && d.oneIn(2) || k == exactText && d.oneIn(5) {
		return pick(d, strings.ToUpper(text), text[:1]+"é", text[:1]+"É", text+" ")
	}
	return text
}

func (k kind) literal(text string) string {
	if k <= decimal {
		return text
	}
	return "'" + text + "'"
}

func (k kind) draw(d dice) string { return k.literal(k.spell(d, d.IntN(domain))) }

type column struct {
	name     string
	kind     kind
	nullable bool
	// loose is set for text that a GROUP BY chose from equal spellings. It can only be compared with its own kind.
	loose bool
}

func (s *site) value(c column) string {
	switch {
	case c.name == "part":
		return strconv.Itoa(s.IntN(3))
	case c.nullable && s.oneIn(6):
		return "NULL"
	case s.oneIn(2):
		return c.kind.literal(c.kind.spell(s.dice, s.focus))
	}
	return c.kind.draw(s.dice)
}

// relation is a table, a view or a CTE. A table's primary key is id, with part if it has that.
type relation struct {
	name    string
	columns []column
}

// site is one generated database, with its rules and its writes. It has its own dice, so it does not depend on the others.
type site struct {
	dice
	name   string
	tables []relation
	view   relation
	// setup creates and fills it.
	setup []string
	// minimal is set if some of its sessions log MINIMAL row images.
	minimal bool
	rules   []*seededRule
	// focus is the value that half of the draws take for now, so that rows join, and joined rows change together.
	focus int
	// burst has the statements of the latest round, and comments on what else happened in it.
	burst []string
}

func newSite(seed uint64, number int, collations []string) *site {
	d := dice{rand.New(rand.NewPCG(seed, uint64(number)))}
	s := &site{dice: d, name: fmt.Sprint("s", number), minimal: d.oneIn(5)}
	s.setup = []string{fmt.Sprintf("CREATE DATABASE %s COLLATE %s", s.name, pick(d, collations...)), "USE " + s.name}
	// With few kinds, most pairs of tables have several ways to join.
	kinds := []kind{integer, integer, pick(d, integer, caseless), pick(d, caseless, exactText), pick(d, decimal, date, enum)}
	cascades := d.oneIn(3)
	for range 3 + d.IntN(3) {
		s.addTable(kinds, cascades)
	}
	query, columns := (&grammar{site: s, dice: d, aliases: 100}).query(place{depth: 1})
	s.view = relation{"v", columns}
	s.setup = append(s.setup, fmt.Sprintf("CREATE VIEW v%s AS %s", pick(d, "", "", " ("+namesOf(columns)+")"), query))
	for i := range 2 {
		s.rules = append(s.rules, newSeededRule(s, fmt.Sprintf("%sq%d", s.name, i)))
	}
	return s
}

func namesOf(columns []column) string {
	var names []string
	for _, c := range columns {
		names = append(names, c.name)
	}
	return strings.Join(names, ", ")
}

func (s *site) addTable(kinds []kind, cascades bool) {
	t := relation{fmt.Sprint("t", len(s.tables)), []column{{name: "id", kind: pick(s.dice, kinds...)}}}
	if s.oneIn(3) {
		t.columns = append(t.columns, column{name: "part"})
	}
	keys := []string{"PRIMARY KEY (" + namesOf(t.columns) + ")"}
	for i, name := range []string{"a", "b", "c", "d"}[:3+s.IntN(2)] {
		c := column{name: name, nullable: !s.oneIn(3)}
		if i > 0 {
			c.kind = pick(s.dice, kinds...)
		}
		parents := slices.DeleteFunc(slices.Clone(s.tables), func(p relation) bool { return p.columns[0].kind != c.kind || p.columns[1].name == "part" })
		if cascades && len(parents) > 0 && s.oneIn(2) {
			actions := []string{"CASCADE", "SET NULL"}
			if !c.nullable {
				actions = actions[:1]
			}
			keys = append(keys, fmt.Sprintf("FOREIGN KEY (%s) REFERENCES %s (id) ON DELETE %s ON UPDATE %s",
				name, pick(s.dice, parents...).name, pick(s.dice, actions...), pick(s.dice, actions...)))
		} else if !s.oneIn(8) {
			keys = append(keys, "KEY ("+name+pick(s.dice, "", "", "", ", id")+")")
		}
		t.columns = append(t.columns, c)
	}
	var labels, definitions []string
	for i := range domain {
		labels = append(labels, enum.literal(enum.text(domain-1-i)))
	}
	types := [...]string{"INT", "DECIMAL(5,2)", "DATE", "ENUM(" + strings.Join(labels, ",") + ")", "VARCHAR(9)", "VARCHAR(9) COLLATE utf8mb4_bin"}
	for _, c := range t.columns {
		definitions = append(definitions, c.name+" "+types[c.kind]+map[bool]string{false: " NOT NULL"}[c.nullable])
	}
	s.tables = append(s.tables, t)
	s.setup = append(s.setup, fmt.Sprintf("CREATE TABLE %s (%s)", t.name, strings.Join(append(definitions, keys...), ", ")),
		"INSERT IGNORE INTO "+t.name+" VALUES "+s.rows(t, 2*domain))
}

func (s *site) rows(t relation, n int) string {
	return several(n, ", ", func() string {
		var values []string
		if n > 1 {
			s.focus = s.IntN(domain)
		}
		for _, c := range t.columns {
			values = append(values, s.value(c))
		}
		return "(" + strings.Join(values, ",") + ")"
	})
}

// write returns a statement that cannot fail. Most change a row or two.
func (s *site) write() string {
	if s.oneIn(4) {
		s.focus = s.IntN(domain)
	}
	t := pick(s.dice, s.tables...)
	id, other := t.columns[0], pick(s.dice, t.columns...)
	where := " WHERE id = " + s.value(id)
	switch s.IntN(8) {
	case 0:
		where = " WHERE id IN (" + several(3, ", ", func() string { return s.value(id) }) + ")"
	case 1:
		where = " WHERE " + other.name + " <=> " + s.value(other)
	}
	assign := func() string {
		c := pick(s.dice, t.columns[1:]...)
		return c.name + " = " + s.value(c)
	}
	switch n := s.IntN(20); {
	case n < 2:
		return "DELETE FROM " + t.name + where
	case n < 5:
		return "INSERT IGNORE INTO " + t.name + " VALUES " + s.rows(t, 2+s.IntN(3))
	case n < 7:
		return "INSERT IGNORE INTO " + t.name + " VALUES " + s.rows(t, 1) + " ON DUPLICATE KEY UPDATE " + assign()
	case n < 9:
		return "UPDATE IGNORE " + t.name + " SET id = " + id.kind.draw(s.dice) + where
	}
	return "UPDATE IGNORE " + t.name + " SET " + several(pick(s.dice, 1, 1, 2), ", ", assign) + where
}

// transactions returns n writes, in transactions of varying size.
func (s *site) transactions(n int) []string {
	statements := []string{"USE " + s.name}
	minimal := s.minimal && s.oneIn(2)
	if minimal {
		statements = append(statements, "SET binlog_row_image = MINIMAL")
	}
	for n > 0 {
		size := min(n, pick(s.dice, 1, 1, 2, 4, 8))
		if n -= size; size == 1 {
			statements = append(statements, s.write())
		} else {
			statements = append(statements, "BEGIN", several(size, ";\n", s.write), "COMMIT")
		}
	}
	if minimal {
		statements = append(statements, "SET binlog_row_image = FULL")
	}
	s.burst = append(s.burst, statements[1:]...)
	return statements
}
