package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/cachecanal/cachecanal/internal/servers"
)

// startServers starts those that the locks need and the user did not name. Call stop even after an error.
func startServers(s *settings, kinds []string) (stop func(), err error) {
	var started []interface{ Close() }
	dir, err := os.MkdirTemp("", "stock")
	stop = func() {
		for _, server := range started {
			server.Close()
		}
		_ = os.RemoveAll(dir)
	}
	if err != nil {
		return stop, err
	}
	startRedis := func(count int) (string, error) {
		var addrs []string
		for range count {
			server, err := servers.StartRedis(dir)
			if err != nil {
				return "", advise(err, "redis")
			}
			started, addrs = append(started, server), append(addrs, server.Addr)
		}
		return strings.Join(addrs, ","), nil
	}
	if s.Redis == "" {
		if s.Redis, err = startRedis(1); err != nil {
			return stop, err
		}
	}
	if s.Redlock == "" && slices.Contains(kinds, "redlock") {
		if s.Redlock, err = startRedis(3); err != nil {
			return stop, err
		}
	}
	if s.ZooKeeper == "" && slices.Contains(kinds, "zookeeper") {
		server, err := servers.StartZooKeeper(dir, "forceSync=no") // Its data is thrown away.
		if err != nil {
			return stop, advise(err, "zookeeper")
		}
		started, s.ZooKeeper = append(started, server), server.Addr
	}
	if s.MySQL == "" && slices.Contains(kinds, "mysql") {
		server, err := servers.StartDatabase(dir, servers.MySQL)
		if errors.Is(err, servers.ErrNotInstalled) {
			server, err = servers.StartDatabase(dir, servers.MariaDB)
		}
		if err != nil {
			return stop, advise(err, "database")
		}
		started, s.MySQL = append(started, server), server.RootDSN("")
	}
	return stop, nil
}

func advise(err error, name string) error {
	if errors.Is(err, servers.ErrNotInstalled) {
		return fmt.Errorf("%w: run scripts/install.sh %s, or choose other locks with -lock", err, name)
	}
	return err
}
