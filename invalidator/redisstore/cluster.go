package redisstore

import (
	"context"
	"errors"
	"net"
	"strings"

	"github.com/redis/go-redis/v9"
)

func (s *Store) newClusterClient() *redis.ClusterClient {
	options := s.options(s.config.Addrs...).Cluster()
	// A pipeline that times out does not have the slots read again, and a dead master's may have moved.
	options.ClusterStateReloadInterval = connLifetime
	options.NewClient = func(node *redis.Options) *redis.Client {
		client := redis.NewClient(node)
		client.AddHook(slotsOnly{s, node.Addr})
		return client
	}
	return redis.NewClusterClient(options)
}

// slotsOnly has go-redis fall back from CLUSTER SHARDS to CLUSTER SLOTS. With the former it lists masters that have
// no slots, and will not say whose a key is once its master has failed, so one such key would fail a whole batch.
// It also has go-redis pass over a master that is known to hang, and ask the next node.
type slotsOnly struct {
	store *Store
	addr  string
}

func (h slotsOnly) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, command redis.Cmder) error {
		switch command.(type) {
		case *redis.ClusterShardsCmd:
			return errors.ErrUnsupported
		case *redis.ClusterSlotsCmd:
			if err, ok := errors.AsType[net.Error](h.store.downErr(h.addr)); ok && err.Timeout() {
				return err
			}
		}
		return next(ctx, command)
	}
}

func (slotsOnly) DialHook(next redis.DialHook) redis.DialHook { return next }

func (slotsOnly) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

// Holders returns a cluster master's own ID, and those of all the nodes that it knows to have slots or to be taking
// some of its own. For any other master it returns nothing.
func (m *Master) Holders(ctx context.Context) (own string, holders []string, _ error) {
	if m.store.topology.Load().cluster == nil {
		return "", nil, nil
	}
	nodes, err := m.Client.ClusterNodes(ctx).Result()
	for line := range strings.Lines(nodes) {
		fields := strings.Fields(line)
		if len(fields) >= fieldsBeforeSlots && strings.Contains(fields[2], "myself") {
			own = fields[0]
		}
		for _, slots := range fields[min(fieldsBeforeSlots, len(fields)):] {
			if _, taker, moving := strings.Cut(strings.TrimSuffix(slots, "]"), "->-"); moving {
				holders = append(holders, taker)
			}
		}
		if len(fields) > fieldsBeforeSlots {
			holders = append(holders, fields[0])
		}
	}
	return own, holders, m.store.Explain(m.Addr, err)
}
