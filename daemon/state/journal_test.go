package state

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/invalidator/core"
	"github.com/cachecanal/cachecanal/invalidator/rules"
)

func tableKey(i int) string { return fmt.Sprintf("`shop`.`t%04d`", i) }

func newTable(i, columns int) *canal.Table {
	return &canal.Table{
		Name:    canal.TableName{Database: "shop", Table: fmt.Sprintf("t%04d", i)},
		Columns: slices.Repeat([]canal.Column{{Name: "id", Type: "int"}}, columns),
	}
}

// many returns the stored checkpoint with this many more tables, and a rule for each.
func many(t testing.TB, tables int) *core.Checkpoint {
	c, err := Read(filepath.Join("testdata", "v1"), "default")
	require.NoError(t, err)
	c.Exclude = map[string][]string{}
	for i := range tables {
		key := tableKey(i)
		c.Source.Catalog.Tables[key] = newTable(i, 10)
		c.Shapes[key], c.Columns[key], c.Exclude[key] = [][]rules.Shape{{{Kind: canal.KindInteger}}}, nil, []string{"x"}
	}
	return c
}

// edited returns the next checkpoint, as the daemon makes it: what changes is a copy.
func edited(c *core.Checkpoint, edit func(tables map[string]*canal.Table)) *core.Checkpoint {
	next := *c
	next.Source.Position.Offset++
	if edit != nil {
		catalog := *c.Source.Catalog
		catalog.Tables = maps.Clone(catalog.Tables)
		edit(catalog.Tables)
		next.Source.Catalog = &catalog
	}
	return &next
}

func signed(c *core.Checkpoint, i int) *core.Checkpoint {
	return edited(c, func(tables map[string]*canal.Table) {
		tables[tableKey(i)] = seen{Signature: uint32(c.Source.Position.Offset)}.in(tables[tableKey(i)])
	})
}

func altered(c *core.Checkpoint, i, columns int) *core.Checkpoint {
	return edited(c, func(tables map[string]*canal.Table) { tables[tableKey(i)] = newTable(i, columns) })
}

func requireSaved(t *testing.T, path string, want *core.Checkpoint) {
	t.Helper()
	got, err := Read(path, "default")
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func journals(t testing.TB, path string) []string {
	found, err := filepath.Glob(filepath.Join(path, journalPrefix+"*"))
	require.NoError(t, err)
	return found
}

func readFile(t testing.TB, path ...string) []byte {
	text, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return text
}

// restart gives the directory to a new daemon.
func restart(t *testing.T, old *Dir) (*Dir, *core.Checkpoint) {
	require.NoError(t, old.Close())
	dir := lock(t, old.path)
	c, err := dir.Read()
	require.NoError(t, err)
	return dir, c
}

func TestASaveWritesOnlyWhatChanged(t *testing.T) {
	written := func(tables int) (sizes []int) {
		path, c := t.TempDir(), many(t, tables)
		dir := lock(t, path)
		require.NoError(t, dir.Save(c))
		dir, c = restart(t, dir)
		journal := journals(t, path)
		for _, c := range []*core.Checkpoint{edited(c, nil), signed(c, 7), altered(signed(c, 7), 8, 11)} {
			before := len(readFile(t, journal[0]))
			require.NoError(t, dir.Save(c))
			requireSaved(t, path, c)
			require.Equal(t, journal, journals(t, path))
			sizes = append(sizes, len(readFile(t, journal[0]))-before+len(readFile(t, path, FileName)))
		}
		return sizes
	}
	few := written(500)
	require.InDeltaSlice(t, few, written(5000), 20)
	require.InDelta(t, few[0], few[1], 80, "a table's first row does not write its columns again")
}

func TestEveryChangeIsReadBack(t *testing.T) {
	path, c, random := t.TempDir(), many(t, 60), rand.New(rand.NewPCG(1, 2))
	dir, files := lock(t, path), map[string]bool{}
	for step := range 150 {
		i := 1 + random.IntN(70)
		key := tableKey(i)
		switch choice := random.IntN(7); {
		case choice == 0:
			c = edited(c, func(tables map[string]*canal.Table) { delete(tables, key) })
		case choice == 1 && c.Source.Catalog.Tables[key] != nil:
			c = signed(c, i)
		case choice == 2:
			c = edited(c, nil)
			c.Source = c.Source.Rewind(c.Source.Position)
		case choice == 3:
			c = edited(c, nil)
			c.Shapes, c.Columns, c.Exclude = maps.Clone(c.Shapes), maps.Clone(c.Columns), maps.Clone(c.Exclude)
			c.Shapes[key], c.Columns[key] = [][]rules.Shape{{{Width: step}}}, []string{fmt.Sprint(step)}
			delete(c.Exclude, key)
		case choice == 4 && step > 0:
			dir, c = restart(t, dir)
		default:
			c = altered(c, i, 1+random.IntN(100))
		}
		require.NoError(t, dir.Save(c))
		requireSaved(t, path, c)
		require.Len(t, journals(t, path), 1)
		files[journals(t, path)[0]] = true
	}
	require.Greater(t, len(files), 1, "the journal grows without bound")
}

func TestALargeCheckpointOfVersion1IsMigrated(t *testing.T) {
	path, want := t.TempDir(), many(t, 100)
	body, err := json.Marshal(want)
	require.NoError(t, err)
	text := fmt.Appendf(nil, `{"version":1,"pipeline":"default","crc32":%d,"checkpoint":%s}`, crc32.ChecksumIEEE(body), body)
	require.NoError(t, os.WriteFile(filepath.Join(path, FileName), text, 0o600))
	dir, c := restart(t, lock(t, path))
	require.Equal(t, want, c)
	require.NoError(t, dir.Save(c))
	require.Len(t, journals(t, path), 1)
	requireSaved(t, path, want)
}

func TestADamagedJournalIsADamagedCheckpoint(t *testing.T) {
	for name, damage := range map[string]func(file string, text []byte) error{
		"missing":   func(file string, _ []byte) error { return os.Remove(file) },
		"cut short": func(file string, text []byte) error { return os.WriteFile(file, text[:len(text)-1], 0o600) },
		"changed": func(file string, text []byte) error {
			return os.WriteFile(file, bytes.Replace(text, []byte("t0007"), []byte("t9007"), 1), 0o600)
		},
	} {
		path, c := t.TempDir(), many(t, 100)
		dir := lock(t, path)
		require.NoError(t, dir.Save(c))
		file := journals(t, path)[0]
		require.NoError(t, damage(file, readFile(t, file)))
		if name == "changed" { // Only a start reads the journal. The others are mended by the daemon that is running.
			_, err := dir.Read()
			require.ErrorIs(t, err, ErrDamaged)
		}
		got, err := Read(path, "default")
		require.ErrorIs(t, err, ErrDamaged, name)
		require.ErrorContains(t, err, filepath.Base(file))
		require.Nil(t, got, name)

		require.NoError(t, dir.Save(c))
		requireSaved(t, path, c)
		require.NoFileExists(t, file)
	}
}

// A crash between the journal's write and the checkpoint's leaves the same files.
func TestAnEarlierCheckpointIgnoresLaterLines(t *testing.T) {
	path, first := t.TempDir(), many(t, 100)
	dir := lock(t, path)
	require.NoError(t, dir.Save(first))
	earlier := readFile(t, path, FileName)
	for _, columns := range []int{30, 2} {
		next := altered(first, columns, columns)
		require.NoError(t, dir.Save(next))
		requireSaved(t, path, next)
		require.NoError(t, os.WriteFile(filepath.Join(path, FileName), earlier, 0o600))
		var got *core.Checkpoint
		dir, got = restart(t, dir)
		require.Equal(t, first, got)
	}
}

func TestAFailedSaveKeepsTheJournalOfTheCheckpointBefore(t *testing.T) {
	path, first := t.TempDir(), altered(many(t, 100), 1, 5)
	dir, file := lock(t, path), filepath.Join(path, FileName)
	require.NoError(t, dir.Save(first))
	require.NoError(t, os.Rename(file, file+".aside"))
	require.NoError(t, os.Mkdir(file, 0o700))
	last := altered(first, 1, 5000)
	require.Error(t, dir.Save(last))
	require.Error(t, dir.Save(last))
	require.Len(t, journals(t, path), 2)
	require.NoError(t, errors.Join(os.Remove(file), os.Rename(file+".aside", file)))
	requireSaved(t, path, first)
	require.NoError(t, dir.Save(last))
	requireSaved(t, path, last)
	require.Len(t, journals(t, path), 1)
}

func TestAReaderAlwaysGetsAWholeCheckpoint(t *testing.T) {
	path, c := t.TempDir(), many(t, 50)
	dir, done := lock(t, path), make(chan error, 1)
	// Each save changes a table that outweighs the others, so the journal is replaced all the time.
	columnsAt := func(offset uint64) int { return 1000 + int(offset%100) }
	save := func() error {
		c = altered(c, 0, columnsAt(c.Source.Position.Offset+1))
		return dir.Save(c)
	}
	require.NoError(t, save())
	go func() {
		var err error
		for i := 0; i < 100 && err == nil; i++ {
			err = save()
		}
		done <- err
	}()
	for len(done) == 0 {
		got, err := Read(path, "default")
		require.NoError(t, err)
		require.Len(t, got.Source.Catalog.Tables[tableKey(0)].Columns, columnsAt(got.Source.Position.Offset))
	}
	require.NoError(t, <-done)
}

func BenchmarkSave(b *testing.B) {
	for _, tables := range []int{500, 5000} {
		for _, firstRows := range []bool{false, true} {
			b.Run(fmt.Sprintf("tables=%d/first-rows=%t", tables, firstRows), func(b *testing.B) {
				dir, err := Lock(b.TempDir(), "default")
				require.NoError(b, err)
				defer dir.Close()
				c := many(b, tables)
				inTurn := []*core.Checkpoint{c, edited(c, nil)}
				if firstRows {
					inTurn[1] = signed(c, 0)
				}
				require.NoError(b, dir.Save(c))
				for i := 1; b.Loop(); i++ {
					require.NoError(b, dir.Save(inTurn[i%2]))
				}
			})
		}
	}
}

func TestViewsAreKeptWithAJournalAndWithout(t *testing.T) {
	for _, tables := range []int{0, 100} {
		path, c := t.TempDir(), many(t, tables)
		c.Exclude["other"] = []string{"x"}
		dir := lock(t, path)
		for _, views := range []map[string]string{{"a": "select 1", "hidden": ""}, {"a": "select 2", "b": ""}, {"b": "select 3"}} {
			c = edited(c, func(map[string]*canal.Table) {})
			c.Source.Catalog.Views = views
			require.NoError(t, dir.Save(c))
			requireSaved(t, path, c)
		}
		require.Len(t, journals(t, path), min(tables, 1))
	}
}
