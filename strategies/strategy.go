package strategies

import (
	"context"
	"slices"
	"sync"
)

// Strategy is an order of cache and database operations. To write your own, start from one of these, replace Fill
// or Write, and check it with the simtest package. It holds no state, so caches can share one.
type Strategy struct {
	// Name identifies the strategy in the simulator.
	Name string
	// Daemon says that the strategy counts on `cachecanal run` to delete the keys of each committed change.
	// The simulator then runs a model of the daemon beside it.
	Daemon bool
	// Leased says that Fill is [Lease]'s, which never caches a row that was loaded before a delete. Tags and
	// MaxStaleness rest on that.
	Leased bool
	// Fill is the read path after a miss. Its error is the caller's, so it should return only Load's.
	Fill func(ctx context.Context, miss *Miss) error
	// Write is the write path. It must call Run.
	Write func(ctx context.Context, update *Update)
}

// All returns every strategy with its default settings, from the least safe to the safest.
func All() []Strategy {
	return []Strategy{
		DBThenSet(), SetThenDB(), DeleteThenDB(), DoubleDelete(DoubleDeleteOptions{}),
		DBThenDelete(), DoubleCheckedLock(nil), Binlog(), Lease(),
	}
}

// DBThenSet updates the row, then caches the value given to [Change.Set], and deletes keys that were given none.
//
// It is unsafe. Two writers can reach the cache in the opposite order to the database, and the older value stays
// until its TTL. So does a racing reader's, and the one that a writer leaves by dying between its two steps.
func DBThenSet() Strategy {
	return Strategy{Name: "db-then-set", Fill: cacheAside, Write: func(ctx context.Context, u *Update) {
		var set newValues
		u.OnSet = set.add
		if !u.Run(ctx) || u.Store.Set(ctx, set.entries) != nil {
			set.entries = nil
		}
		_ = u.Store.Delete(ctx, set.keysWithout(u.Keys()))
	}}
}

// SetThenDB caches the value given to [Change.Set] at once, ahead of the row, and deletes keys that were given none.
//
// It is unsafe in every way that [DBThenSet] is, and also serves values that may never be committed.
func SetThenDB() Strategy {
	return Strategy{Name: "set-then-db", Fill: cacheAside, Write: func(ctx context.Context, u *Update) {
		var set newValues
		u.OnSet = func(entry Entry) {
			if entry.Value != nil && u.Store.Set(ctx, []Entry{entry}) != nil {
				entry.Value = nil
			}
			set.add(entry)
		}
		if !u.Run(ctx) {
			set.entries = nil
		}
		_ = u.Store.Delete(ctx, set.keysWithout(u.Keys()))
	}}
}

// DeleteThenDB deletes the keys, then updates the row. Keys that the update adds are deleted after it.
//
// It is unsafe. Any read between the delete and the commit caches the old row until its TTL.
func DeleteThenDB() Strategy {
	return Strategy{Name: "delete-then-db", Fill: cacheAside, Write: func(ctx context.Context, u *Update) {
		known := u.Keys()
		_ = u.Store.Delete(ctx, known)
		u.Run(ctx)
		_ = u.Store.Delete(ctx, u.Keys()[len(known):])
	}}
}

// DBThenDelete updates the row, then deletes the keys. It is the usual cache-aside.
//
// It is unsafe. A reader that loads before the commit and fills after the delete caches the old row until its TTL,
// and a writer that dies before its delete leaves it there.
func DBThenDelete() Strategy {
	return Strategy{Name: "db-then-delete", Fill: cacheAside, Write: updateThenDelete}
}

// Binlog only updates the row. The daemon deletes the keys, retries until that works, and deletes again after its
// second_delete, so no crash or lost delete leaves a stale value.
//
// A reader that stalls for longer than second_delete between its load and its fill still does. Until the daemon's
// delete arrives, even the writer reads the old value.
func Binlog() Strategy {
	return Strategy{Name: "binlog", Daemon: true, Fill: cacheAside, Write: func(ctx context.Context, u *Update) {
		u.Run(ctx)
	}}
}

// cacheAside loads and then sets, whatever has happened to the key in between.
func cacheAside(ctx context.Context, m *Miss) error {
	entries, err := m.Load(ctx, m.Keys())
	_ = m.Store.Set(ctx, entries)
	return err
}

func updateThenDelete(ctx context.Context, u *Update) {
	u.Run(ctx)
	_ = u.Store.Delete(ctx, u.Keys())
}

// newValues collects the last value that an update gave for each key.
type newValues struct {
	mu      sync.Mutex
	entries []Entry
	has     map[string]bool
}

func (n *newValues) add(entry Entry) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.has == nil {
		n.has = map[string]bool{}
	}
	if n.has[entry.Key] = entry.Value != nil; entry.Value != nil {
		n.entries = append(n.entries, entry)
	}
}

// keysWithout returns the keys that have no new value, which is all of them once entries has been dropped.
func (n *newValues) keysWithout(keys []string) []string {
	return slices.DeleteFunc(keys, func(key string) bool { return n.entries != nil && n.has[key] })
}
