package main

import (
	"context"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/redis/go-redis/v9"
)

// modulo places a key by its hash modulo the number of shards.
type modulo []string

func newModulo(shards []string) redis.ConsistentHash {
	return modulo(slices.Sorted(slices.Values(shards)))
}

func (m modulo) Get(key string) string {
	if len(m) == 0 {
		return ""
	}
	return m[crc32.ChecksumIEEE([]byte(key))%uint32(len(m))]
}

// growRing fills a Ring of all the servers but the last, and then adds that one. A nil placement is the Ring's own,
// rendezvous hashing. Nothing copies the keys that move, so they miss.
func growRing(ctx context.Context, addrs, keys []string, placement func([]string) redis.ConsistentHash) (result, error) {
	open := func(addrs []string) *redis.Ring {
		named := map[string]string{}
		for i, addr := range addrs {
			named[fmt.Sprint("shard", i)] = addr // Placement goes by name, so every client must use the same ones.
		}
		return redis.NewRing(&redis.RingOptions{Addrs: named, NewConsistentHash: placement})
	}
	before, after := open(addrs[:len(addrs)-1]), open(addrs)
	defer before.Close()
	defer after.Close()
	if err := fill(ctx, before, keys); err != nil {
		return result{}, err
	}
	var r result
	for _, key := range keys {
		from, err := before.GetShardClientForKey(key)
		if err != nil {
			return r, err
		}
		to, err := after.GetShardClientForKey(key)
		if err != nil {
			return r, err
		}
		if from.Options().Addr != to.Options().Addr {
			r.moved++
		}
	}
	var err error
	if r.missed, err = forEach(ctx, after, keys, "get"); err != nil {
		return r, err
	}
	_, err = forEach(ctx, before, keys, "unlink")
	return r, err
}
