package canal

import (
	"maps"
	"slices"
)

// Catalog describes the watched tables, and those whose changes cascade into them. It is never modified.
type Catalog struct {
	// FoldCase is set when the server ignores the case of table names.
	FoldCase bool              `json:"fold_case,omitempty"`
	Tables   map[string]*Table `json:"tables"`
	// Presumed is set while a statement has been judged by triggers and routines that may be newer than it.
	Presumed bool `json:"presumed,omitempty"`
}

func (c *Catalog) key(name TableName) string { return name.fold(c.FoldCase).Quoted() }

// Table returns the table of this name, or nil.
func (c *Catalog) Table(name TableName) *Table { return c.Tables[c.key(name)] }

// Matching returns the tables that a pattern names, in order of name.
func (c *Catalog) Matching(pattern Pattern) []*Table {
	if !pattern.isGlob() {
		if table := c.Table(pattern.name); table != nil {
			return []*Table{table}
		}
		return nil
	}
	return slices.DeleteFunc(c.sorted(), func(table *Table) bool { return !pattern.Matches(table.Name, c.FoldCase) })
}

func (c *Catalog) sorted() []*Table {
	tables := make([]*Table, 0, len(c.Tables))
	for _, key := range slices.Sorted(maps.Keys(c.Tables)) {
		tables = append(tables, c.Tables[key])
	}
	return tables
}

// with returns a catalog in which the name has this description or, if that is nil, none.
func (c *Catalog) with(name TableName, table *Table) *Catalog {
	next := &Catalog{FoldCase: c.FoldCase, Presumed: c.Presumed, Tables: maps.Clone(c.Tables)}
	if table == nil {
		delete(next.Tables, c.key(name))
	} else {
		next.Tables[c.key(name)] = table
	}
	return next
}

// edit returns a catalog in which change has been applied to a copy of each table.
func (c *Catalog) edit(change func(*Table)) *Catalog {
	if c == nil {
		return nil
	}
	next := &Catalog{FoldCase: c.FoldCase, Presumed: c.Presumed, Tables: make(map[string]*Table, len(c.Tables))}
	for key, table := range c.Tables {
		edited := *table
		change(&edited)
		next.Tables[key] = &edited
	}
	return next
}

// reference is one foreign key, seen from its parent.
type reference struct {
	child *Table
	key   ForeignKey
}

func (c *Catalog) references(parent TableName) []reference {
	var found []reference
	for _, child := range c.Tables {
		for _, key := range child.ForeignKeys {
			if key.Parent.fold(c.FoldCase) == parent.fold(c.FoldCase) {
				found = append(found, reference{child, key})
			}
		}
	}
	return found
}

// descendants returns the tables that a change to this one can cascade into.
func (c *Catalog) descendants(name TableName) []TableName {
	found := []TableName{name}
	for i := 0; i < len(found); i++ {
		for _, reference := range c.references(found[i]) {
			if !slices.Contains(found, reference.child.Name) {
				found = append(found, reference.child.Name)
			}
		}
	}
	return found[1:]
}
