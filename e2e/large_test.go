package e2e

import (
	"flag"
	"fmt"
	"testing"

	"github.com/cachecanal/cachecanal/internal/daemontest"
	"github.com/cachecanal/cachecanal/internal/servers"
)

var rows = flag.Int("rows", 100_000, "how many rows TestLargeTransaction commits at once")

// The rows hold random bytes, so that the compressed transaction is large too.
func TestLargeTransaction(t *testing.T) {
	eachFlavor(t, func(t *testing.T, flavor servers.Flavor) {
		w := newWorld(t, flavor)
		w.daemon.Binary = daemontest.Build(t) // The race detector takes several times the memory.
		w.sql("CREATE TABLE digits (d INT); INSERT INTO digits VALUES (0),(1),(2),(3),(4),(5),(6),(7),(8),(9)")
		w.sql("CREATE TABLE thousand SELECT a.d + 10 * b.d + 100 * c.d AS n FROM digits a, digits b, digits c")
		w.sql("CREATE TABLE thousands SELECT n + 1000 * d AS n FROM thousand, digits")
		w.sql("CREATE TABLE items (id INT, pad BINARY(64))")
		w.daemon.Rule("shop.items", "item:{id}")
		w.daemon.Start()
		insert := func() {
			w.goes("item:0", fmt.Sprint("item:", *rows/2), fmt.Sprint("item:", *rows-1))
			w.stays("item:-1")
			w.sql(fmt.Sprintf("INSERT INTO items SELECT a.n * 1000 + b.n, RANDOM_BYTES(64) FROM thousands a, thousand b WHERE a.n < %d", *rows/1000))
			w.expect()
			w.memory("200")
		}
		if insert(); flavor == servers.MySQL {
			w.sql("SET binlog_transaction_compression = ON")
			insert()
		}
	})
}

func TestLargeRows(t *testing.T) {
	eachFlavor(t, func(t *testing.T, flavor servers.Flavor) {
		w := newWorld(t, flavor, "--max-allowed-packet=256M")
		w.daemon.Binary = daemontest.Build(t)
		w.sql("CREATE TABLE files (id INT PRIMARY KEY, body LONGBLOB, n INT)")
		w.daemon.Rule("shop.files", "file:{id}")
		w.daemon.Start()
		w.sql("INSERT INTO files VALUES (1, '', 0)")
		for _, statement := range []string{"UPDATE files SET body = REPEAT(RANDOM_BYTES(1000), 50000)", "UPDATE files SET n = 1", "DELETE FROM files"} {
			w.goes("file:1")
			w.stays("file:2")
			w.sql(statement)
			w.expect()
		}
		w.memory("80")
	})
}
