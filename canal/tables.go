package canal

import (
	"iter"
	"maps"
	"slices"
)

// tableSet is a catalog that is being kept up to date, with indexes, so that neither a table map nor a DDL statement
// has to look at the tables and watches that it does not concern.
type tableSet struct {
	catalog *Catalog
	// shared is set while others may have the catalog. The next change then copies it.
	shared  bool
	watches []Watch

	// named has the watches on one table, and globs the others. All names here are folded.
	named map[TableName][]int
	globs []int
	// children has the tables whose foreign keys refer to each parent.
	children map[TableName]map[TableName]bool
	// ahead has the tables that have any note of the live server's being further on.
	ahead map[TableName]bool
}

func newTableSet(catalog *Catalog, watches []Watch) tableSet {
	s := tableSet{
		catalog: catalog, shared: true, watches: watches,
		named: map[TableName][]int{}, children: map[TableName]map[TableName]bool{}, ahead: map[TableName]bool{},
	}
	for i, watch := range watches {
		if name := s.fold(watch.Tables.name); watch.Tables.isGlob() {
			s.globs = append(s.globs, i)
		} else {
			s.named[name] = append(s.named[name], i)
		}
	}
	for _, table := range catalog.Tables {
		s.index(table)
	}
	return s
}

func (s *tableSet) fold(name TableName) TableName { return fold(name, s.catalog.FoldCase) }

// share returns the catalog, which is never modified from now on. Tables that do not change keep their identity.
func (s *tableSet) share() *Catalog {
	s.shared = true
	return s.catalog
}

// own returns the catalog, to be modified.
func (s *tableSet) own() *Catalog {
	if s.shared {
		next := *s.catalog
		next.Tables = maps.Clone(next.Tables)
		s.catalog, s.shared = &next, false
	}
	return s.catalog
}

// set gives the name this description or, if that is nil, none.
func (s *tableSet) set(name TableName, table *Table) {
	name = s.fold(name)
	if old := s.catalog.Table(name); old != nil {
		for _, key := range old.ForeignKeys {
			parent := s.fold(key.Parent)
			delete(s.children[parent], name)
			if len(s.children[parent]) == 0 {
				delete(s.children, parent)
			}
		}
		delete(s.ahead, name)
		delete(s.own().Tables, s.catalog.key(name))
	}
	if table != nil {
		s.own().Tables[s.catalog.key(name)] = table
		s.index(table)
	}
}

func (s *tableSet) index(table *Table) {
	name := s.fold(table.Name)
	for _, key := range table.ForeignKeys {
		parent := s.fold(key.Parent)
		if s.children[parent] == nil {
			s.children[parent] = map[TableName]bool{}
		}
		s.children[parent][name] = true
	}
	if table.Ahead || table.AheadKeys || table.Live != nil || len(table.AheadColumns) > 0 {
		s.ahead[name] = true
	}
}

// tracks reports whether a change to the table can matter.
func (s *tableSet) tracks(name TableName) bool {
	return s.catalog.Table(name) != nil || len(s.watchesOf(name)) > 0 || len(s.children[s.fold(name)]) > 0
}

// watchesOf returns the watches on any of the tables, in order.
func (s *tableSet) watchesOf(names ...TableName) (indexes []int) {
	for _, name := range names {
		indexes = append(indexes, s.named[s.fold(name)]...)
	}
	for _, i := range s.globs {
		if slices.ContainsFunc(names, func(name TableName) bool { return s.watches[i].Tables.Matches(name, s.catalog.FoldCase) }) {
			indexes = append(indexes, i)
		}
	}
	slices.Sort(indexes)
	return indexes
}

// reach yields a table and those that it cascades into.
func (s *tableSet) reach(name TableName) iter.Seq[TableName] {
	return func(yield func(TableName) bool) {
		seen := map[TableName]bool{}
		var visit func(TableName) bool
		visit = func(name TableName) bool {
			if seen[name] {
				return true
			}
			seen[name] = true
			if !yield(name) {
				return false
			}
			for child := range s.children[name] {
				if !visit(child) {
					return false
				}
			}
			return true
		}
		visit(s.fold(name))
	}
}

// affected returns the watches on a table and on those that it cascades into.
func (s *tableSet) affected(name TableName) []int {
	return s.watchesOf(slices.Collect(s.reach(name))...)
}

// needs reports whether the table affects any watch. It stops at the first, since all tables may have one parent.
func (s *tableSet) needs(name TableName) bool {
	for reached := range s.reach(name) {
		if len(s.watchesOf(reached)) > 0 {
			return true
		}
	}
	return false
}

// reference is one foreign key, seen from its parent.
type reference struct {
	child *Table
	key   ForeignKey
}

func (s *tableSet) references(parent TableName) (found []reference) {
	parent = s.fold(parent)
	for name := range s.children[parent] {
		child := s.catalog.Table(name)
		for _, key := range child.ForeignKeys {
			if s.fold(key.Parent) == parent {
				found = append(found, reference{child, key})
			}
		}
	}
	return found
}
