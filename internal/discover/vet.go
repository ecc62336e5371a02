package discover

import (
	"context"
	"fmt"
	"slices"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/text"
	"github.com/cachecanal/cachecanal/invalidator"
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
		rule, err := invalidator.Rule{Table: p.Tables[0], Keys: []string{p.Template}}.Compile()
		if err != nil {
			p.Doubt = err.Error()
			continue
		}
		review, err := rule.Review(ctx, e.db.source, found, nil)
		if err != nil {
			return err
		}
		if len(review.Problems) > 0 {
			p.Doubt = fmt.Sprintf("check would refuse it: %v.", review.Problems[0])
			continue
		}
		rules := invalidator.NewRules(rule)
		matcher := invalidator.NewMatcher(rules.Templates, invalidator.Shapes{}.With(rules, e.db.catalog))
		if err := e.spareStrangers(ctx, p, matcher, keys); err != nil {
			return err
		}
	}
	return nil
}

// spareStrangers finds the keys that the template matches and whose values are unlike its own, as user:{name}
// matches the counter user:count.
func (e *explorer) spareStrangers(ctx context.Context, p *Proposal, matcher *invalidator.Matcher, keys []key) error {
	own := map[string]bool{}
	for _, k := range p.fit.group {
		own[k.name] = true
	}
	var others, alike []key
	for _, k := range keys {
		// A sweep takes a doubtful match only if a row has its value.
		if !slices.ContainsFunc(matcher.Match(k.name), func(m invalidator.Match) bool { return !m.Doubtful }) {
			continue
		}
		if own[k.name] {
			alike = append(alike, k)
		} else {
			others = append(others, k)
		}
	}
	taken := slices.Concat(others, alike)
	if len(taken) > maxVetted && slices.ContainsFunc(p.fit.bound, func(b binding) bool { return p.fit.group[0].parts[b.position].class == anyText }) {
		rowless, err := e.rowless(ctx, p.fit, alike)
		if err != nil {
			return err
		}
		taken = slices.Concat(others, rowless, alike)
	}
	taken = taken[:min(len(taken), maxVetted)]
	values, err := e.cache.values(ctx, taken)
	if err != nil {
		return err
	}
	var strangers group
	for _, k := range taken {
		if v := values[k.name]; v.form != nothing && !slices.ContainsFunc(p.fit.copies, v.resembles) {
			strangers = append(strangers, k)
			delete(values, k.name) // It may be listed twice.
		}
	}
	if len(strangers) == 0 {
		return nil
	}
	// Only a key with no id in it is one of a kind.
	if len(strangers) > maxExcluded || slices.ContainsFunc(strangers, func(k key) bool { return len(group{k}.slots()) > 0 }) {
		p.Doubt = fmt.Sprintf("It also matches %s whose values are of another kind, shaped %s.",
			text.Count(len(strangers), "key"), groupByShape(strangers)[0])
		return nil
	}
	for _, k := range strangers {
		p.Exclude = append(p.Exclude, k.name)
	}
	slices.Sort(p.Exclude)
	p.Evidence = append(p.Evidence, "The excluded keys have the same shape and values of another kind.")
	return nil
}

// rowless returns the keys that no row gives, among which any stranger of the same shape must be. It looks only
// where that is cheap: by a whole unique key.
func (e *explorer) rowless(ctx context.Context, f *fit, keys []key) (missing []key, err error) {
	if !f.family.Identifies(f.keyColumns()) || slices.ContainsFunc(f.bound, binding.hashed) {
		return nil, nil
	}
	for chunk := range slices.Chunk(keys, maxRows/4) {
		tuples := make([]canal.Row, len(chunk))
		for i, k := range chunk {
			for _, b := range f.bound {
				tuples[i] = append(tuples[i], b.lookupValue(k))
			}
		}
		rows, err := e.db.find(ctx, f.family, f.keyColumns(), tuples)
		if err != nil {
			return nil, err
		}
		byFirstSlot := map[string][]row{}
		for _, r := range rows {
			text, _ := f.bound[0].render(r)
			byFirstSlot[text] = append(byFirstSlot[text], r)
		}
		for _, k := range chunk {
			if !slices.ContainsFunc(byFirstSlot[k.parts[f.bound[0].position].text], func(r row) bool { return gives(r, k, f.bound...) }) {
				missing = append(missing, k)
			}
		}
	}
	return missing, nil
}
