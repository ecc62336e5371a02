//go:build linux

package report_test

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/daemontest"
	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/internal/servertest"
	"github.com/cachecanal/cachecanal/report"
)

// BenchmarkReport runs the command with no rate limit, on a cache that is all right or all stale.
func BenchmarkReport(b *testing.B) {
	for _, c := range []struct{ keys, stale int }{{100_000, 0}, {1_000_000, 0}, {10_000_000, 0}, {1_000_000, 1}} {
		b.Run(fmt.Sprintf("keys=%d/stale=%d", c.keys, c.stale*c.keys), func(b *testing.B) {
			database, cache := servertest.Database(b, servers.MariaDB), servertest.Redis(b)
			_, err := database.Root.Exec(fmt.Sprintf("SET sql_log_bin = 0; CREATE DATABASE shop; USE shop; "+
				"CREATE TABLE users (id INT PRIMARY KEY, user_name VARCHAR(20), balance DECIMAL(8,2), active BOOL) "+
				"SELECT seq id, CONCAT('name', seq) user_name, 1.50 balance, %d active FROM seq_1_to_%d", c.stale, c.keys))
			require.NoError(b, err)
			const step = 20_000
			for first := 1; first <= c.keys; first += step {
				require.NoError(b, cache.Client.Eval(b.Context(), `for i = tonumber(ARGV[1]), tonumber(ARGV[2]) do
					redis.call('SET', 'user:'..i, '{"id":'..i..',"userName":"name'..i..'","balance":1.5,"active":false}') end return 1`,
					nil, first, first+step-1).Err())
			}
			d := daemontest.New(b, database.Addr, cache.Addr)
			d.Rule("shop.users", "user:{id}")
			d.WriteConfig()
			for b.Loop() {
				command := exec.Command(d.Binary, "report", "--json", "--rate", "0", "-c", d.ConfigPath)
				output, _ := command.Output()
				var result report.Result
				require.NoError(b, json.Unmarshal(output, &result))
				require.EqualValues(b, []int64{int64(c.keys), int64(c.stale * c.keys)}, []int64{result.Checked, result.Stuck})
				b.ReportMetric(float64(command.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)/1024, "peak-MB")
				b.ReportMetric((command.ProcessState.UserTime() + command.ProcessState.SystemTime()).Seconds(), "cpu-s")
			}
		})
	}
}
