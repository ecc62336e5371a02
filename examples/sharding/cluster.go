package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cachecanal/cachecanal/internal/servers"
)

const slots = 16384

// growCluster fills a Cluster of four masters, and gives a fifth its share of their slots, as
// `redis-cli --cluster rebalance` would. The keys go with their slots, and the same client then reads them.
func growCluster(ctx context.Context, dir string, keys []string) (result, error) {
	masters, err := servers.StartRedisCluster(dir, shards-1)
	if err != nil {
		return result{}, err
	}
	defer masters.Close()
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: masters.Addrs()})
	defer client.Close()
	if err := fill(ctx, client, keys); err != nil {
		return result{}, err
	}

	bus := servers.Port(servers.FreeAddr())
	fifth, err := servers.StartRedis(dir, "--cluster-enabled", "yes", "--cluster-port", bus)
	if err != nil {
		return result{}, err
	}
	defer fifth.Close()
	if err := join(ctx, masters, fifth, bus); err != nil {
		return result{}, err
	}
	each := slots / len(masters)
	for i, master := range masters {
		if err := migrate(ctx, master, fifth, i*each, each/shards); err != nil {
			return result{}, err
		}
	}
	moved, err := fifth.Client.DBSize(ctx).Result()
	if err != nil {
		return result{}, err
	}
	missed, err := forEach(ctx, client, keys, "get")
	return result{moved: int(moved), missed: missed}, err
}

func join(ctx context.Context, masters servers.RedisGroup, node *servers.Redis, bus string) error {
	// With the highest epoch, its claim to a slot beats the old owner's.
	if err := node.Client.Do(ctx, "cluster", "set-config-epoch", shards).Err(); err != nil {
		return err
	}
	for _, master := range masters {
		if err := master.Client.Do(ctx, "cluster", "meet", servers.Host, servers.Port(node.Addr), bus).Err(); err != nil {
			return err
		}
	}
	id := node.Client.ClusterMyID(ctx).Val()
	return servers.Until(time.Minute, func() error {
		for _, master := range masters {
			if !strings.Contains(master.Client.ClusterNodes(ctx).Val(), id) {
				return fmt.Errorf("%s has not met the new master", master.Addr)
			}
		}
		if !strings.Contains(node.Client.ClusterInfo(ctx).Val(), "cluster_state:ok") {
			return errors.New("the new master has not learnt the slots")
		}
		return nil
	})
}

// migrate moves count slots, from the first on, with their keys.
func migrate(ctx context.Context, from, to *servers.Redis, first, count int) error {
	fromID, toID := from.Client.ClusterMyID(ctx).Val(), to.Client.ClusterMyID(ctx).Val()
	setSlots := func(node *servers.Redis, state, id string) error {
		pipe := node.Client.Pipeline()
		for slot := first; slot < first+count; slot++ {
			pipe.Do(ctx, "cluster", "setslot", slot, state, id)
		}
		_, err := pipe.Exec(ctx)
		return err
	}
	if err := errors.Join(setSlots(to, "importing", fromID), setSlots(from, "migrating", toID)); err != nil {
		return err
	}
	for slot := first; slot < first+count; {
		keys, err := from.Client.ClusterGetKeysInSlot(ctx, slot, 1000).Result()
		if err != nil {
			return err
		}
		if len(keys) < 1000 {
			slot++
		}
		command := []any{"migrate", servers.Host, servers.Port(to.Addr), "", 0, 60_000, "keys"}
		for _, key := range keys {
			command = append(command, key)
		}
		if len(keys) > 0 {
			if err := from.Client.Do(ctx, command...).Err(); err != nil {
				return err
			}
		}
	}
	return errors.Join(setSlots(to, "node", toID), setSlots(from, "node", toID))
}
