package rules

import (
	"cmp"
	"slices"
)

// Owners returns a function that tells which templates can have made a Redis key: as a whole key, as a hash that
// holds their fields, or as a tag.
func (r *Set) Owners(shapes Shapes) func(key string) []*Template {
	var keyed []*Template
	for _, template := range r.Templates {
		keyed = append(keyed, cmp.Or(template.hash, template))
	}
	matcher := NewMatcher(keyed, shapes)
	return func(key string) (owners []*Template) {
		for _, match := range matcher.Match(key) {
			owners = append(owners, cmp.Or(match.Template.whole, match.Template))
		}
		return slices.Compact(owners)
	}
}
