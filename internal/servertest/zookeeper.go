package servertest

import (
	"testing"

	"github.com/cachecanal/cachecanal/internal/servers"
)

// ZooKeeper starts a standalone ZooKeeper.
func ZooKeeper(t testing.TB, settings ...string) *servers.ZooKeeper {
	t.Helper()
	server, err := servers.StartZooKeeper(t.TempDir(), settings...)
	Started(t, err)
	t.Cleanup(server.Close)
	return server
}

// ZooKeeperEnsemble starts an ensemble of three servers.
func ZooKeeperEnsemble(t testing.TB) []*servers.ZooKeeper {
	t.Helper()
	ensemble, err := servers.StartZooKeeperEnsemble(t.TempDir())
	Started(t, err)
	for _, server := range ensemble {
		t.Cleanup(server.Close)
	}
	return ensemble
}
