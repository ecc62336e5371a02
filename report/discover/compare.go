package discover

import (
	"math/big"
	"slices"
	"strconv"
	"strings"

	"github.com/cachecanal/cachecanal/canal"
)

// comparison judges whether a cached value was made from its key's rows. It does no I/O.
type comparison struct {
	family *family
	// keyColumns prove nothing: whoever owns the key knows them.
	keyColumns []string
	// named is set when the key's words point to the table, which lets less of the value count as enough.
	named bool
	// key is the one whose value is being compared.
	key string
}

// agreement is how one value compares with its rows.
type agreement struct {
	// copied is set when the value is, in the main, the rows'.
	copied bool
	// columns are those whose values it holds, and extras are its fields that no column accounts for.
	columns, extras []string
	// counts is set when it may be a number that is kept in Redis and saved to the row now and then.
	counts bool
	layout layout
	// cells counts the rows' values that it holds and that its key does not give away. items counts a list's rows.
	cells, items int
}

// layout is what the report must be told in order to compare a value. The zero layout is an object that is a row.
type layout struct {
	// column is the one that a plain value is, and path leads to a row inside an envelope.
	column, path string
	// selects is what a SELECT must list to give a value that has all its key's rows.
	selects string
}

func (c comparison) isColumn(name string) bool { return c.family.columns[plainName(name)] != "" }

func (c comparison) compare(v value, rows []row) agreement {
	if !c.family.Identifies(c.keyColumns) {
		if v.form == numeric {
			return agreement{copied: c.named && v.text == strconv.Itoa(len(rows)), counts: true, cells: 1}
		}
		if list := c.compareList(v, rows); list.copied || v.form == array {
			return list
		}
	}
	return c.closest(rows, func(r row) agreement { return c.compareRow(v, r) })
}

// closest returns the agreement with the row of which most was copied.
func (c comparison) closest(rows []row, compare func(row) agreement) (best agreement) {
	for _, r := range rows {
		a := compare(r)
		if !a.copied {
			continue
		}
		a.cells = count(a.columns, func(column string) bool { return !c.inKey(r[column], r) && !c.spellsOut(r[column]) })
		if !best.copied || a.cells > best.cells {
			best = a
		}
	}
	return best
}

func (c comparison) inKey(text string, r row) bool {
	return slices.ContainsFunc(c.keyColumns, func(name string) bool { return strings.EqualFold(r[name], text) })
}

// spellsOut reports whether the key has the text in it, as active:user7 has the name user7. A number can be there by chance.
func (c comparison) spellsOut(text string) bool {
	return !numberText.MatchString(text) && strings.Contains(c.key, text)
}

func (c comparison) compareRow(v value, r row) agreement {
	switch {
	case v.form == object:
		return c.compareObject(v, r)
	case v.redisType != "string" && v.redisType != "":
		return agreement{}
	}
	if column := c.idColumn(v.text, r); column != "" {
		return agreement{copied: true, columns: []string{column}, layout: layout{column: column}}
	}
	if column := c.columnWith(v.text, r); column != "" && (c.named || v.form != numeric) {
		return agreement{copied: true, columns: []string{column}, counts: v.form == numeric, layout: layout{column: column}}
	}
	var a agreement
	searched := 0
	for _, column := range c.family.Columns {
		if text := r[column.Name]; column.Kind() == canal.KindText && distinctive(text) && !slices.Contains(c.keyColumns, column.Name) {
			searched++
			if strings.Contains(v.text, text) {
				a.columns = append(a.columns, column.Name)
			}
		}
	}
	found := len(a.columns)
	a.copied = c.named && found > 0 && 2*found >= searched || found > 1 && found == searched
	return a
}

func (c comparison) compareObject(v value, r row) (a agreement) {
	differing, explained, onlyNumbers := 0, 0, true
	for _, f := range v.fields {
		column := c.family.columns[plainName(f.name)]
		if column == "" && distinctive(f.text) {
			column = c.columnWith(f.text, r)
		}
		stored, present := r[column]
		switch isKey := slices.Contains(c.keyColumns, column); {
		case (isKey || column == "") && c.inKey(f.text, r):
			continue
		case column == "" && !slices.ContainsFunc(f.path, c.isColumn):
			a.extras = append(a.extras, f.name)
			continue
		case !present || isKey:
		case equal(f.text, stored):
			if path := strings.Join(f.path, "."); len(a.columns) == 0 || len(path) < len(a.layout.path) {
				a.layout.path = path
			}
			a.columns, onlyNumbers = append(a.columns, column), onlyNumbers && numberText.MatchString(stored)
		case c.family.Identifies([]string{column}) && c.family.Column(column).Kind() == canal.KindInteger:
			return agreement{} // It is another row.
		case slices.Contains([]canal.Kind{canal.KindText, canal.KindInteger, canal.KindEnum}, c.family.Column(column).Kind()):
			// Programs write the other kinds in many ways.
			differing++
			a.counts = a.counts || compareNumbers(f.text, stored) > 0
		}
		explained++
	}
	// A hash can be added to in place, with HINCRBY. A string is written whole.
	a.counts = v.redisType == "hash" && (a.counts || onlyNumbers)
	mostlyRow := explained > len(a.extras)
	if !c.named {
		mostlyRow = explained >= 4*len(a.extras)
	}
	a.copied = len(a.columns) > 0 && len(a.columns) >= differing && mostlyRow
	return a
}

const itemsToCompare = 20

// compareList is for the keys of a column that rows share, which hold those rows or their ids.
func (c comparison) compareList(v value, rows []row) (a agreement) {
	items := v.items[:min(len(v.items), itemsToCompare)]
	for _, item := range items {
		one := c.closest(rows, func(r row) agreement {
			if item.form == object {
				return c.compareObject(item, r)
			}
			column := c.idColumn(item.text, r)
			return agreement{copied: column != "", columns: []string{column}}
		})
		if one.copied {
			a.columns, a.extras, a.cells, a.items = one.columns, one.extras, a.cells+one.cells, a.items+1
		}
	}
	// An id can match by chance. A whole row cannot, and its neighbours may just be stale.
	a.copied = a.items > 0 && (items[0].form == object || 5*a.items >= 4*len(items))
	whole := a.items > 0 && a.items == len(items) && min(len(v.items), maxItems) == min(len(rows), maxItems)
	if whole && v.form == array {
		a.layout.selects = "*"
		if items[0].form != object {
			a.layout.selects = canal.QuoteName(a.columns[0])
		}
	}
	// Redis's own collections also serve as queues and histories, which hold some of the rows and not all.
	if v.redisType != "string" {
		a.copied = whole
	}
	return a
}

// idColumn returns the column of a unique key that has this text, or nothing.
func (c comparison) idColumn(text string, r row) string {
	for _, column := range slices.Concat(c.family.UniqueKeys...) {
		if text != "" && r[column] == text && !slices.Contains(c.keyColumns, column) {
			return column
		}
	}
	return ""
}

// columnWith returns any column that has this text, or nothing.
func (c comparison) columnWith(text string, r row) string {
	for _, column := range c.family.Columns {
		if stored, present := r[column.Name]; present && text != "" && equal(text, stored) && !slices.Contains(c.keyColumns, column.Name) {
			return column.Name
		}
	}
	return ""
}

// distinctive text does not turn up in a value by chance.
func distinctive(text string) bool { return len(text) >= 4 && !numberText.MatchString(text) }

func equal(cached, stored string) bool {
	return cached == stored || numberText.MatchString(cached) && numberText.MatchString(stored) && compareNumbers(cached, stored) == 0
}

// compareNumbers returns zero if either text is not a number.
func compareNumbers(a, b string) int {
	if !numberText.MatchString(a) || !numberText.MatchString(b) {
		return 0
	}
	x, _ := new(big.Rat).SetString(a)
	y, _ := new(big.Rat).SetString(b)
	return x.Cmp(y)
}
