package monitor

import (
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/invalidator/rules"
	"github.com/cachecanal/cachecanal/invalidator/target"
)

// record is one thing that was done to some keys. It shares their memory with the job, and is never modified.
type record struct {
	at           time.Time
	stage        stage
	keys, failed []target.Target
	// largeTags are those of keys that were only begun.
	largeTags []target.Target
	// found were deleted for the patterns among keys, whose indexes are in foundBy.
	found   []target.Target
	foundBy []int32
	// origins, transactions, and plans or for a look-up its route, are those of a first delete.
	origins      []rules.Origin
	transactions []canal.Transaction
	plans        *rules.Plans
	route        *rules.Route
	// note names the fields of a stuck key.
	note  string
	bytes int
}

// history is the latest records, up to a size in bytes. It has no index: a question is rare, and reads it all.
type history struct {
	mu           sync.Mutex
	records      []*record
	bytes, limit int
	// since is the time after which nothing is missing.
	since time.Time
}

func (h *history) setLimit(bytes int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.limit = bytes
}

func (h *history) add(r *record) {
	const recordBytes, originBytes, transactionBytes, foundBytes = 264, 12, 48, 48
	r.bytes = recordBytes + (cap(r.keys)+len(r.failed))*target.Overhead + len(r.origins)*originBytes + len(r.transactions)*transactionBytes
	for _, key := range r.keys {
		r.bytes += len(key.Text)
	}
	for _, key := range r.found {
		r.bytes += len(key.Text) + foundBytes
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.records, h.bytes = append(h.records, r), h.bytes+r.bytes
	for h.bytes > h.limit && len(h.records) > 1 {
		h.bytes, h.since = h.bytes-h.records[0].bytes, h.records[0].at
		h.records[0], h.records = nil, h.records[1:]
	}
}

// after returns the records that are later than a time, oldest first, and the time since which none is missing.
func (h *history) after(t time.Time) ([]*record, time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	first, _ := slices.BinarySearchFunc(h.records, t, func(r *record, t time.Time) int { return r.at.Compare(t) })
	return slices.Clone(h.records[first:]), h.since
}

// draw returns up to count of the keys that transactions have named since a time, at random.
func (h *history) draw(since time.Time, count int) (keys []target.Target) {
	records, _ := h.after(since)
	records = slices.DeleteFunc(records, func(r *record) bool { return r.stage != stageFirst })
	for i := 0; i < count && len(records) > 0; i++ {
		r := records[rand.N(len(records))]
		switch key := r.keys[rand.N(len(r.keys))].Exact(); {
		case !key.Kind.NeedsNames():
			keys = append(keys, key)
		case len(r.found) > 0:
			keys = append(keys, r.found[rand.N(len(r.found))])
		}
	}
	slices.SortFunc(keys, target.Compare)
	return slices.Compact(keys)
}
