package canal

import (
	"iter"
	"maps"
	"slices"

	"golang.org/x/time/rate"
)

// tableSet is a catalog that is being kept up to date, with indexes, so that neither a table map nor a DDL statement
// has to look at the tables and watches that it does not concern.
type tableSet struct {
	catalog *Catalog
	watches []Watch
	// shared is the catalog that others have. The first change after it is handed out copies it.
	shared *Catalog
	// edited is set if more than signatures have changed since. Those alone are shared at the pace of signings.
	edited   bool
	signings *rate.Limiter

	// named has the watches on one table, and globs the others. All names here are folded.
	named map[TableName][]int
	globs []int
	// children has the tables whose foreign keys refer to each parent.
	children map[TableName]map[TableName]bool
	// ahead has the tables that have any note of the live server's being further on.
	ahead map[TableName]bool
}

// Each new catalog costs its readers a pass over all tables, and each table gets a signature with its first row.
// One that is late is no loss: after a restart, a table with none is still compared with the live one.
const signingsPerSecond, signingBurst = 1, 10

func newTableSet(catalog *Catalog, watches []Watch) tableSet {
	s := tableSet{
		catalog: catalog, shared: catalog, watches: watches, signings: rate.NewLimiter(signingsPerSecond, signingBurst),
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

// share returns a catalog that is never modified. Tables that do not change keep their identity.
func (s *tableSet) share() *Catalog {
	if s.hasUnshared() && (s.edited || s.signings.Allow()) {
		s.shared, s.edited = s.catalog, false
	}
	return s.shared
}

func (s *tableSet) hasUnshared() bool { return s.catalog != s.shared }

// own returns the catalog, to be modified.
func (s *tableSet) own() *Catalog {
	if !s.hasUnshared() {
		next := *s.catalog
		next.Tables = maps.Clone(next.Tables)
		s.catalog = &next
	}
	s.edited = true
	return s.catalog
}

// sign notes the table map that a table has been seen to fit.
func (s *tableSet) sign(table *Table, signature uint32) {
	signed, edited := *table, s.edited
	signed.Signature = signature
	s.set(table.Name, &signed)
	s.edited = edited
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
