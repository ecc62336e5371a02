package discover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
	"golang.org/x/time/rate"

	"github.com/cachecanal/cachecanal/internal/mark"
	"github.com/cachecanal/cachecanal/invalidator/redisstore"
)

// No command below keeps Redis busy for long, whatever the size of a key's value.
const (
	scanStep, scansPerSecond = 250, 200
	readStep, readsPerSecond = 50, 5000
	maxKeyBytes              = 1024
	maxValueBytes            = 64 << 10
	maxItems                 = 200
)

// cache reads Redis at a gentle pace.
type cache struct {
	store        *redisstore.Store
	scans, reads *rate.Limiter
}

func newCache(store *redisstore.Store) *cache {
	return &cache{store, rate.NewLimiter(scansPerSecond, 1), rate.NewLimiter(readsPerSecond, readStep)}
}

// sample returns about limit keys, an equal share from each master, and how many keys there are. SCAN goes by a
// hash of the key, so its first keys are a random sample.
func (c *cache) sample(ctx context.Context, limit int) (keys []key, total int, err error) {
	masters, err := c.store.Masters(ctx)
	if err != nil {
		return nil, 0, err
	}
	seen := map[string]bool{}
	for _, master := range masters {
		var cursor uint64
		start, scanned := len(keys), 0
		for more := true; more; more = cursor != 0 && scanned < limit/len(masters) {
			if err := c.scans.Wait(ctx); err != nil {
				return nil, 0, err
			}
			var names []string
			if names, cursor, err = master.Client.Scan(ctx, cursor, "", scanStep).Result(); err != nil {
				return nil, 0, readError(master, err)
			}
			scanned += len(names)
			for _, name := range names {
				if name != "" && !seen[name] && len(name) <= maxKeyBytes && !strings.HasPrefix(name, mark.Prefix) {
					seen[name], keys = true, append(keys, newKey(name, master))
				}
			}
		}
		size := len(keys) - start
		if cursor != 0 {
			size = max(size, int(master.Client.DBSize(ctx).Val()))
		}
		total += size
	}
	return keys, total, nil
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
			if err := read(ctx, chunk, values); err != nil {
				return nil, readError(chunk[0].master, err)
			}
		}
	}
	return values, nil
}

func read(ctx context.Context, keys []key, into map[string]value) error {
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
			items, _ := reply.Val()
			into[k.name] = parseCollection(kind, items)
		default:
			if kind != "none" && kind != "" {
				into[k.name] = value{form: opaque, redisType: kind}
			}
		}
	}
	return nil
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
