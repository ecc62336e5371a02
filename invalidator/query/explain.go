package query

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"github.com/cachecanal/cachecanal/canal"
)

// Explain describes the plan in plain words: a line for each route, starting with its table.
func (p *Plan) Explain() (lines []string) {
	for _, r := range p.Routes {
		lines = append(lines, fmt.Sprintf("%s: when %s, %s", r.Start.Table.Name, r.occasion(), p.outcome(r)))
	}
	return lines
}

func (r *Route) occasion() string {
	row, event := "a row", "comes or goes"
	if r.Start.Condition != nil {
		row += " with " + r.Start.Condition.String()
	}
	if r.OldOnly {
		event = "goes"
	}
	if r.AllMatter {
		return row + " comes, goes or changes"
	} else if len(r.Matters) == 0 {
		return row + " " + event
	}
	return fmt.Sprintf("%s %s, or its %s changes", row, event, list(r.Matters, "or"))
}

func (p *Plan) outcome(r *Route) string {
	var phrases []string
	var given uint64
	its := "its "
	if r.OldOnly {
		its = "its old "
	}
	for i, step := range r.steps() {
		var gives []string
		for _, bind := range step.Binds {
			gives = append(gives, fmt.Sprintf("%s gives {%s}", bind.Column, p.parameters[bind.Parameter].Name))
			given |= 1 << bind.Parameter
		}
		phrase := "look up " + step.way()
		if step.Condition != nil {
			phrase += " with " + step.Condition.String()
		}
		switch {
		case i == 0 && len(gives) > 0:
			phrases = append(phrases, its+list(gives, "and"))
		case len(gives) > 0:
			phrases = append(phrases, phrase+", whose "+list(gives, "and"))
		case i > 0:
			phrases = append(phrases, phrase)
		}
	}
	if given == 0 {
		return "every key is deleted"
	} else if open := p.placeholders(^given); len(open) > 0 {
		return strings.Join(phrases, ", then ") + ", for every " + list(open, "and")
	}
	return strings.Join(phrases, ", then ")
}

// placeholders returns the parameters whose bits are set, as they are written.
func (p *Plan) placeholders(set uint64) (names []string) {
	for i, parameter := range p.parameters {
		if set&(1<<i) != 0 {
			names = append(names, "{"+parameter.Name+"}")
		}
	}
	return names
}

func list(items []string, conjunction string) string {
	if last := len(items) - 1; last > 0 {
		return strings.Join(items[:last], ", ") + " " + conjunction + " " + items[last]
	}
	return strings.Join(items, "")
}

// Way names the route's hops in a few words, as in "items by product_id, orders by id". It is empty if there are none.
func (r *Route) Way() string {
	var ways []string
	for _, hop := range r.Hops {
		ways = append(ways, hop.way())
	}
	return strings.Join(ways, ", ")
}

func (s Step) way() string { return s.Table.Name.Table + " by " + list(s.By, "and") }

// Fingerprint is the same for two plans only if they treat every row alike.
func (p *Plan) Fingerprint() string {
	var lines []string
	for _, r := range p.Routes {
		line := fmt.Sprintf("%q %t %t", slices.Sorted(slices.Values(r.Matters)), r.AllMatter, r.OldOnly)
		for _, step := range r.steps() {
			line += fmt.Sprintf(" %s %q %q %q", step.Table.Name.Quoted(), step.By, step.From, step.Condition)
			read := slices.Clone(step.By)
			for _, bind := range step.Binds {
				line += fmt.Sprintf(" %d=%q", bind.Parameter, bind.Column)
				read = append(read, bind.Column)
			}
			if step.Condition != nil {
				read = append(read, step.Condition.Columns...)
			}
			for _, name := range read {
				line += typeOf(step.Table.Column(name))
			}
		}
		lines = append(lines, line)
	}
	slices.Sort(lines)
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q", p.placeholders(^uint64(0)), lines))
	return hex.EncodeToString(sum[:16])
}

// typeOf returns what decides how a column's values are compared and written.
func typeOf(c *canal.Column) string {
	return fmt.Sprintf(" (%s %s %d %d %d)", c.Kind(), c.Collation, c.Scale, c.Length, c.PaddedDigits())
}
