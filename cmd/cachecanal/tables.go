package main

import (
	"fmt"
	"slices"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/suggest"
	"github.com/cachecanal/cachecanal/invalidator"
)

func ruleTables(rules *invalidator.Rules) (tables []string) {
	for _, rule := range rules.List {
		tables = append(tables, rule.Table)
	}
	return tables
}

// templatesFor reads a [DATABASE.TABLE] argument. It returns the templates of the rules that cover that table, or
// that are written with that very glob, and with no argument all of them.
func templatesFor(rules *invalidator.Rules, args []string, catalog *canal.Catalog) (templates []*invalidator.Template, _ error) {
	if len(args) == 0 {
		return rules.Templates, nil
	}
	pattern, _ := canal.ParsePattern(args[0])
	named := catalog.Matching(pattern)
	for _, rule := range rules.List {
		if rule.Tables == pattern || slices.ContainsFunc(named, func(t *canal.Table) bool { return rule.Tables.Matches(t.Name, catalog.FoldCase) }) {
			templates = append(templates, rule.Templates...)
		}
	}
	if len(templates) == 0 {
		return nil, usageError{fmt.Errorf("no rule is for %s%s; fix: name a rule's table", args[0], suggest.Clause(args[0], ruleTables(rules)))}
	}
	return templates, nil
}
