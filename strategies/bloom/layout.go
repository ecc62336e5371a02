package bloom

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"math"
	"math/bits"
	"regexp"
	"slices"
	"strconv"

	"github.com/cespare/xxhash/v2"

	"github.com/cachecanal/cachecanal/internal/glob"
)

const (
	// groups is how many hash slots a filter is spread over. All that concerns one item is in one group.
	groups = 16
	// maxShardBits keeps each bitmap under the 10 KB at which a string counts as a big key.
	maxShardBits = 8 << 10 * 8
	// minCells evens out a small filter, whose items do not split evenly between its groups.
	minCells = 1024
	// MaxBytes is the largest filter. Setting it up holds Redis for some tens of milliseconds at a time.
	MaxBytes = 1 << 30
	// DefaultErrorRate costs 9.6 bits an item.
	DefaultErrorRate = 0.01
	minErrorRate     = 1e-9
)

// Options describe a filter to build.
type Options struct {
	// Capacity is how many items it can hold at ErrorRate. Past that it lets more absent ones through.
	Capacity int
	// ErrorRate is the share of absent items that get "maybe". The default is [DefaultErrorRate].
	ErrorRate float64
	// Counting allows [Filter.Remove], for four times the memory.
	Counting bool
	// Pattern, if set, is a regular expression for the items that the filter speaks for. Any other gets "maybe".
	Pattern string
	// Exclude has patterns, with * and ?, for further items that get "maybe".
	Exclude []string
	// Expiring filters answer "maybe" except while [Generation.Vouch] says otherwise.
	Expiring bool
	// Owner is any text by which builders tell each other's filters apart. [Status] gives it back.
	Owner string
}

// layout is one generation's shape. Its JSON is stored in each group's seal.
type layout struct {
	ID       string `json:"id"`
	Capacity int    `json:"capacity"`
	// Shards is the number of bitmaps in a group, and Cells that of the cells in each. A cell has Width bits.
	Shards  int      `json:"shards"`
	Cells   int      `json:"cells"`
	Width   int      `json:"width"`
	Hashes  int      `json:"hashes"`
	Pattern string   `json:"pattern,omitempty"`
	Exclude []string `json:"exclude,omitempty"`
	Owner   string   `json:"owner,omitempty"`

	text    string
	pattern *regexp.Regexp
}

// Validate returns what is wrong with the options.
func (o Options) Validate() error {
	_, err := o.layout()
	return err
}

func (o Options) layout() (*layout, error) {
	rate := cmp.Or(o.ErrorRate, DefaultErrorRate)
	if !(rate >= minErrorRate && rate <= 0.5) {
		return nil, fmt.Errorf("the error rate is %g; fix: give a share from %g to 0.5, such as 0.01", rate, minErrorRate)
	}
	if o.Capacity < 1 {
		return nil, fmt.Errorf("the capacity is %d; fix: give the number of items that the filter is to hold", o.Capacity)
	}
	l := layout{
		ID: rand.Text()[:10], Capacity: o.Capacity, Width: 1, Hashes: int(math.Round(-math.Log2(rate))),
		Pattern: o.Pattern, Exclude: o.Exclude, Owner: o.Owner,
	}
	if o.Counting {
		l.Width = 4
	}
	// This is the size at which a whole number of hashes gives the rate.
	cells := -float64(l.Hashes) * float64(o.Capacity) / math.Log1p(-math.Pow(rate, 1/float64(l.Hashes)))
	if size := cells * float64(l.Width) / 8; size > MaxBytes {
		return nil, fmt.Errorf("%d items at an error rate of %g take %.0f MiB, and %d is the most; fix: allow a higher error rate",
			o.Capacity, rate, size/(1<<20), MaxBytes>>20)
	}
	l.Shards = int(math.Ceil(cells * float64(l.Width) / groups / maxShardBits))
	l.Cells = max(int(math.Ceil(cells/groups/float64(l.Shards))), minCells)
	text, _ := json.Marshal(l)
	return parseLayout(string(text))
}

// parseLayout returns nil for no text.
func parseLayout(text string) (*layout, error) {
	if text == "" {
		return nil, nil
	}
	l := &layout{text: text}
	err := json.Unmarshal([]byte(text), l)
	if err != nil || l.Shards < 1 || l.Shards > 2*MaxBytes*8/groups/maxShardBits || l.Cells < 1 || l.Hashes < 1 || l.Hashes > 64 {
		return nil, fmt.Errorf("the filter's description %.80q is damaged; fix: delete its keys and build it again", text)
	}
	if l.Pattern != "" {
		if l.pattern, err = regexp.Compile(l.Pattern); err != nil {
			return nil, fmt.Errorf("the filter's pattern: %w", err)
		}
	}
	return l, nil
}

func (l *layout) String() string {
	if l == nil {
		return ""
	}
	return l.text
}

func (l *layout) speaksFor(item string) bool { return l.pattern == nil || l.pattern.MatchString(item) }

func (l *layout) excludes(item string) bool {
	return slices.ContainsFunc(l.Exclude, func(pattern string) bool { return glob.Match(pattern, item) })
}

func (l *layout) shardKey(seal string, shard int) string {
	return seal + ":" + l.ID + ":" + strconv.Itoa(shard)
}

func (l *layout) shardKeys(seal string) (keys []string) {
	for shard := 0; l != nil && shard < l.Shards; shard++ {
		keys = append(keys, l.shardKey(seal, shard))
	}
	return keys
}

func groupOf(item string) int { return int(xxhash.Sum64String(item) % groups) }

// locate appends the item's cells, as BITFIELD writes them, and returns the shard that they are in.
func (l *layout) locate(cells []any, item string) (_ []any, shard int) {
	state := xxhash.Sum64String(item)
	below := func(limit int) int { // SplitMix64
		state += 0x9e3779b97f4a7c15
		z := (state ^ state>>30) * 0xbf58476d1ce4e5b9
		z = (z ^ z>>27) * 0x94d049bb133111eb
		high, _ := bits.Mul64(z^z>>31, uint64(limit))
		return int(high)
	}
	shard = below(l.Shards)
	for range l.Hashes {
		cells = append(cells, below(l.Cells)*l.Width)
	}
	return cells, shard
}
