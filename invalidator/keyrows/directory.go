package keyrows

import (
	"cmp"
	"hash/crc32"
	"hash/maphash"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/cachecanal/cachecanal/canal"
)

// maxGuesses is how many tables are asked about a key before all the others are.
const maxGuesses = 3

// directory guesses which of many tables has a row, from a sample of each. It knows the sampled rows themselves, and
// learns whether the rest are spread by ranges of a column, or by a remainder of it or of its CRC32. A guess decides
// only which table is asked first. It can be shared between goroutines.
type directory struct {
	mu      sync.Mutex
	samples map[canal.TableName]*sample
	// guide is nil when the samples have changed.
	guide *guide
}

// sample sums up the first rows of a table.
type sample struct {
	table canal.TableName
	// whole is set if the table had no more rows.
	whole bool
	// spellings has a hash of each row, and columns an element for each column unless there was no row.
	spellings []uint64
	columns   []columnSample
}

type columnSample struct {
	least, most string
	// strides has an element for each of numberings.
	strides [len(numberings)]stride
}

// stride says that the numbers are all first plus a multiple of step. With only one number, step is zero.
type stride struct{ first, step uint64 }

// numberings are the usual ways to make a number of a shard key.
var numberings = [...]func(text string) uint64{
	func(text string) uint64 {
		n, _ := strconv.ParseUint(text, 10, 64)
		return n
	},
	func(text string) uint64 { return uint64(crc32.ChecksumIEEE([]byte(text))) },
}

// byValue orders whole numbers that are not negative, and texts of one length such as dates.
func byValue(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) }

var spellingSeed = maphash.MakeSeed()

func newSample(table canal.TableName, rows []canal.Row, whole bool, spelling func(canal.Row) string) *sample {
	s := &sample{table: table, whole: whole}
	for i, row := range rows {
		s.spellings = append(s.spellings, maphash.String(spellingSeed, spelling(row)))
		for column, value := range row {
			text := string(value.Text)
			if i == 0 {
				s.columns = append(s.columns, columnSample{least: text, most: text})
			}
			c := &s.columns[column]
			if byValue(text, c.least) < 0 {
				c.least = text
			} else if byValue(text, c.most) > 0 {
				c.most = text
			}
			for n, number := range numberings {
				if i == 0 {
					c.strides[n].first = number(text)
				}
				c.strides[n].add(number(text))
			}
		}
	}
	return s
}

// add makes step the greatest common divisor of the distances from first.
func (s *stride) add(number uint64) {
	for distance := max(number, s.first) - min(number, s.first); distance != 0; {
		s.step, distance = distance, s.step%distance
	}
}

func (d *directory) add(s *sample) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.samples[s.table], d.guide = s, nil
}

// sampleOf returns nil for a table that has not been sampled.
func (d *directory) sampleOf(table canal.TableName) *sample {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.samples[table]
}

// keep forgets all other tables.
func (d *directory) keep(tables map[canal.TableName]int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	before := len(d.samples)
	maps.DeleteFunc(d.samples, func(name canal.TableName, _ *sample) bool {
		_, kept := tables[name]
		return !kept
	})
	if len(d.samples) < before {
		d.guide = nil
	}
}

// guess returns the tables that are likely to have a row with these values, the likeliest first.
func (d *directory) guess(values canal.Row, spelling string) (tables []canal.TableName) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.guide == nil {
		d.guide = newGuide(slices.Collect(maps.Values(d.samples)))
	}
	likely := []*sample{d.guide.bySpelling[maphash.String(spellingSeed, spelling)]}
	for _, pattern := range d.guide.patterns {
		likely = append(likely, pattern(values)...)
	}
	for _, s := range likely {
		if s != nil && len(tables) < maxGuesses && !slices.Contains(tables, s.table) {
			tables = append(tables, s.table)
		}
	}
	return tables
}

// guide is what all the samples show together.
type guide struct {
	bySpelling map[uint64]*sample
	// patterns each give the tables in which a row would be, if the tables are spread in one way.
	patterns []func(values canal.Row) []*sample
}

func newGuide(samples []*sample) *guide {
	g := &guide{bySpelling: map[uint64]*sample{}}
	samples = slices.DeleteFunc(samples, func(s *sample) bool { return len(s.columns) == 0 })
	if len(samples) == 0 {
		return g
	}
	for _, s := range samples {
		for _, spelling := range s.spellings {
			g.bySpelling[spelling] = s
		}
	}
	for column := range samples[0].columns {
		for numbering := range numberings {
			g.learnRemainders(samples, column, numbering)
		}
	}
	for column := range samples[0].columns {
		g.learnRanges(samples, column)
	}
	return g
}

// learnRemainders takes the commonest step for the modulus. The number of tables would not do, since a glob also
// names strays such as an archive.
func (g *guide) learnRemainders(samples []*sample, column, numbering int) {
	votes, modulus := map[uint64]int{}, uint64(0)
	for _, s := range samples {
		if step := s.columns[column].strides[numbering].step; step > 0 {
			votes[step]++
			if votes[step] > votes[modulus] {
				modulus = step
			}
		}
	}
	if modulus == 0 {
		return
	}
	byRemainder := map[uint64][]*sample{}
	for _, s := range samples {
		if stride := s.columns[column].strides[numbering]; stride.step%modulus == 0 {
			byRemainder[stride.first%modulus] = append(byRemainder[stride.first%modulus], s)
		}
	}
	maps.DeleteFunc(byRemainder, func(_ uint64, sharing []*sample) bool { return len(sharing) > maxGuesses })
	g.patterns = append(g.patterns, func(values canal.Row) []*sample {
		return byRemainder[numberings[numbering](string(values[column].Text))%modulus]
	})
}

// learnRanges adds a pattern if few samples overlap. A sample need not start where its table's range does, so a value
// between two samples can be in either table.
func (g *guide) learnRanges(samples []*sample, column int) {
	sorted := slices.SortedFunc(slices.Values(samples), func(a, b *sample) int { return byValue(a.columns[column].least, b.columns[column].least) })
	overlaps := 0
	for i, next := range sorted[1:] {
		if byValue(sorted[i].columns[column].most, next.columns[column].least) >= 0 {
			overlaps++
		}
	}
	if 2*overlaps > len(sorted) {
		return
	}
	g.patterns = append(g.patterns, func(values canal.Row) []*sample {
		at, found := slices.BinarySearchFunc(sorted, string(values[column].Text), func(s *sample, text string) int { return byValue(s.columns[column].least, text) })
		if found {
			return sorted[at : at+1]
		}
		return sorted[max(at-1, 0):min(at+1, len(sorted))]
	})
}
