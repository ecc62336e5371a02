// Package rules says which cache keys a changed row names, and which row a key stands for. It does no I/O:
// what must be asked of the database is asked of a [Sampler] or of [Collations], which the caller passes in.
package rules

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/glob"
	"github.com/cachecanal/cachecanal/internal/mark"
	"github.com/cachecanal/cachecanal/invalidator/target"
)

// Rule names the cache keys that depend on a table's rows.
type Rule struct {
	// Table is database.table, and may have the wildcards * and ?.
	Table string
	// Keys are templates, such as "user:{id}".
	Keys []string
	// HashFields are fields to delete from hashes whose other fields stay.
	HashFields []HashFieldRule
	// Tags are templates for the names of sets. Every key that such a set lists is deleted.
	Tags []string
	// ReadersCheckTags says that a key counts as cached only while its tags list it, so that an evicted tag is harmless.
	ReadersCheckTags bool
	// Columns, unless empty, makes an update count only if it changes one of these or a key's column.
	Columns []string
	// Exclude has patterns, with * and ?, for other people's keys that a sweep must spare.
	Exclude []string
}

// HashFieldRule has a template for a hash's key, and one for a field of it.
type HashFieldRule struct{ Key, Field string }

// CompiledRule is a rule that has been parsed.
type CompiledRule struct {
	Rule
	Tables    canal.Pattern
	Templates []*Template
	// KeyColumns are the columns that the templates use, once each.
	KeyColumns []string
}

// Compile parses the rule. Its error joins all that is wrong.
func (r Rule) Compile() (*CompiledRule, error) {
	compiled := &CompiledRule{Rule: r}
	var problems []error
	var err error
	if compiled.Tables, err = canal.ParsePattern(r.Table); err != nil {
		problems = append(problems, err)
	}
	if len(r.Keys)+len(r.HashFields)+len(r.Tags) == 0 {
		problems = append(problems, fmt.Errorf(`the rule for %s has no keys; fix: add some, as in keys: ["user:{id}"]`, r.Table))
	}
	add := func(template *Template, err error) {
		if err != nil {
			problems = append(problems, err)
			return
		}
		for _, part := range []*Template{template, template.hash, template.field} {
			if part != nil {
				compiled.adopt(part)
			}
		}
		compiled.Templates = append(compiled.Templates, template)
	}
	for _, text := range r.Keys {
		add(ParseTemplate(text))
	}
	for _, texts := range r.HashFields {
		add(parseHashField(texts))
	}
	for _, text := range r.Tags {
		add(parseTag(text))
	}
	return compiled, errors.Join(problems...)
}

// adopt gives each of the template's placeholders its place in the rule's rows.
func (r *CompiledRule) adopt(template *Template) {
	template.Rule = r
	for i := range template.Placeholders {
		p := &template.Placeholders[i]
		p.slot = slices.IndexFunc(r.KeyColumns, func(name string) bool { return strings.EqualFold(name, p.Column) })
		if p.slot < 0 {
			p.slot, r.KeyColumns = len(r.KeyColumns), append(r.KeyColumns, p.Column)
		}
	}
}

// Excludes reports whether a key is not the rule's to sweep, whatever its templates say.
func (r *CompiledRule) Excludes(key string) bool {
	return strings.HasPrefix(key, mark.Prefix) ||
		slices.ContainsFunc(r.Exclude, func(pattern string) bool { return glob.Match(pattern, key) })
}

// Set is a set of rules that work together.
type Set struct {
	List      []*CompiledRule
	Templates []*Template
}

// NewSet puts compiled rules in a set. Each can be in one set only.
func NewSet(rules ...*CompiledRule) *Set {
	set := &Set{List: rules}
	for _, rule := range rules {
		for _, template := range rule.Templates {
			template.index, set.Templates = len(set.Templates), append(set.Templates, template)
		}
	}
	return set
}

// KeyPrefixes returns how the keys start that the rules can have deleted.
func (r *Set) KeyPrefixes() (prefixes []string) {
	for _, template := range r.Templates {
		if template.Kind == target.TagSet {
			return []string{""} // A tag can list any key.
		}
		prefixes = append(prefixes, template.KeyTemplate().Prefix)
	}
	return prefixes
}

// Watches returns a watch for each rule, in order.
func (r *Set) Watches() []canal.Watch {
	watches := make([]canal.Watch, len(r.List))
	for i, rule := range r.List {
		watches[i] = canal.Watch{Tables: rule.Tables, Columns: rule.KeyColumns, OnlyIfChanged: rule.Columns}
	}
	return watches
}

// WatchedColumns returns, by template ID, the columns whose updates count. None means all.
func (r *Set) WatchedColumns() map[string][]string {
	columns := map[string][]string{}
	for _, template := range r.Templates {
		list := slices.Sorted(slices.Values(template.Rule.Columns))
		// Two rules may have the same template.
		if have, ok := columns[template.ID()]; ok && (len(have) == 0 || len(list) == 0) {
			list = nil
		} else {
			list = append(list, have...)
		}
		columns[template.ID()] = list
	}
	return columns
}

// Excluded returns, by template ID, the patterns that every rule with that template excludes.
func (r *Set) Excluded() map[string][]string {
	patterns := map[string][]string{}
	for _, template := range r.Templates {
		own := slices.Clone(template.Rule.Exclude)
		if have, ok := patterns[template.ID()]; ok {
			own = slices.DeleteFunc(own, func(pattern string) bool { return !slices.Contains(have, pattern) })
		}
		patterns[template.ID()] = own
	}
	maps.DeleteFunc(patterns, func(_ string, list []string) bool { return len(list) == 0 })
	return patterns
}

// Covers returns the prefixes of the key and tag templates.
func (r *Set) Covers() (prefixes []string) {
	for _, template := range r.Templates {
		if template.Kind != target.HashField {
			prefixes = append(prefixes, template.Prefix)
		}
	}
	slices.Sort(prefixes)
	return slices.Compact(prefixes)
}

// UncheckedTags returns the tag templates whose readers do not check them.
func (r *Set) UncheckedTags() []*Template {
	return slices.DeleteFunc(slices.Clone(r.Templates), func(t *Template) bool { return t.Kind != target.TagSet || t.Rule.ReadersCheckTags })
}
