package rules

import "github.com/cachecanal/cachecanal/canal"

// Speller returns a function that works out a row's other spellings.
func (t *Template) Speller(shapes Shapes) func(canal.Row) {
	s := t.speller(shapes)
	return func(row canal.Row) { s.others(row) }
}
