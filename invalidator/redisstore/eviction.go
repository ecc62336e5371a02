package redisstore

import (
	"context"

	"github.com/redis/go-redis/v9"
)

// EvictionPolicy returns the master's maxmemory-policy, or nothing if it never evicts.
func (m *Master) EvictionPolicy(ctx context.Context) (string, error) {
	info := m.Client.InfoMap(ctx, "memory") // Managed services disable CONFIG.
	if policy := info.Item("Memory", "maxmemory_policy"); policy != "noeviction" && info.Item("Memory", "maxmemory") != "0" {
		return policy, m.store.Explain(m.Addr, info.Err())
	}
	return "", nil
}

// ExpiringSets takes one step of a SCAN, and returns those of its sets that are wanted and have a TTL.
func (m *Master) ExpiringSets(ctx context.Context, cursor uint64, wanted func(string) bool) (sets []string, next uint64, err error) {
	const keysPerStep = 1000
	keys, next, err := m.Client.ScanType(ctx, cursor, "", keysPerStep, "set").Result()
	if err != nil {
		return nil, 0, m.store.Explain(m.Addr, err)
	}
	pipeline, lives := m.Client.Pipeline(), map[string]*redis.DurationCmd{}
	for _, key := range keys {
		if wanted(key) {
			lives[key] = pipeline.PTTL(ctx, key)
		}
	}
	_, err = pipeline.Exec(ctx)
	for key, life := range lives {
		if life.Val() > 0 {
			sets = append(sets, key)
		}
	}
	return sets, next, m.store.Explain(m.Addr, err)
}
