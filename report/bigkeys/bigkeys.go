// Package bigkeys finds the keys that are large enough to stall Redis, and the settings that make it fail when full.
package bigkeys

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/cachecanal/cachecanal/invalidator/redisstore"
	"github.com/cachecanal/cachecanal/invalidator/rules"
	"github.com/cachecanal/cachecanal/report/audit"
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

var sizeCommands = map[string]string{"string": "strlen", "hash": "hlen", "list": "llen", "set": "scard", "zset": "zcard", "stream": "xlen"}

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
	err := audit.Scan(ctx, cache, "*", options.Rate, func(master *redisstore.Master, names []string) error {
		big, err := measure(ctx, master, names, options)
		for _, key := range big {
			rule := ""
			if owners := options.Owners(key.Key); len(owners) > 0 {
				rule = owners[0].Rule.Table
			}
			g := cmp.Or(groups[rule], &Group{Rule: rule})
			groups[rule], g.Count, g.Keys, result.Big = g, g.Count+1, append(g.Keys, key), result.Big+1
			if len(g.Keys) > 2*options.Top {
				g.trim(options.Top)
			}
		}
		if result.Scanned += int64(len(names)); options.OnStep != nil {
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
func measure(ctx context.Context, master *redisstore.Master, names []string, options Options) ([]Key, error) {
	keys := make([]Key, len(names))
	for i, name := range names {
		keys[i] = Key{Key: name, Master: master.Addr}
	}
	ask := func(command func(Key) []any, take func(*Key, *redis.Cmd)) error {
		pipeline := master.Client.Pipeline()
		for _, key := range keys {
			pipeline.Do(ctx, command(key)...)
		}
		replies, err := pipeline.Exec(ctx)
		if err != nil && !errors.As(err, new(redis.Error)) {
			return err
		}
		for i, reply := range replies {
			// A key may have gone, moved or changed its type since the scan.
			if err := reply.Err(); err != nil && !errors.Is(err, redis.Nil) &&
				!slices.ContainsFunc([]string{"WRONGTYPE", "MOVED", "ASK"}, func(word string) bool { return redis.HasErrorPrefix(err, word) }) {
				return fmt.Errorf("run %s on Redis at %s: %w; fix: use an account with +@read on every key", reply.Name(), master.Addr, err)
			}
			take(&keys[i], reply.(*redis.Cmd))
		}
		return nil
	}
	if err := ask(
		func(k Key) []any { return []any{"type", k.Key} },
		func(k *Key, reply *redis.Cmd) { k.Type, _ = reply.Text() },
	); err != nil {
		return nil, err
	}
	keys = slices.DeleteFunc(keys, func(k Key) bool { return sizeCommands[k.Type] == "" })
	if err := ask(
		func(k Key) []any { return []any{sizeCommands[k.Type], k.Key} },
		func(k *Key, reply *redis.Cmd) { k.Size, _ = reply.Int64() },
	); err != nil {
		return nil, err
	}
	keys = slices.DeleteFunc(keys, func(k Key) bool {
		return k.Type == "string" && k.Size <= options.Bytes || k.Type != "string" && k.Size <= options.Elements
	})
	// Some services disable MEMORY too, and the list is whole without it.
	_ = ask(
		func(k Key) []any { return []any{"memory", "usage", k.Key} },
		func(k *Key, reply *redis.Cmd) { k.Memory, _ = reply.Int64() })
	return keys, nil
}
