package query

import "slices"

// formula holds if any of its alternatives does. With none it never holds.
type formula []alternative

// alternative holds if all of its facts do.
type alternative []*fact

var always = formula{nil}

// fact is something that is true of one row from each of some tables and subqueries.
type fact struct {
	kind factKind
	// columns are all that it speaks of, and notNull those that it proves not to be NULL.
	columns, notNull []*column

	parameter int     // of a bound fact
	test      *test   // of a tested one
	side      span    // of an optional one
	then      formula // likewise
}

type factKind int

const (
	present  factKind = iota // says only notNull
	tested                   // the columns, all of one owner, pass the test
	equal                    // two columns are equal
	passedOn                 // in each pair of columns, the first is a subquery's name for the second, NULL or not
	bound                    // a column equals the parameter
	optional                 // the side of an outer join is all NULL, or else then holds
)

// span is the columns that were made while one part of a statement was read.
type span struct{ from, to int }

func (s span) has(c *column) bool { return s.from <= c.id && c.id < s.to }

func (f *fact) formula() formula { return formula{{f}} }

func notNull(columns ...*column) formula {
	if columns = slices.DeleteFunc(columns, func(c *column) bool { return c == nil }); len(columns) == 0 {
		return always
	}
	return (&fact{kind: present, columns: columns, notNull: columns}).formula()
}

func ifPresent(side span, then formula) formula {
	f := &fact{kind: optional, side: side, then: then}
	seen := map[*column]bool{}
	for _, inner := range slices.Concat(then...) {
		for _, c := range inner.columns {
			if !seen[c] {
				seen[c], f.columns = true, append(f.columns, c)
			}
		}
	}
	return f.formula()
}

func and(formulas ...formula) formula {
	all := always
	for _, next := range formulas {
		if len(all)*len(next) > maxAlternatives {
			if next.binds() && !all.binds() {
				all = all.common()
			} else {
				next = next.common()
			}
		}
		var product formula
		for _, a := range all {
			for _, b := range next {
				product = append(product, a.and(b))
			}
		}
		all = product
	}
	return all
}

func (a alternative) and(b alternative) alternative {
	if b = b[:min(len(b), maxFacts-len(a))]; len(b) == 0 {
		return a
	}
	return slices.Concat(a, b)
}

func or(formulas ...formula) formula {
	all := slices.Concat(formulas...)
	if len(all) < 2 {
		return all
	} else if slices.ContainsFunc(all, func(a alternative) bool { return len(a) == 0 }) {
		return always
	} else if one := all.asOneTest(); one != nil {
		return one.formula()
	} else if len(all) > maxAlternatives {
		return all.common()
	}
	return all
}

// asOneTest returns the formula as a test of one row, or nil if it is more than that.
func (f formula) asOneTest() *test {
	either := &test{either: true}
	var owner *use
	for _, a := range f {
		each := &test{}
		for _, fact := range a {
			if fact.kind == present {
				continue
			} else if fact.kind != tested || owner != nil && owner != fact.columns[0].owner {
				return nil
			}
			owner, each.parts = fact.columns[0].owner, append(each.parts, fact.test)
		}
		if len(each.parts) == 0 {
			return nil
		}
		either.parts = append(either.parts, each)
	}
	return either
}

// binds reports whether the choice between the alternatives says something of a parameter.
func (f formula) binds() bool {
	count := func(a alternative) int {
		return len(slices.DeleteFunc(slices.Clone(a), func(x *fact) bool { return x.kind != bound }))
	}
	shared := count(f.common()[0])
	return slices.ContainsFunc(f, func(a alternative) bool { return count(a) > shared })
}

// common returns one alternative, with the facts that all of the formula's have.
func (f formula) common() formula {
	if len(f) < 2 {
		return f
	}
	counts := map[*fact]int{}
	for i, a := range f {
		for _, x := range a {
			if counts[x] == i {
				counts[x]++
			}
		}
	}
	return formula{slices.DeleteFunc(slices.Clone(f[0]), func(x *fact) bool { return counts[x] < len(f) })}
}

// settled returns the formula with the facts of each outer join whose nullable side is known to be there.
func (f formula) settled() (done formula) {
	for todo := slices.Clone(f); len(todo) > 0; {
		a := todo[0]
		todo = todo[1:]
		known := a.notNull()
		var rest alternative
		gained := []formula{}
		for _, x := range a {
			if x.kind == optional && slices.ContainsFunc(known, x.side.has) {
				gained = append(gained, x.then)
			} else {
				rest = append(rest, x)
			}
		}
		if len(gained) == 0 {
			done = append(done, a)
			continue
		}
		then := and(gained...)
		if len(done)+len(todo)+len(then) > maxAlternatives {
			then = then.common()
		}
		todo = append(todo, and(formula{rest}, then)...)
	}
	return done
}

// notNull returns the columns that cannot be NULL if the alternative holds.
func (a alternative) notNull() (known []*column) {
	inner := map[*column]*column{}
	for _, x := range a {
		known = append(known, x.notNull...)
		if x.kind == passedOn {
			for pair := range slices.Chunk(x.columns, 2) {
				inner[pair[0]] = pair[1]
			}
		}
	}
	for i := 0; i < len(known); i++ {
		if c := inner[known[i]]; c != nil {
			delete(inner, known[i])
			known = append(known, c)
		}
	}
	return known
}

// forNullable returns what is left of a formula on an outer join's rows for a row of its nullable side. That row also
// decides whether there is a row of NULLs, so it need not pass an alternative which that one may pass.
func (f formula) forNullable(side span) formula {
	f = f.settled()
	for i, a := range f {
		if !slices.ContainsFunc(a.notNull(), side.has) {
			f[i] = a.without(side)
		}
	}
	return f
}

func (a alternative) without(side span) (rest alternative) {
	for _, x := range a {
		if !slices.ContainsFunc(x.columns, side.has) {
			rest = append(rest, x)
		} else if x.kind == passedOn {
			others := &fact{kind: passedOn}
			for pair := range slices.Chunk(x.columns, 2) {
				if !slices.ContainsFunc(pair, side.has) {
					others.columns = append(others.columns, pair...)
				}
			}
			rest = append(rest, others)
		}
	}
	return rest
}

func (f formula) size() (facts int) {
	for _, a := range f {
		facts += len(a)
	}
	return facts
}
