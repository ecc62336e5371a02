package redisstore

import (
	"context"

	"github.com/cachecanal/cachecanal/invalidator/target"
)

// Location is where one copy of a key, or of a hash's field, is cached. It is comparable.
type Location struct {
	Target target.Target
	// Shard is the server that holds it, in a ring. There, each server can have a copy of its own.
	Shard string
}

// Key returns the Redis key.
func (l Location) Key() string { return l.Target.Key() }

// Location returns the location of one of the master's keys.
func (m *Master) Location(key string) Location {
	if m.store.config.Mode == Ring {
		return Location{target.Key(key), m.Addr}
	}
	return Location{Target: target.Key(key)}
}

// Locations returns every place where the keys may be cached.
func (s *Store) Locations(ctx context.Context, keys ...string) (locations []Location, err error) {
	masters, err := s.Masters(ctx)
	if err != nil {
		return nil, err
	}
	if s.config.Mode != Ring {
		masters = masters[:1]
	}
	for _, key := range keys {
		for _, master := range masters {
			locations = append(locations, master.Location(key))
		}
	}
	return locations, nil
}

// Entry returns an entry for one of the master's keys, for a [Reader] to fill.
func (m *Master) Entry(key string) *Entry { return &Entry{Location: m.Location(key), client: m.Client} }

// Entries returns an entry for each location, for a [Reader] to fill.
func (s *Store) Entries(ctx context.Context, locations []Location) ([]*Entry, error) {
	t, err := s.connect(ctx)
	if err != nil {
		return nil, err
	}
	entries := make([]*Entry, len(locations))
	for i, location := range locations {
		e := &Entry{Location: location}
		entries[i] = e
		if t.cluster != nil {
			if e.client, err = t.cluster.MasterForKey(ctx, e.Key()); err != nil {
				return nil, s.Explain(s.config.Addrs[0], err)
			}
			continue
		}
		e.client = t.masters[0].Client
		for _, master := range t.masters {
			if master.Addr == location.Shard {
				e.client = master.Client
			}
		}
	}
	return entries, nil
}
