package sweep

import (
	"context"
	"slices"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/invalidator/keyrows"
	"github.com/cachecanal/cachecanal/invalidator/rules"
	"github.com/cachecanal/cachecanal/invalidator/target"
)

// lookupSize is how many keys the database is asked about at once.
const lookupSize = 500

// chooser decides which of one master's matching keys a sweep takes. Most need no thought. The rest wait for a
// look at their value, their row, or both.
type chooser struct {
	pass   *Pass
	master string
	plans  map[*rules.Template]*choice
	taken  []target.Target
}

// choice is how one template's keys are chosen.
type choice struct {
	template *rules.Template
	sweep    *rules.Sweep
	// selective sweeps spare the keys whose rows are untouched.
	selective bool
	// careful ones take a key with no row only on the evidence of its value.
	careful bool
	waiting []rules.Candidate
	// shards are the other pipelines whose keys a selective sweep spares, once knowsShards is set.
	shards      []string
	knowsShards bool
}

func newChooser(pass *Pass, master string, sweeps rules.Sweeps) *chooser {
	c := &chooser{pass: pass, master: master, plans: map[*rules.Template]*choice{}}
	for template, sweep := range sweeps {
		c.plans[template] = &choice{
			template: template, sweep: sweep,
			selective: sweep.Selective && template.CanSpare(pass.Catalog, sweep.Grouped),
			careful:   sweep.IsFirst() && pass.Examine != nil && template.HasFreeText(pass.Shapes),
		}
	}
	return c
}

func (c *chooser) add(candidate rules.Candidate) {
	plan := c.plans[candidate.Matches[0].Template]
	if plan.selective || candidate.Doubtful() || plan.careful && !candidate.NeedsAny() {
		plan.waiting = append(plan.waiting, candidate)
	} else {
		c.taken = append(c.taken, candidate.Target)
	}
}

// candidatesOf returns a candidate for each template among a target's matches.
func candidatesOf(found target.Target, matches []rules.Match) (candidates []rules.Candidate) {
	for len(matches) > 0 {
		count := 1
		for count < len(matches) && matches[count].Template == matches[0].Template {
			count++
		}
		candidates, matches = append(candidates, rules.Candidate{Target: found, Matches: matches[:count]}), matches[count:]
	}
	return candidates
}

// take returns the keys that have been chosen so far. At the end it leaves none waiting.
func (c *chooser) take(ctx context.Context, end bool) ([]target.Target, error) {
	for _, plan := range c.plans {
		if len(plan.waiting) > 0 && (end || len(plan.waiting) >= lookupSize) {
			if err := c.decide(ctx, plan); err != nil {
				return nil, err
			}
			plan.waiting = nil
		}
	}
	taken := c.taken
	c.taken = nil
	slices.SortFunc(taken, target.Compare)
	return slices.Compact(taken), nil
}

// examined is a candidate with what its value says, if that was needed.
type examined struct {
	rules.Candidate
	rules.Evidence
}

func (c *chooser) decide(ctx context.Context, plan *choice) error {
	all, err := c.examine(ctx, plan)
	if err != nil {
		return err
	}
	// A look-up can read a whole table, so a key that goes with or without a row gets none.
	var open []examined
	var keys []keyrows.Key
	for _, key := range all {
		if !plan.selective && plan.goesWithoutRow(key) {
			c.choose(plan, key)
		} else {
			open, keys = append(open, key), append(keys, key.Matches)
		}
	}
	finder := keyrows.New(c.pass.Source, plan.template, c.pass.Catalog.Matching(plan.template.Rule.Tables))
	states := make([]keyrows.State, len(keys))
	if plan.selective {
		states, err = finder.States(ctx, keys, plan.sweep)
	} else {
		var have []bool
		have, err = finder.HaveRows(ctx, keys)
		for i := range have {
			if have[i] {
				states[i] = keyrows.SuspectRow
			}
		}
	}
	if err != nil {
		return err
	}
	var rowless []examined
	for i, key := range open {
		switch state := states[i]; {
		case state == keyrows.NoRow:
			rowless = append(rowless, key)
		case state == keyrows.SuspectRow, state == keyrows.SomeRows && plan.goesWithoutRow(key):
			c.choose(plan, key)
		}
	}
	return c.decideRowless(ctx, plan, rowless)
}

func (c *chooser) examine(ctx context.Context, plan *choice) ([]examined, error) {
	var all []examined
	var asked []rules.Candidate
	for _, candidate := range plan.waiting {
		if c.pass.Examine != nil && (plan.careful || candidate.Doubtful()) {
			asked = append(asked, candidate)
		} else {
			all = append(all, examined{Candidate: candidate})
		}
	}
	if len(asked) == 0 {
		return all, nil
	}
	evidence, err := c.pass.Examine(ctx, c.master, c.pass.tablesOf(plan.template), asked)
	for i, found := range evidence {
		if found.Encoding != "" {
			all = append(all, examined{asked[i], found})
		}
	}
	return all, err
}

// goesWithoutRow reports whether the key is the template's even if no row has its values.
func (p *choice) goesWithoutRow(key examined) bool {
	switch {
	case key.Copy:
		return true
	case key.Doubtful():
		return false
	}
	return !p.careful || key.Miss || slices.Contains(p.sweep.Encodings, key.Encoding)
}

func (c *chooser) choose(plan *choice, key examined) {
	c.taken = append(c.taken, key.Target)
	// The encoding of a tag is always that of any other set.
	if plan.careful && !key.Miss && plan.template.Kind != target.TagSet && !slices.Contains(plan.sweep.Encodings, key.Encoding) {
		plan.sweep.Encodings = append(plan.sweep.Encodings, key.Encoding)
	}
}

func (c *chooser) decideRowless(ctx context.Context, plan *choice, rowless []examined) error {
	var gone []target.Target
	for _, key := range rowless {
		if plan.goesWithoutRow(key) {
			gone = append(gone, key.Target)
		} else {
			c.pass.spare(plan.template, key)
		}
	}
	tables := c.pass.Catalog.Matching(plan.template.Rule.Tables)
	if len(gone) == 0 || !plan.selective || c.pass.Peers == nil || len(tables) == 0 {
		c.taken = append(c.taken, gone...)
		return nil
	}
	if !plan.knowsShards {
		var err error
		if plan.shards, err = c.pass.Peers.otherShards(ctx, plan.template, tables[0]); err != nil {
			return err
		}
		plan.knowsShards = true
	}
	for i, owner := range c.pass.Peers.Owners(ctx, plan.shards, plan.template, tables[0], gone) {
		if owner.Reply != hasRowInShard {
			c.taken = append(c.taken, gone[i])
		}
	}
	return nil
}

// tablesOf returns the template's tables or, once they have all been dropped, the last that it had.
func (p *Pass) tablesOf(template *rules.Template) []*canal.Table {
	if tables := p.Catalog.Matching(template.Rule.Tables); len(tables) > 0 {
		return tables
	}
	return p.Dropped[template.Rule]
}

func (p *Pass) spare(template *rules.Template, key examined) {
	i := slices.IndexFunc(p.Spared, func(s *Spared) bool { return s.Template == template })
	if i < 0 {
		i, p.Spared = len(p.Spared), append(p.Spared, &Spared{Template: template, kinds: map[string]*sparedKind{}})
	}
	p.Spared[i].add(key)
}
