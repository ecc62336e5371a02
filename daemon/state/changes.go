package state

import (
	"maps"
	"reflect"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/invalidator/core"
	"github.com/cachecanal/cachecanal/invalidator/rules"
)

// bulk is the parts of a checkpoint that grow with the number of tables and rules. They seldom change, and a change
// makes a new map.
type bulk struct {
	tables           map[string]*canal.Table
	views            map[string]string
	shapes           rules.Shapes
	columns, exclude map[string][]string
}

// split returns the bulk, and a copy of the checkpoint without it.
func split(whole *core.Checkpoint) (bulk, *core.Checkpoint) {
	rest := *whole
	b := bulk{shapes: whole.Shapes, columns: whole.Columns, exclude: whole.Exclude}
	rest.Shapes, rest.Columns, rest.Exclude = nil, nil, nil
	if whole.Source.Catalog != nil {
		catalog := *whole.Source.Catalog
		b.tables, b.views = catalog.Tables, catalog.Views
		catalog.Tables, catalog.Views, rest.Source.Catalog = nil, nil, &catalog
	}
	return b, &rest
}

// join puts the bulk back.
func (b bulk) join(rest *core.Checkpoint) {
	rest.Shapes, rest.Columns, rest.Exclude = b.shapes, b.columns, b.exclude
	if rest.Source.Catalog != nil {
		rest.Source.Catalog.Tables, rest.Source.Catalog.Views = b.tables, b.views
	}
}

// entry is what changed in the bulk from one save to the next.
type entry struct {
	Tables changes[*canal.Table] `json:"tables,omitzero"`
	// Seen stands for the tables in which nothing else changed. Each table does so at the first row that is read of it.
	Seen    map[string]seen          `json:"seen,omitempty"`
	Views   changes[string]          `json:"views,omitzero"`
	Shapes  changes[[][]rules.Shape] `json:"shapes,omitzero"`
	Columns changes[[]string]        `json:"columns,omitzero"`
	Exclude changes[[]string]        `json:"exclude,omitzero"`
}

// seen has these fields of a table.
type seen struct {
	Ahead     bool   `json:"ahead,omitempty"`
	Signature uint32 `json:"signature,omitempty"`
}

func (s seen) in(table *canal.Table) *canal.Table {
	next := *table
	next.Ahead, next.Signature = s.Ahead, s.Signature
	return &next
}

func (b bulk) changesTo(next bulk) entry {
	e := entry{
		Tables: diff(b.tables, next.tables, func(a, b *canal.Table) bool { return a == b || equal(a, b) }),
		Seen:   map[string]seen{}, Views: diff(b.views, next.views, equal), Shapes: diff(b.shapes, next.shapes, equal),
		Columns: diff(b.columns, next.columns, equal), Exclude: diff(b.exclude, next.exclude, equal),
	}
	for key, table := range e.Tables.Set {
		if old, now := b.tables[key], (seen{table.Ahead, table.Signature}); old != nil && equal(now.in(old), table) {
			e.Seen[key] = now
			delete(e.Tables.Set, key)
		}
	}
	return e
}

// apply modifies the maps, and so is only for a bulk that is being read.
func (b *bulk) apply(e entry) {
	b.tables, b.views, b.shapes = e.Tables.apply(b.tables), e.Views.apply(b.views), e.Shapes.apply(b.shapes)
	b.columns, b.exclude = e.Columns.apply(b.columns), e.Exclude.apply(b.exclude)
	for key, now := range e.Seen {
		if table := b.tables[key]; table != nil {
			b.tables[key] = now.in(table)
		}
	}
}

// changes turn one map into another.
type changes[V any] struct {
	Set     map[string]V `json:"set,omitempty"`
	Removed []string     `json:"removed,omitempty"`
}

// IsZero keeps it out of the JSON.
func (c changes[V]) IsZero() bool { return len(c.Set)+len(c.Removed) == 0 }

func equal[V any](a, b V) bool { return reflect.DeepEqual(a, b) }

// diff takes no time for a map that is still the same one.
func diff[V any](old, next map[string]V, same func(a, b V) bool) (c changes[V]) {
	if reflect.ValueOf(old).UnsafePointer() == reflect.ValueOf(next).UnsafePointer() {
		return c
	}
	c.Set = map[string]V{}
	kept := 0
	for key, value := range next {
		was, had := old[key]
		if had {
			kept++
		}
		if !had || !same(was, value) {
			c.Set[key] = value
		}
	}
	if kept == len(old) {
		return c
	}
	for key := range old {
		if _, has := next[key]; !has {
			c.Removed = append(c.Removed, key)
		}
	}
	return c
}

func (c changes[V]) apply(to map[string]V) map[string]V {
	if to == nil {
		return c.Set
	}
	maps.Copy(to, c.Set)
	for _, key := range c.Removed {
		delete(to, key)
	}
	return to
}
