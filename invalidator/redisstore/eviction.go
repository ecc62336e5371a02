package redisstore

import (
	"context"
	"fmt"
	"strings"
)

// EvictsAnyKey describes the first master that can evict a key with no TTL. It returns nothing if there is none.
func (s *Store) EvictsAnyKey(ctx context.Context) (string, error) {
	masters, err := s.Masters(ctx)
	for _, master := range masters {
		info := master.Client.InfoMap(ctx, "memory") // Managed services disable CONFIG.
		if info.Err() != nil {
			err = s.Explain(master.Addr, info.Err())
		} else if policy := info.Item("Memory", "maxmemory_policy"); strings.HasPrefix(policy, "allkeys-") && info.Item("Memory", "maxmemory") != "0" {
			return fmt.Sprintf("Redis at %s has maxmemory-policy %s", master.Addr, policy), nil
		}
	}
	return "", err
}
