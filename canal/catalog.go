package canal

import (
	"slices"
)

// Catalog describes the watched tables, and those whose changes cascade into them. It is never modified.
type Catalog struct {
	// FoldCase is set when the server ignores the case of table names.
	FoldCase bool              `json:"fold_case,omitempty"`
	Tables   map[string]*Table `json:"tables"`
	// Views has the SELECT of each view that a watch names without wildcards. It is empty if the account cannot read it.
	Views map[string]string `json:"views,omitempty"`
	// Presumed is set while a statement has been judged by triggers and routines that may be newer than it.
	Presumed bool `json:"presumed,omitempty"`
}

func (c *Catalog) key(name TableName) string { return fold(name, c.FoldCase).Quoted() }

// Table returns the table of this name, or nil.
func (c *Catalog) Table(name TableName) *Table { return c.Tables[c.key(name)] }

// View returns the SELECT of the view of this name, if there is one.
func (c *Catalog) View(name TableName) (definition string, ok bool) {
	definition, ok = c.Views[c.key(name)]
	return definition, ok
}

// Matching returns the tables that a pattern names, in order of name.
func (c *Catalog) Matching(pattern Pattern) []*Table {
	if !pattern.isGlob() {
		if table := c.Table(pattern.name); table != nil {
			return []*Table{table}
		}
		return nil
	}
	var keys []string
	for key, table := range c.Tables {
		if pattern.Matches(table.Name, c.FoldCase) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	tables := make([]*Table, len(keys))
	for i, key := range keys {
		tables[i] = c.Tables[key]
	}
	return tables
}
