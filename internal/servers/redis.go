package servers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// Redis is one redis-server process. It saves nothing unless it is told to.
type Redis struct {
	Process
	Addr   string
	Client *redis.Client
	// Dir holds its snapshot.
	Dir string

	busPort string
}

// StartRedis starts a server in a new folder under parent, with the given command-line options.
func StartRedis(parent string, options ...string) (*Redis, error) {
	return startRedis(parent, "", options...)
}

func startRedis(parent, config string, options ...string) (*Redis, error) {
	program, err := Program("REDIS_SERVER", "redis-server")
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(parent, "redis")
	if err != nil {
		return nil, err
	}
	configPath := filepath.Join(dir, "redis.conf")
	if err := os.WriteFile(configPath, []byte(config), 0o600); err != nil {
		return nil, err
	}
	r := &Redis{Addr: FreeAddr(), Dir: dir}
	r.Command = append([]string{
		program, configPath, "--bind", Host, "--port", Port(r.Addr), "--dir", dir, "--save", "", "--repl-diskless-sync-delay", "0",
	}, options...)
	r.LogPath = filepath.Join(dir, "log")
	r.Client = redis.NewClient(&redis.Options{Addr: r.Addr})
	return r, r.Start()
}

// Start starts the server again after Kill, and waits until it answers.
func (r *Redis) Start() error {
	return r.startAndAwait(func() error {
		if err := dial(r.Addr); err != nil {
			return err
		}
		err := r.Client.Ping(context.Background()).Err()
		if redis.IsAuthError(err) {
			return nil
		}
		return err
	})
}

// Close kills the server.
func (r *Redis) Close() {
	_ = r.Client.Close()
	r.Kill()
}

// RedisGroup is several servers that were started together.
type RedisGroup []*Redis

// Addrs returns each server's address.
func (g RedisGroup) Addrs() []string {
	addrs := make([]string, len(g))
	for i, node := range g {
		addrs[i] = node.Addr
	}
	return addrs
}

// Close kills every server.
func (g RedisGroup) Close() {
	for _, node := range g {
		node.Close()
	}
}

// StartRedisCluster starts a cluster of masters that share the slots evenly.
func StartRedisCluster(parent string, masters int, options ...string) (group RedisGroup, err error) {
	defer func() {
		if err != nil {
			group.Close()
		}
	}()
	const slots = 16384
	ctx := context.Background()
	for i := range masters {
		node, err := startClusterNode(parent, options...)
		if err != nil {
			return group, err
		}
		group = append(group, node)
		if err := errors.Join(
			node.Client.ClusterAddSlotsRange(ctx, i*slots/masters, (i+1)*slots/masters-1).Err(),
			node.Client.Do(ctx, "cluster", "set-config-epoch", i+1).Err(),
			group[0].meet(node),
		); err != nil {
			return group, err
		}
	}
	return group, group.awaitCluster()
}

// Join starts a node that is part of the group's cluster, as a master with no slots.
func (g RedisGroup) Join(parent string, options ...string) (*Redis, error) {
	node, err := startClusterNode(parent, options...)
	if err != nil {
		return nil, err
	}
	for _, member := range g {
		err = errors.Join(err, member.meet(node))
	}
	if err = errors.Join(err, append(RedisGroup{node}, g...).awaitCluster()); err != nil {
		node.Close()
	}
	return node, err
}

func startClusterNode(parent string, options ...string) (*Redis, error) {
	bus := Port(FreeAddr())
	node, err := StartRedis(parent, append([]string{"--cluster-enabled", "yes", "--cluster-port", bus}, options...)...)
	if err == nil {
		node.busPort = bus
	}
	return node, err
}

func (r *Redis) meet(node *Redis) error {
	return r.Client.Do(context.Background(), "cluster", "meet", Host, Port(node.Addr), node.busPort).Err()
}

func (g RedisGroup) awaitCluster() error {
	return Until(time.Minute, func() error {
		for _, node := range g {
			info, nodes := node.Client.ClusterInfo(context.Background()).Val(), node.Client.ClusterNodes(context.Background()).Val()
			if !strings.Contains(info, "cluster_state:ok") || strings.Count(nodes, " connected") < len(g) || strings.Contains(nodes, "handshake") {
				return fmt.Errorf("the cluster has not formed: %s%s", info, nodes)
			}
		}
		return nil
	})
}

// SentinelMaster is the name under which a sentinel knows its master.
const SentinelMaster = "cache"

// StartSentinel starts one sentinel that watches master and can fail it over alone.
func StartSentinel(parent string, master *Redis) (*Redis, error) {
	config := fmt.Sprintf("sentinel monitor %[1]s %[2]s %[3]s 1\nsentinel down-after-milliseconds %[1]s 1000\n"+
		"sentinel failover-timeout %[1]s 3000\n", SentinelMaster, Host, Port(master.Addr))
	return startRedis(parent, config, "--sentinel")
}
