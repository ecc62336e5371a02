package discover

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/cachecanal/cachecanal/internal/mark"
	"github.com/cachecanal/cachecanal/invalidator/redisstore"
)

// sampler keeps the keys whose names have the lowest hashes. That is a random sample, and the same one in whatever
// order the keys come. SCAN's own order changes each time that Redis starts.
type sampler struct {
	limit int
	kept  []sampled
	// ceiling is the highest hash that can still be kept, once full is set.
	ceiling uint64
	full    bool
	offered int
}

type sampled struct {
	hash   uint64
	name   string
	master *redisstore.Master
}

func (s *sampler) offer(name string, master *redisstore.Master) {
	s.offered++
	if hash := xxhash.Sum64String(name); !s.full || hash <= s.ceiling {
		s.kept = append(s.kept, sampled{hash, name, master})
		if len(s.kept) >= 2*s.limit {
			s.trim()
		}
	}
}

func (s *sampler) trim() {
	slices.SortFunc(s.kept, func(a, b sampled) int {
		if a.hash != b.hash {
			return cmp.Compare(a.hash, b.hash)
		}
		return cmp.Or(cmp.Compare(a.name, b.name), cmp.Compare(a.master.Addr, b.master.Addr))
	})
	// SCAN can repeat a key, and two shards of a ring can hold one.
	s.kept = slices.CompactFunc(s.kept, func(a, b sampled) bool { return a.name == b.name })
	if len(s.kept) > s.limit {
		s.kept = s.kept[:s.limit]
		s.ceiling, s.full = s.kept[s.limit-1].hash, true
	}
}

// result returns the sample in order of hash, so that its first keys are a random sample too.
func (s *sampler) result() (keys []key, total int) {
	s.trim()
	for _, k := range s.kept {
		keys = append(keys, newKey(k.name, k.master))
	}
	if !s.full {
		return keys, len(keys)
	}
	return keys, s.offered
}

// sample lists every key, and returns at most limit of them and how many there are.
func (c *cache) sample(ctx context.Context, limit int, onScan func(int64, time.Duration)) (keys []key, total int, err error) {
	size, err := c.Store.Size(ctx)
	if err != nil {
		return nil, 0, err
	}
	if onScan != nil {
		onScan(size, time.Duration(size/scanRate)*time.Second)
	}
	s := sampler{limit: limit}
	err = c.Store.Scan(ctx, "", redisstore.Pace(scanRate, scanStep), func(master *redisstore.Master, names []string) error {
		for _, name := range names {
			if name != "" && len(name) <= maxKeyBytes && !strings.HasPrefix(name, mark.Prefix) {
				s.offer(name, master)
			}
		}
		return nil
	})
	keys, total = s.result()
	return keys, total, withFix(err)
}
