package main

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cachecanal/cachecanal/strategies"
)

// tripCounter counts a client's round trips.
type tripCounter struct{ atomic.Int64 }

func (*tripCounter) DialHook(next redis.DialHook) redis.DialHook { return next }

func (t *tripCounter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, command redis.Cmder) error { t.Add(1); return next(ctx, command) }
}

func (t *tripCounter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, commands []redis.Cmder) error { t.Add(1); return next(ctx, commands) }
}

func library(r *rig) {
	const goroutines, keyCount = 32, 1000
	r.emptyCache()
	r.fill("user", keyCount)
	var keys []string
	for id := range keyCount {
		keys = append(keys, "user:"+strconv.Itoa(id))
	}
	client := redis.NewClient(&redis.Options{Addr: r.redis.Addr, PoolSize: goroutines, ContextTimeoutEnabled: true})
	defer client.Close()
	cache := must(strategies.New[string](client, strategies.Options{Codec: strategies.Raw{}}))
	noLoad := func(context.Context) (string, error) { return "", errors.New("a key was not cached") }

	// The machine's speed drifts within a second, so the two take short turns within each round.
	const turns = 10
	took, reads := [2]time.Duration{}, scaled(300)
	turn := func(i int, read func(key string) (string, error)) {
		var group sync.WaitGroup
		began := time.Now()
		for g := range goroutines {
			group.Go(func() {
				for n := range reads {
					must(read(keys[(g*reads+n)%keyCount]))
				}
			})
		}
		group.Wait()
		took[i] += time.Since(began)
	}
	rate := func(i int) float64 { return float64(turns*goroutines*reads) / took[i].Seconds() }
	rates := compare("Library hits, 32 goroutines", "reads/s",
		contender{"bare GET", func() float64 {
			took = [2]time.Duration{}
			for range turns {
				turn(0, func(key string) (string, error) { return client.Get(ctx, key).Result() })
				turn(1, func(key string) (string, error) { return cache.Get(ctx, key, noLoad) })
			}
			return rate(0)
		}},
		contender{"library", func() float64 { return rate(1) }})
	atLeast("share of a bare GET", rates["library"]/rates["bare GET"], 0.95)

	var trips tripCounter
	client.AddHook(&trips)
	missTrips := func(keys ...string) float64 {
		r.emptyCache()
		trips.Store(0)
		must(cache.GetMany(ctx, keys, func(context.Context, []string) (map[string]string, error) { return nil, nil }))
		return float64(trips.Load())
	}
	missTrips("loads the script")
	atMost("round trips for a miss", missTrips(keys[0]), 3)
	atMost("round trips for 1,000 misses", missTrips(keys...), 3)
}
