package discover

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/redis/go-redis/v9"
	"golang.org/x/time/rate"

	"github.com/cachecanal/cachecanal/invalidator/redisstore"
)

// No command below keeps Redis busy for long, whatever the size of a key's value.
const (
	scanStep, scansPerSecond = 500, 400
	readStep, readsPerSecond = 50, 5000
	maxKeyBytes              = 1024
	maxValueBytes            = 64 << 10
	maxItems                 = 200
	// A set or a hash has no order, so a part of one is not the same each time. It is read whole, or not at all.
	maxMembers = maxRows
)

// cache reads Redis at a gentle pace.
type cache struct {
	store        *redisstore.Store
	scans, reads *rate.Limiter
}

func newCache(store *redisstore.Store) *cache {
	return &cache{store, rate.NewLimiter(scansPerSecond, 1), rate.NewLimiter(readsPerSecond, readStep)}
}

func readError(master *redisstore.Master, err error) error {
	fix := "correct redis.addrs"
	if redis.IsPermissionError(err) {
		fix = "allow the account SCAN, TYPE, GETRANGE, HSCAN, LRANGE, SSCAN and ZRANGE on every key, as %R~* does"
	} else if redis.IsAuthError(err) {
		fix = "set REDIS_PASSWORD, and redis.username if the account has a name"
	}
	return fmt.Errorf("cannot read Redis at %s: %w; fix: %s", master.Addr, err, fix)
}

// values returns the start of each key's value, by name.
func (c *cache) values(ctx context.Context, keys []key) (map[string]value, error) {
	values := map[string]value{}
	for _, same := range groupBy(keys, func(k key) string { return k.master.Addr }) {
		for chunk := range slices.Chunk(same, readStep) {
			if err := c.reads.WaitN(ctx, len(chunk)); err != nil {
				return nil, err
			}
			if err := c.read(ctx, chunk, values); err != nil {
				return nil, readError(chunk[0].master, err)
			}
		}
	}
	return values, nil
}

func (c *cache) read(ctx context.Context, keys []key, into map[string]value) error {
	pipeline := keys[0].master.Client.Pipeline()
	types := make([]*redis.StatusCmd, len(keys))
	for i, k := range keys {
		types[i] = pipeline.Type(ctx, k.name)
	}
	if err := execute(ctx, pipeline); err != nil {
		return err
	}
	replies := make([]redis.Cmder, len(keys))
	for i, k := range keys {
		switch types[i].Val() {
		case "string":
			replies[i] = pipeline.GetRange(ctx, k.name, 0, maxValueBytes-1)
		case "hash":
			replies[i] = pipeline.HScan(ctx, k.name, 0, "", maxItems)
		case "set":
			replies[i] = pipeline.SScan(ctx, k.name, 0, "", maxItems)
		case "list":
			replies[i] = pipeline.LRange(ctx, k.name, 0, maxItems-1)
		case "zset":
			replies[i] = pipeline.ZRange(ctx, k.name, 0, maxItems-1)
		}
	}
	if err := execute(ctx, pipeline); err != nil {
		return err
	}
	for i, k := range keys {
		switch kind := types[i].Val(); reply := replies[i].(type) {
		case *redis.StringCmd:
			into[k.name] = parseString(reply.Val())
		case *redis.StringSliceCmd:
			into[k.name] = parseCollection(kind, reply.Val())
		case *redis.ScanCmd:
			var err error
			if into[k.name], err = c.readUnordered(ctx, k, kind, reply); err != nil {
				return err
			}
		default:
			if kind != "none" && kind != "" {
				into[k.name] = value{form: opaque, redisType: kind}
			}
		}
	}
	return nil
}

// readUnordered reads a set or a hash on from its first page, and puts it in order.
func (c *cache) readUnordered(ctx context.Context, k key, kind string, page *redis.ScanCmd) (value, error) {
	pipeline := k.master.Client.Pipeline()
	scan, width, tooLarge := pipeline.SScan, 1, value{form: array, redisType: kind}
	if kind == "hash" {
		scan, width, tooLarge.form = pipeline.HScan, 2, object
	}
	members := map[string][]string{}
	for {
		items, cursor := page.Val()
		for member := range slices.Chunk(items, width) {
			members[member[0]] = member
		}
		if len(members) > maxMembers {
			return tooLarge, nil
		} else if cursor == 0 {
			break
		}
		if err := c.reads.Wait(ctx); err != nil {
			return value{}, err
		}
		page = scan(ctx, k.name, cursor, "", maxItems)
		if err := execute(ctx, pipeline); err != nil {
			return value{}, err
		}
	}
	var items []string
	for _, name := range slices.Sorted(maps.Keys(members))[:min(len(members), maxItems)] {
		items = append(items, members[name]...)
	}
	return parseCollection(kind, items), nil
}

// execute lets a key that has moved, or changed its type, read as empty.
func execute(ctx context.Context, pipeline redis.Pipeliner) error {
	replies, _ := pipeline.Exec(ctx) // Each reply has its own error.
	for _, reply := range replies {
		if err := reply.Err(); err != nil && (redis.IsPermissionError(err) || !errors.As(err, new(redis.Error))) {
			return err
		}
	}
	return nil
}
