// Package bigkeys finds the keys that are large enough to stall Redis, and the settings that make it fail when full.
package bigkeys

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/cachecanal/cachecanal/invalidator/redisstore"
	"github.com/cachecanal/cachecanal/invalidator/rules"
)

// Options say what is big.
type Options struct {
	// Bytes is the limit for a string, and Elements that for a collection.
	Bytes, Elements int64
	// Top is how many keys of each group are listed.
	Top int
	// Rate is in keys a second. Zero is no limit.
	Rate int
	// Owners tells whose a key is.
	Owners func(key string) []*rules.Template
	// KeepTags is for [MemoryNotes].
	KeepTags bool
	// OnStep, if set, is told how many keys have been measured.
	OnStep func(scanned int64)
}

// Key is a big key.
type Key struct {
	Key  string `json:"key"`
	Type string `json:"type"`
	// Size is in bytes for a string, and in elements for the rest.
	Size int64 `json:"size"`
	// Memory is Redis's estimate in bytes, or zero if it will not say.
	Memory int64  `json:"memory_bytes,omitempty"`
	Master string `json:"master"`
}

// Group is the big keys of one rule, largest first. Rule is empty for the keys of none.
type Group struct {
	Rule  string `json:"rule"`
	Count int64  `json:"count"`
	Keys  []Key  `json:"keys"`
}

// Result is all that was found, with the group that has the largest key first.
type Result struct {
	Version int      `json:"version"`
	Scanned int64    `json:"scanned"`
	Big     int64    `json:"big"`
	Groups  []*Group `json:"groups"`
	Notes   []string `json:"notes"`
}

// weight puts strings and collections in one order.
func (k Key) weight() int64 {
	const bytesPerElement = 32
	if k.Type == "string" {
		return k.Size
	}
	return cmp.Or(k.Memory, k.Size*bytesPerElement)
}

func largestFirst(a, b Key) int {
	return cmp.Or(cmp.Compare(b.weight(), a.weight()), cmp.Compare(a.Key, b.Key))
}

func (g *Group) trim(top int) {
	slices.SortFunc(g.Keys, largestFirst)
	g.Keys = slices.Compact(g.Keys)
	g.Keys = g.Keys[:min(len(g.Keys), top)]
}

// Find scans every master. It reads no value.
func Find(ctx context.Context, cache *redisstore.Store, options Options) (*Result, error) {
	result, groups := &Result{Version: 1, Groups: []*Group{}}, map[string]*Group{}
	reader := &redisstore.Reader{Store: cache, Grant: "use an account with +@read on every key"}
	err := cache.Scan(ctx, "*", redisstore.Pace(options.Rate, redisstore.ScanStep), func(master *redisstore.Master, names []string) error {
		big, err := measure(ctx, reader, master, names, options)
		for _, key := range big {
			rule := ""
			if owners := options.Owners(key.Key); len(owners) > 0 {
				rule = owners[0].Rule.Name
			}
			g := cmp.Or(groups[rule], &Group{Rule: rule})
			groups[rule], g.Count, g.Keys, result.Big = g, g.Count+1, append(g.Keys, key), result.Big+1
			if len(g.Keys) > 2*options.Top {
				g.trim(options.Top)
			}
		}
		result.Scanned += int64(len(names))
		if options.OnStep != nil {
			options.OnStep(result.Scanned)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	for g := range maps.Values(groups) {
		g.trim(options.Top)
		result.Groups = append(result.Groups, g)
	}
	slices.SortFunc(result.Groups, func(a, b *Group) int { return largestFirst(a.Keys[0], b.Keys[0]) })
	notes, err := MemoryNotes(ctx, cache, options.KeepTags)
	result.Notes = append([]string{}, notes...)
	return result, err
}

// measure returns the big ones of a master's keys.
func measure(ctx context.Context, reader *redisstore.Reader, master *redisstore.Master, names []string, options Options) (big []Key, _ error) {
	entries := make([]*redisstore.Entry, len(names))
	for i, name := range names {
		entries[i] = master.Entry(name)
	}
	if err := reader.Types(ctx, entries); err != nil {
		return nil, err
	}
	if err := reader.Sizes(ctx, entries); err != nil {
		return nil, err
	}
	entries = slices.DeleteFunc(entries, func(e *redisstore.Entry) bool {
		return e.Type == "string" && e.Size <= options.Bytes || e.Type != "string" && e.Size <= options.Elements
	})
	_ = reader.Memory(ctx, entries) // Some services disable MEMORY, and the list is whole without it.
	for _, e := range entries {
		if e.Type != redisstore.Missing {
			big = append(big, Key{e.Key(), e.Type, e.Size, e.Memory, master.Addr})
		}
	}
	return big, nil
}
