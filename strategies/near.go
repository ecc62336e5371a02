package strategies

import (
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"
)

// The near tier copies what reads find in Redis, and drops each copy when Redis says that its key was written. So a copy is
// what Redis held when the link was last shown alive, and is served only for a while after that.

const (
	// linkLife is how long copies are served after the link was last shown alive.
	linkLife = time.Second
	// nearLife bounds a copy's life, since SWAPDB sends no notice.
	nearLife       = time.Minute
	leastNearBytes = 4 << 10
)

// near is one cache's tier.
type near struct {
	env  *Env
	born time.Time
	// entries has the copies, and an empty entry for each of their tags.
	entries weighted[*nearEntry]
	// notices show a read that a notice has overtaken its reply.
	notices counters
	// epoch grows whenever notices may have been missed, which voids all earlier copies.
	epoch atomic.Uint64
	// beat is the latest proof that the link is alive, or nil.
	beat atomic.Pointer[beat]
	link nearLink
}

// beat says that the notice of every write before a time has been dealt with.
type beat struct {
	at       time.Time
	number   uint64
	prefixes prefixes
	// lags, under MaxStaleness, were read before that was shown.
	lags Lags
}

type nearEntry struct {
	epoch uint64
	// stored is nil for a tag.
	stored []byte
	// decoded is a *T, once a hit has made one that can be shared.
	decoded atomic.Value
	// tags are the entries that its tags had before it was read. A notice of a tag removes that.
	tags []*nearEntry
	// expires counts from born.
	expires time.Duration
	// It is within MaxStaleness until either passes: the first counts from born, and the second is in Unix nanoseconds.
	freshUntil, freshUntilWall atomic.Int64
}

// newNear takes the size of a decoded value that is kept, or -1 if none is.
func newNear(e *Env, tracker Tracker, decodedSize int) *near {
	n := &near{env: e, born: e.Runtime.Now()}
	n.entries = newWeighted(e, e.options.NearBytes, func(key string, entry *nearEntry) int {
		if decodedSize < 0 {
			return len(key) + len(entry.stored)
		}
		return len(key) + 2*len(entry.stored) + decodedSize
	})
	n.link.init(n, tracker)
	return n
}

// elapsed goes by both clocks: the monotonic one stops while the machine is suspended, and the other can be set back.
func elapsed(since, now time.Time) time.Duration {
	return max(now.Sub(since), time.Duration(now.UnixNano()-since.UnixNano()))
}

// find returns the key's copy, if it may be served.
func (n *near) find(key string, tags []string) *nearEntry {
	// The beat comes first. It speaks only for the copies that are still there after it.
	now, b := n.env.Runtime.Now(), n.beat.Load()
	if b == nil || elapsed(b.at, now) >= linkLife {
		return nil
	}
	entry, found := n.entries.GetIfPresent(key)
	if !found || entry.stored == nil || entry.epoch != n.epoch.Load() || len(entry.tags) != len(tags) {
		return nil
	}
	for i, tag := range tags {
		if present, _ := n.entries.GetIfPresent(tag); present != entry.tags[i] {
			return nil
		}
	}
	age := now.Sub(n.born)
	if age >= entry.expires {
		return nil
	}
	if n.env.options.MaxStaleness > 0 && (int64(age) > entry.freshUntil.Load() || now.UnixNano() > entry.freshUntilWall.Load()) {
		lag, err := b.lags(key, tags)
		if err != nil || elapsed(b.at, now)+lag > n.env.options.MaxStaleness {
			return nil
		}
		n.vouch(entry, b.at, lag)
	}
	return entry
}

// vouch notes that the entry is what Redis held at some time, with the daemon that far behind.
func (n *near) vouch(entry *nearEntry, at time.Time, lag time.Duration) {
	until := at.Add(n.env.options.MaxStaleness - lag)
	entry.freshUntil.Store(int64(until.Sub(n.born)))
	entry.freshUntilWall.Store(until.UnixNano())
}

// ticket is taken before a read of Redis, to tell afterwards whether its replies may be kept.
type ticket struct {
	epoch   uint64
	sent    time.Time
	notices []uint64
	tags    []*nearEntry
}

// expect returns nil if no notice would come for these keys.
func (n *near) expect(keys, tags []string) *ticket {
	epoch := n.epoch.Load()
	b := n.beat.Load()
	if tracked := b != nil && b.prefixes.cover(keys) && b.prefixes.cover(tags); !n.link.use(tracked, keys, tags) {
		return nil
	}
	t := &ticket{epoch: epoch, sent: n.env.Runtime.Now(), notices: make([]uint64, len(keys))}
	for i, key := range keys {
		t.notices[i] = n.notices.of(key).Load()
	}
	for _, tag := range tags {
		entry, _ := n.entries.SetIfAbsent(strings.Clone(tag), &nearEntry{})
		t.tags = append(t.tags, entry)
	}
	return t
}

// keep copies the values and cached misses that were read under a ticket.
func (n *near) keep(t *ticket, keys []string, found []Finding) {
	for i, finding := range found {
		life, kind := nearLife, KindOf(finding.Value)
		if finding.LeftUnknown != nil {
			_ = n.env.report("near", fmt.Errorf("key %q is not kept, since its TTL is not known: %w", keys[i], finding.LeftUnknown))
		}
		if finding.Left != 0 {
			life = min(life, finding.Left)
		}
		if finding.Left != 0 && kind == KindValue { // Only a read of Redis starts an early refresh.
			life = min(life, finding.Left-n.env.options.EarlyRefresh)
		}
		if finding.Value == nil || kind != KindValue && kind != KindMiss || finding.LagUnknown != nil || life <= 0 {
			continue
		}
		entry := &nearEntry{epoch: t.epoch, stored: finding.Value, tags: t.tags, expires: t.sent.Sub(n.born) + life}
		n.vouch(entry, t.sent, finding.Lag)
		// Under the key's lock, so that evict either has counted by now or removes the copy afterwards.
		// The key is cloned, since it may be a piece of a large string.
		n.entries.Compute(strings.Clone(keys[i]), func(*nearEntry, bool) (*nearEntry, otter.ComputeOp) {
			if n.notices.of(keys[i]).Load() != t.notices[i] {
				return nil, otter.CancelOp
			}
			return entry, otter.WriteOp
		})
	}
}

// evict takes a notice. One with no keys is for all.
func (n *near) evict(keys []string) {
	if len(keys) == 0 {
		n.epoch.Add(1)
		n.entries.InvalidateAll()
	}
	for _, key := range keys {
		n.notices.of(key).Add(1)
		n.entries.Invalidate(key)
	}
}
