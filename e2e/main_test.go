// Package e2e drives the built binary against real servers. README.md describes the text cases.
package e2e

import (
	"flag"
	"os"
	"sync"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/redis/go-redis/v9/logging"

	"github.com/cachecanal/cachecanal/internal/daemontest"
	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/internal/servertest"
)

var seed = flag.Uint64("seed", 1, "the seed of the crash, chaos and seeded query tests")

// stock has the idle servers with no options. Starting one takes longer than most tests do.
var stock struct {
	sync.Mutex
	dir  string
	idle map[servers.Flavor][]*servers.Database
}

func TestMain(m *testing.M) {
	// The tests' own clients lose their servers all the time.
	logging.Disable()
	_ = mysql.SetLogger(&mysql.NopLogger{})
	var err error
	if stock.dir, err = os.MkdirTemp("", "cachecanal-e2e"); err != nil {
		panic(err)
	}
	stock.idle = map[servers.Flavor][]*servers.Database{}
	status := daemontest.Main(m)
	for _, databases := range stock.idle {
		for _, database := range databases {
			database.Close()
		}
	}
	_ = os.RemoveAll(stock.dir)
	os.Exit(status)
}

// borrowDatabase gives the test a stock server to itself. The test must leave its global state as it was.
func borrowDatabase(t *testing.T, flavor servers.Flavor) (database *servers.Database) {
	stock.Lock()
	if idle := stock.idle[flavor]; len(idle) > 0 {
		database, stock.idle[flavor] = idle[0], idle[1:]
	}
	stock.Unlock()
	if database == nil {
		var err error
		database, err = servers.StartDatabase(stock.dir, flavor)
		servertest.Started(t, err)
	}
	t.Cleanup(func() {
		if t.Failed() {
			database.Close()
			return
		}
		stock.Lock()
		defer stock.Unlock()
		stock.idle[flavor] = append(stock.idle[flavor], database)
	})
	return database
}

// eachFlavor runs a test on both databases, in parallel with other tests.
func eachFlavor(t *testing.T, test func(*testing.T, servers.Flavor)) {
	t.Parallel()
	for _, flavor := range servers.Flavors {
		t.Run(string(flavor), func(t *testing.T) {
			t.Parallel()
			test(t, flavor)
		})
	}
}
