// Package bloomfeed keeps Bloom filters of the keys that have a row: it builds each from its table, and adds new
// keys from the binlog.
//
// The filter denies keys only while the daemon that built it keeps vouching that it is complete. So any doubt needs
// only silence, and nothing about a filter is in the checkpoint: a daemon that starts builds it anew. One that
// reloads keeps it, since the next stream repeats or continues the last.
package bloomfeed

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/invalidator/rules"
	"github.com/cachecanal/cachecanal/invalidator/target"
	"github.com/cachecanal/cachecanal/strategies/bloom"
)

const (
	// defaultMaxLag leaves room for a busy daemon. An idle one is about half a second behind what it can prove.
	defaultMaxLag = 3 * time.Second
	minMaxLag     = time.Second
)

// Filter says which filter to keep.
type Filter struct {
	Name string
	// Key is the template whose keys it holds. The default is the rule's first.
	Key string
	// ErrorRate defaults to [bloom.DefaultErrorRate].
	ErrorRate float64
	// MaxLag is the longest that it can deny a row after its commit. The default is 3 s.
	MaxLag time.Duration
}

// Compiled is a filter of one rule.
type Compiled struct {
	Filter
	Template *rules.Template
}

// Compile fits the filter to its rule.
func (f Filter) Compile(rule *rules.CompiledRule) (*Compiled, error) {
	f.MaxLag = cmp.Or(f.MaxLag, defaultMaxLag)
	i := slices.IndexFunc(rule.Templates, func(t *rules.Template) bool {
		return t.Kind == target.WholeKey && (f.Key == "" || f.Key == t.Text)
	})
	switch {
	case i < 0:
		return nil, fmt.Errorf("the filter's key %q is not among the rule's keys; fix: name one of those", f.Key)
	case len(rule.Templates[i].Placeholders) == 0:
		return nil, fmt.Errorf("%s is one key, so a filter of it is no use; fix: name another of the rule's keys", rule.Templates[i].Text)
	case rule.Templates[i].HasFree():
		return nil, fmt.Errorf("no row gives all of %s, so a filter cannot hold its keys; fix: name another of the rule's keys", rule.Templates[i].Text)
	case f.MaxLag < minMaxLag:
		return nil, fmt.Errorf("the filter's max_lag is %s, so it would seldom be believed; fix: give at least %s", f.MaxLag, minMaxLag)
	}
	err := cmp.Or(bloom.ValidateName(f.Name), bloom.Options{Capacity: 1, ErrorRate: f.ErrorRate}.Validate())
	return &Compiled{f, rule.Templates[i]}, err
}

// Problem returns why a filter built from these tables would deny rows that the application can find.
func (c *Compiled) Problem(catalog *canal.Catalog) error {
	for _, table := range catalog.Matching(c.Template.Rule.Tables) {
		for _, p := range c.Template.Placeholders {
			if column := table.Column(p.Column); column != nil && p.LeavesCaseOpen(column) {
				return fmt.Errorf("%s.%s ignores case, so the filter %s could deny no key with a capital in it; "+
					"fix: have the application lower it, and write %s", table.Name, p.Column, c.Name, p.With("lower"))
			}
		}
	}
	return nil
}

var errUnknownKey = errors.New("a row's key cannot be told")

// newKeys returns the keys that the batch's changes to a watch may have brought into being, and their rows.
func (c *Compiled) newKeys(batch *canal.Batch, watch int) (keys []string, rows []canal.Row, err error) {
	for _, doubt := range batch.Doubts {
		if doubt.Watch == watch || doubt.Watch == canal.AllWatches {
			err = errors.New(doubt.Detail)
		}
	}
	var key []byte
	for i := range batch.Changes {
		change := &batch.Changes[i]
		// A change of spelling alone can move a row behind a build's walk, so the values are compared and not the keys.
		if change.Watch != watch || change.After == nil || slices.EqualFunc(change.Before, change.After, sameValue) {
			continue
		}
		var state canal.ValueState
		if key, state = c.Template.Render(key[:0], change.After); state == canal.Known {
			keys, rows = append(keys, string(key)), append(rows, change.After)
		} else if state == canal.Unknown && !c.untouchedBy(change.Cascade, batch.State.Catalog) {
			err = errUnknownKey
		}
	}
	return keys, rows, err
}

func sameValue(a, b canal.Value) bool {
	return a.State != canal.Unknown && a.State == b.State && bytes.Equal(a.Text, b.Text)
}

// untouchedBy reports whether the cascade left the key's columns as they were, as a routine SET NULL does.
func (c *Compiled) untouchedBy(cascade *canal.Trace, catalog *canal.Catalog) bool {
	if cascade == nil || len(cascade.Group) == 0 {
		return false
	}
	for _, table := range catalog.Matching(c.Template.Rule.Tables) {
		for _, p := range c.Template.Placeholders {
			column := table.Column(p.Column)
			if column == nil || column.Generated || slices.ContainsFunc(cascade.Group, func(name string) bool { return table.Column(name) == column }) {
				return false
			}
		}
	}
	return true
}
