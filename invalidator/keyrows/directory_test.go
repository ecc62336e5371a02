package keyrows

import (
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/cachecanal/cachecanal/canal"
)

func TestADirectoryLearnsHowRowsAreSpread(t *testing.T) {
	const tables, rows = 50, 5000
	nameOf := func(table int) canal.TableName { return canal.TableName{Table: strconv.Itoa(table)} }
	spelling := func(row canal.Row) string { return fmt.Sprint(row) }
	for name, c := range map[string]struct {
		// place gives the text and the table of the i-th row. The first rows of each table are sampled.
		place   func(i int) (string, int)
		guesses int
	}{
		"remainders":                {func(i int) (string, int) { return strconv.Itoa(i), i % tables }, 1},
		"remainders in any order":   {func(i int) (string, int) { return strconv.Itoa(i), i * 7 % tables }, 1},
		"ranges":                    {func(i int) (string, int) { return strconv.Itoa(i), i * tables / rows }, 1},
		"ranges of every tenth id":  {func(i int) (string, int) { return strconv.Itoa(10 * i), i * tables / rows }, 1},
		"ranges sampled at the end": {func(i int) (string, int) { return strconv.Itoa(rows - i), i * tables / rows }, 2},
		"a row each, in any order":  {func(i int) (string, int) { return fmt.Sprint("name", i%tables), i * 7 % tables }, 1},
		"remainders of a text's CRC": {func(i int) (string, int) {
			text := fmt.Sprint("n", i)
			return text, int(crc32.ChecksumIEEE([]byte(text)) % tables)
		}, 1},
	} {
		rowOf := func(text string) canal.Row { return canal.Row{{Text: []byte("one tenant")}, {Text: []byte(text)}} }
		// Beside the shards are an empty table, and an archive with rows from anywhere.
		byTable := map[int][]canal.Row{-1: nil, -2: {rowOf("9000001"), rowOf("9000002")}}
		for i := range rows {
			text, table := c.place(i)
			byTable[table] = append(byTable[table], rowOf(text))
		}
		d := &directory{samples: map[canal.TableName]*sample{}}
		for table, all := range byTable {
			d.add(newSample(nameOf(table), all[:min(len(all), leastSampledRows)], false, spelling))
		}
		missed := 0
		for i := range rows {
			text, table := c.place(i)
			guesses := d.guess(rowOf(text), spelling(rowOf(text)))
			if !slices.Contains(guesses[:min(len(guesses), c.guesses)], nameOf(table)) {
				missed++
			}
		}
		assert.Zero(t, missed, name)
	}
}
