package discover

import (
	"context"
	"fmt"
	"slices"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/text"
	"github.com/cachecanal/cachecanal/invalidator/rules"
)

const (
	// maxVetted is how many of the keys that a template would sweep have their values read.
	maxVetted = 2000
	// More strangers than this are a family, of which new members will appear.
	maxExcluded = 5
)

// vet puts each proposal through the daemon's own checks, and looks at what its sweep would take.
func (e *explorer) vet(ctx context.Context, result *Result, keys []key) error {
	zone, err := e.db.source.TimeZone(ctx)
	if err != nil {
		return err
	}
	found := &canal.Inspection{Catalog: e.db.catalog, FullRows: true, KnowsTimeZone: zone != nil}
	for _, p := range result.Proposals {
		if p.Doubt != "" {
			continue
		}
		rule, err := rules.Rule{Table: p.Tables[0], Keys: []string{p.Template}}.Compile()
		if err != nil {
			p.Doubt = err.Error()
			continue
		}
		review, err := rule.Review(ctx, e.db.source, found, nil, rules.Known{})
		if err != nil {
			return err
		}
		if len(review.Problems) > 0 {
			p.Doubt = fmt.Sprintf("check would refuse it: %v.", review.Problems[0])
			continue
		}
		strangers, err := e.strangers(ctx, p.fit, rules.NewSet(rule), keys)
		if err != nil {
			return err
		}
		p.spare(strangers)
	}
	return nil
}

func (p *Proposal) spare(strangers group) {
	// Only a key with no id in it is one of a kind.
	if len(strangers) > maxExcluded || slices.ContainsFunc(strangers, func(k key) bool { return len(group{k}.slots()) > 0 }) {
		p.Doubt = fmt.Sprintf("It also matches %s that may be someone else's, shaped %s.",
			text.Count(len(strangers), "key"), groupByShape(strangers)[0])
		return
	}
	for _, k := range strangers {
		p.Exclude = append(p.Exclude, k.name)
	}
	slices.Sort(p.Exclude)
	if len(p.Exclude) > 0 {
		p.Evidence = append(p.Evidence, "The excluded keys match it too, and are not copies of rows.")
	}
}

// strangers returns the keys that a rule's one template would sweep and that may not be its own, as user:{name}
// would the counter user:count.
func (e *explorer) strangers(ctx context.Context, f *fit, set *rules.Set, keys []key) (strangers group, err error) {
	own := map[string]bool{}
	for _, k := range f.group {
		own[k.name] = true
	}
	freeText := slices.ContainsFunc(f.bound, func(b binding) bool { return f.group[0].parts[b.position].class == anyText })
	matcher := rules.NewMatcher(set.Templates, rules.Shapes{}.With(set, e.db.catalog))
	var others, alike []matchedKey
	var taken []key
	for _, k := range keys {
		matches := matcher.Match(k.name)
		// A sweep takes a doubtful match only if a row has its value.
		if len(matches) == 0 || matches[0].Doubtful {
			continue
		}
		taken = append(taken, k)
		if !own[k.name] {
			others = append(others, matchedKey{k, matches[0]})
		} else if freeText {
			alike = append(alike, matchedKey{k, matches[0]})
		}
	}
	rowless, err := e.rowless(ctx, f, append(others, alike...))
	if err != nil {
		return nil, err
	}
	usual := func(k key) bool { return own[k.name] && !rowless[k.name] }
	unusual := slices.DeleteFunc(slices.Clone(taken), usual)
	taken = slices.Concat(unusual, slices.DeleteFunc(taken, func(k key) bool { return !usual(k) }))
	taken = taken[:min(len(taken), maxVetted)]
	values, err := e.cache.values(ctx, taken)
	for _, k := range taken {
		// A key with no row is the template's only if its value shows so: the row has been deleted.
		if v := values[k.name]; v.form != nothing && (!slices.ContainsFunc(f.copies, v.resembles) || rowless[k.name] && !v.recognisable(f.copies)) {
			strangers = append(strangers, k)
		}
	}
	return strangers, err
}

// matchedKey is a key, and the values that a template reads from it.
type matchedKey struct {
	key
	rules.Match
}

// rowless returns the names of the keys that no row gives.
func (e *explorer) rowless(ctx context.Context, f *fit, keys []matchedKey) (map[string]bool, error) {
	rowless, step := map[string]bool{}, maxRows/4
	if len(f.index) == 0 {
		return rowless, nil
	}
	if !f.family.Identifies(f.index) {
		// One row of each key is enough, and takes a query of its own.
		keys, step = keys[:min(len(keys), maxVetted)], 1
	}
	for chunk := range slices.Chunk(keys, step) {
		template := chunk[0].Template
		lookup := canal.Lookup{By: f.index, Select: template.Rule.KeyColumns, Tuples: make([]canal.Row, len(chunk))}
		for i, c := range chunk {
			rowless[c.name] = true
			for _, column := range f.index {
				at := slices.IndexFunc(template.Placeholders, func(p rules.Placeholder) bool { return p.Column == column })
				lookup.Tuples[i] = append(lookup.Tuples[i], c.Values[at])
			}
		}
		rows, err := e.db.lookUp(ctx, f.family, lookup, len(chunk))
		if err != nil {
			return nil, err
		}
		for _, r := range rows {
			name, _ := template.Render(nil, r)
			delete(rowless, string(name))
		}
	}
	return rowless, nil
}
