package main

import (
	"fmt"
	"slices"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/suggest"
	"github.com/cachecanal/cachecanal/invalidator/rules"
)

// ruleTables takes a catalog that may be nil.
func ruleTables(set *rules.Set, catalog *canal.Catalog) (tables []string) {
	for _, rule := range set.List {
		for _, pattern := range rule.Reads(catalog) {
			tables = append(tables, pattern.String())
		}
	}
	return tables
}

// templatesFor reads a [DATABASE.TABLE] argument. It returns the templates of the rules that read that table, or
// that are written with that very glob, and with no argument all of them.
func templatesFor(set *rules.Set, args []string, catalog *canal.Catalog) (templates []*rules.Template, _ error) {
	if len(args) == 0 {
		return set.Templates, nil
	}
	pattern, _ := canal.ParsePattern(args[0])
	named := catalog.Matching(pattern)
	covers := func(tables canal.Pattern) bool {
		return tables == pattern || slices.ContainsFunc(named, func(t *canal.Table) bool { return tables.Matches(t.Name, catalog.FoldCase) })
	}
	for _, rule := range set.List {
		if slices.ContainsFunc(rule.Reads(catalog), covers) {
			templates = append(templates, rule.Templates...)
		}
	}
	if len(templates) == 0 {
		return nil, usageError{fmt.Errorf("no rule is for %s%s; fix: name a rule's table", args[0], suggest.Clause(args[0], ruleTables(set, catalog)))}
	}
	return templates, nil
}
