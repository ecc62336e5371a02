package canal

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"
)

// referring returns the table d.NAME, with a foreign key to each parent.
func referring(name string, parents ...string) *Table {
	table := &Table{Name: TableName{Database: "d", Table: name}}
	for _, parent := range parents {
		table.ForeignKeys = append(table.ForeignKeys, ForeignKey{Parent: TableName{Database: "D", Table: parent}})
	}
	return table
}

func TestATableSetFollowsForeignKeys(t *testing.T) {
	name := func(table string) TableName { return referring(table).Name }
	s := newTableSet(&Catalog{FoldCase: true, Tables: map[string]*Table{}}, []Watch{{Tables: Pattern{name("c*")}}, {Tables: Pattern{name("B")}}})
	for _, table := range []*Table{referring("a", "b"), referring("b", "A", "gone"), referring("c1", "b")} {
		s.set(table.Name, table)
	}
	require.Equal(t, []int{0, 1}, s.affected(name("A")))
	require.True(t, s.tracks(name("gone")))
	require.Len(t, s.references(name("b")), 2)

	shared := s.share()
	s.set(name("b"), referring("b"))
	s.set(name("c1"), nil)
	require.Equal(t, []int{1}, s.affected(name("b")))
	require.False(t, s.needs(name("a")))
	require.False(t, s.tracks(name("gone")))
	require.Len(t, shared.Tables, 3)
	require.Len(t, shared.Table(name("b")).ForeignKeys, 2)
}

func TestIdleTablesAreLeftAlone(t *testing.T) {
	r := newFilesReader(t, Watch{Columns: []string{"id"}})
	for i := range 100 {
		table := referring(fmt.Sprint("idle", i))
		table.Ahead = i == 0
		r.tracker.set(table.Name, table)
	}
	passLiveRead := func() *Catalog {
		r.tracker.aheadUntil = Point{"log.1", 4}
		require.NoError(t, r.tracker.pass(r.tracker.aheadUntil))
		return r.tracker.share()
	}
	before, after := r.tracker.share(), passLiveRead()
	for key, table := range before.Tables {
		require.Equal(t, table.Name.Table != "idle0", table == after.Tables[key], key)
		require.False(t, after.Tables[key].Ahead)
	}
	require.Same(t, after, passLiveRead())
}

func TestFirstRowsOfManyTablesMakeFewCatalogs(t *testing.T) {
	s := newTableSet(&Catalog{Tables: map[string]*Table{}}, nil)
	s.signings = rate.NewLimiter(0, signingBurst)
	for i := range 100 {
		table := referring(fmt.Sprint("t", i))
		s.set(table.Name, table)
	}
	catalogs := map[*Catalog]bool{}
	for _, table := range s.share().Tables {
		s.sign(table, 7)
		catalogs[s.share()] = true
	}
	require.Len(t, catalogs, signingBurst)

	s.set(referring("t0").Name, nil)
	require.Len(t, s.share().Tables, 99, "any other change is shared at once")
	for _, table := range s.share().Tables {
		require.EqualValues(t, 7, table.Signature)
	}
}

// BenchmarkTableMap maps a table that the server has opened again, as it does all the time with many tables.
func BenchmarkTableMap(b *testing.B) {
	for _, tables := range []int{500, 5000} {
		b.Run(fmt.Sprint("tables=", tables), func(b *testing.B) {
			t := newFilesReader(b, Watch{Columns: []string{"id"}}).tracker
			watches := t.watches
			for i := range tables {
				table := referring(fmt.Sprint("idle", i), "parent")
				t.set(table.Name, table)
				watches = append(watches, Watch{Tables: Pattern{table.Name}})
			}
			t.tableSet = newTableSet(t.share(), watches)
			for b.Loop() {
				t.generation++
				require.NoError(b, t.mapTable(filesMap))
			}
		})
	}
}
