package audit

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

// The bounds on one value, and on the values that are in memory together.
const (
	maxValueBytes = 4 << 20
	maxElements   = 10_000
	chunkBytes    = 4 << 20
	// elementBytes is a guess: Redis has no cheap way to tell a collection's size in bytes.
	elementBytes = 2048
)

// entry is what Redis holds under a key.
type entry struct {
	Target
	client *redis.Client
	// kind is Redis's name for the type, and "none" for a key that is not there.
	kind string
	ttl  time.Duration
	// size is in bytes for a string, and in elements for the rest.
	size int64
	text string
	// elements has a hash's fields and values in turn, as it does a sorted set's members and scores.
	elements []string
}

const kindNone = "none"

// commands has, by type, how to ask for a key's size and for its contents.
var commands = map[string]struct {
	size, read string
	arguments  []any
}{
	"string": {"strlen", "get", nil},
	"hash":   {"hlen", "hgetall", nil},
	"list":   {"llen", "lrange", []any{0, -1}},
	"set":    {"scard", "smembers", nil},
	"zset":   {"zcard", "zrange", []any{0, -1, "withscores"}},
}

func (e *entry) tooLarge() bool {
	return e.size > maxValueBytes || e.kind != "string" && e.size > maxElements
}

func (e *entry) bytes() int64 {
	if e.kind == "string" {
		return e.size
	}
	return e.size * elementBytes
}

// inChunks reads the targets, and gives them to use in order, a bounded number of bytes at a time.
func (a *Auditor) inChunks(ctx context.Context, targets []Target, use func([]*entry) error) error {
	entries, err := a.locate(ctx, targets)
	if err == nil {
		err = a.measure(ctx, entries)
	}
	for err == nil && len(entries) > 0 {
		count, bytes := 0, int64(0)
		for ; count < len(entries) && bytes < chunkBytes; count++ {
			bytes += entries[count].bytes()
		}
		if err = a.read(ctx, entries[:count]); err == nil {
			err = use(entries[:count])
		}
		clear(entries[:count])
		entries = entries[count:]
	}
	return err
}

// locate gives each target the client of its master.
func (a *Auditor) locate(ctx context.Context, targets []Target) ([]*entry, error) {
	client, err := a.Cache.Client(ctx)
	if err != nil {
		return nil, err
	}
	masters, err := a.Cache.Masters(ctx)
	if err != nil {
		return nil, err
	}
	cluster, _ := client.(*redis.ClusterClient)
	entries := make([]*entry, len(targets))
	for i, target := range targets {
		e := &entry{Target: target, client: masters[0].Client}
		for _, master := range masters {
			if master.Addr == target.Shard {
				e.client = master.Client
			}
		}
		if entries[i] = e; cluster != nil {
			if e.client, err = cluster.MasterForKey(ctx, e.Key); err != nil {
				return nil, err
			}
		}
	}
	return entries, nil
}

// ask sends each entry's command, if it has one, in a pipeline for each master, and hands on the replies. A key
// that has gone, or changed its type, becomes kindNone.
func (a *Auditor) ask(ctx context.Context, entries []*entry, command func(*entry) []any, take func(*entry, *redis.Cmd)) error {
	pipelines, replies := map[*redis.Client]redis.Pipeliner{}, make([]*redis.Cmd, len(entries))
	var noTouch *redis.Cmd
	for i, e := range entries {
		words := command(e)
		if e.kind == kindNone || words == nil {
			continue
		}
		if pipelines[e.client] == nil {
			// Being audited must not save a key from eviction. Redis has had this since 7.2.
			if pipelines[e.client] = e.client.Pipeline(); !a.touches {
				noTouch = pipelines[e.client].Do(ctx, "client", "no-touch", "on")
			}
		}
		replies[i] = pipelines[e.client].Do(ctx, words...)
	}
	for client, pipeline := range pipelines {
		if !a.touches {
			pipeline.Do(ctx, "client", "no-touch", "off") // The connection is shared.
		}
		if _, err := pipeline.Exec(ctx); err != nil && !errors.As(err, new(redis.Error)) {
			return fmt.Errorf("read from Redis at %s: %w", client.Options().Addr, err)
		}
		a.answered()
	}
	a.touches = a.touches || noTouch != nil && noTouch.Err() != nil
	for i, reply := range replies {
		if reply == nil {
			continue
		}
		if redis.HasErrorPrefix(reply.Err(), "MOVED") || redis.HasErrorPrefix(reply.Err(), "ASK") {
			cluster, err := a.Cache.Client(ctx)
			if err != nil {
				return err
			}
			reply = cluster.Do(ctx, reply.Args()...)
		}
		switch err := reply.Err(); {
		case err == nil:
			take(entries[i], reply)
		case errors.Is(err, redis.Nil), redis.HasErrorPrefix(err, "WRONGTYPE"):
			entries[i].kind = kindNone
		case redis.IsPermissionError(err):
			return a.Cache.Explain(entries[i].client.Options().Addr, err)
		default:
			return fmt.Errorf("read from Redis at %s: %w", entries[i].client.Options().Addr, err)
		}
	}
	return nil
}

// measure reads all but the contents, so that those can be read within bounds.
func (a *Auditor) measure(ctx context.Context, entries []*entry) error {
	if err := a.ask(ctx, entries,
		func(e *entry) []any { return []any{"type", e.Key} },
		func(e *entry, reply *redis.Cmd) {
			if e.kind, _ = reply.Text(); e.isField && e.kind != kindNone {
				e.kind = "string"
			}
		},
	); err != nil {
		return err
	}
	if err := a.ask(ctx, entries,
		func(e *entry) []any { return []any{"pttl", e.Key} },
		func(e *entry, reply *redis.Cmd) {
			const gone = -2
			milliseconds, _ := reply.Int64()
			if e.ttl = time.Duration(milliseconds) * time.Millisecond; milliseconds == gone {
				e.kind = kindNone
			}
		},
	); err != nil {
		return err
	}
	return a.ask(ctx, entries,
		func(e *entry) []any {
			if c, known := commands[e.kind]; known && !e.isField {
				return []any{c.size, e.Key}
			}
			return nil
		},
		func(e *entry, reply *redis.Cmd) { e.size, _ = reply.Int64() })
}

func (a *Auditor) read(ctx context.Context, entries []*entry) error {
	return a.ask(ctx, entries,
		func(e *entry) []any {
			c, known := commands[e.kind]
			switch {
			case !known || e.tooLarge():
				return nil
			case e.isField:
				return []any{"hget", e.Key, e.field}
			}
			return append([]any{c.read, e.Key}, c.arguments...)
		},
		func(e *entry, reply *redis.Cmd) {
			if e.kind == "string" {
				e.text, _ = reply.Text()
			} else if e.elements, _ = reply.StringSlice(); len(e.elements) == 0 {
				e.kind = kindNone
			}
		})
}

// Targets returns the places where keys may be cached.
func (a *Auditor) Targets(ctx context.Context, keys ...string) (targets []Target, err error) {
	masters, err := a.Cache.Masters(ctx)
	if err != nil {
		return nil, err
	}
	shards := []string{""}
	if a.isRing(ctx) {
		shards = nil
		for _, master := range masters {
			shards = append(shards, master.Addr)
		}
	}
	for _, key := range keys {
		for _, shard := range shards {
			targets = append(targets, Target{Key: key, Shard: shard})
		}
	}
	return targets, nil
}

func (a *Auditor) isRing(ctx context.Context) bool {
	client, _ := a.Cache.Client(ctx)
	_, ring := client.(*redis.Ring)
	return ring
}

// Select returns those of a master's keys that a rule matches.
func (a *Auditor) Select(ctx context.Context, master string, keys []string) (targets []Target) {
	if !a.isRing(ctx) {
		master = ""
	}
	for _, key := range keys {
		if len(a.matcher.Match(key)) > 0 {
			targets = append(targets, Target{Key: key, Shard: master})
		}
	}
	return targets
}
