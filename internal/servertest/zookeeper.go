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
