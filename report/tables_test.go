//go:build linux

package report_test

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/daemontest"
	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/internal/servertest"
	"github.com/cachecanal/cachecanal/report"
)

func TestMain(m *testing.M) { os.Exit(daemontest.Main(m)) }

// shards are tables with a unique column for each way of spreading rows over them.
type shards struct {
	t        testing.TB
	database *servers.Database
	cache    *servers.Redis
	// last has, for each table, the values of its last row by column.
	last []map[string]int
}

const rowsPerShard = 100

// The first three can be learnt from a sample. A rule for each table uses id, and needs no learning.
var layouts = []string{"ranged", "modulo", "crc", "id", "random"}

func newShards(t testing.TB, tables int) *shards {
	s := &shards{t: t, database: servertest.Database(t, servers.MariaDB, "--innodb-file-per-table=0", "--userstat", "--innodb-flush-log-at-trx-commit=0"), cache: servertest.Redis(t)}
	byCRC, random := make([][]int, tables), rand.New(rand.NewPCG(1, 2)).Perm(tables*rowsPerShard)
	for n := range 3 * tables * rowsPerShard {
		table := int(crc32.ChecksumIEEE([]byte(strconv.Itoa(n)))) % tables
		byCRC[table] = append(byCRC[table], n)
	}
	s.exec("CREATE DATABASE shop")
	for table := range tables {
		var rows []string
		var last map[string]int
		for i := range rowsPerShard {
			last = map[string]int{"id": i, "ranged": table*1000 + i, "modulo": i*tables + table, "crc": byCRC[table][i], "random": random[table*rowsPerShard+i]}
			rows = append(rows, fmt.Sprintf("(%d,%d,%d,%d,%d,'ann')", i, last["ranged"], last["modulo"], last["crc"], last["random"]))
		}
		s.last = append(s.last, last)
		s.exec("CREATE TABLE shop.users_%04d (id INT PRIMARY KEY, ranged INT UNIQUE, modulo INT UNIQUE, crc INT UNIQUE, random INT UNIQUE, name TEXT); "+
			"INSERT INTO shop.users_%04[1]d VALUES %s", table, strings.Join(rows, ","))
	}
	return s
}

// exec keeps its statements out of the binlog.
func (s *shards) exec(format string, arguments ...any) {
	_, err := s.database.Root.Exec("SET sql_log_bin = 0; " + fmt.Sprintf(format, arguments...))
	require.NoError(s.t, err)
}

func (s *shards) key(layout string, table int) string {
	if layout == "id" {
		return fmt.Sprintf("user%d:%d", table, s.last[table][layout])
	}
	return fmt.Sprint("user:", s.last[table][layout])
}

func (s *shards) set(key, value string) {
	require.NoError(s.t, s.cache.Client.Set(s.t.Context(), key, value, 0).Err())
}

// cached leaves one key for each table in the cache, and returns a daemon with rules for them.
func (s *shards) cached(t testing.TB, layout string) *daemontest.Daemon {
	require.NoError(t, s.cache.Client.FlushAll(t.Context()).Err())
	d := daemontest.New(t, s.database.Addr, s.cache.Addr)
	for table := range s.last {
		s.set(s.key(layout, table), `{"name":"ann"}`)
		if layout == "id" {
			d.Rule(fmt.Sprintf("shop.users_%04d", table), fmt.Sprintf("user%d:{id}", table))
		}
	}
	if layout != "id" {
		d.Rule("shop.users_*", "user:{"+layout+"}")
	}
	return d
}

// load is what the database has been asked to do.
type load struct{ selects, bytes, rows, cpuSeconds float64 }

func (s *shards) loadOf(work func()) (l load) {
	s.exec("FLUSH USER_STATISTICS")
	work()
	require.NoError(s.t, s.database.Root.QueryRow("SELECT SELECT_COMMANDS, BYTES_RECEIVED, ROWS_READ, CPU_TIME "+
		"FROM information_schema.USER_STATISTICS WHERE USER = ?", servers.User).Scan(&l.selects, &l.bytes, &l.rows, &l.cpuSeconds))
	return l
}

func runReport(t testing.TB, d *daemontest.Daemon, flags ...string) (result report.Result) {
	output := d.Run(append([]string{"report", "--json", "--rate", "0"}, flags...)...)
	require.NoError(t, json.Unmarshal([]byte(output.Stdout), &result), output.Stderr)
	require.True(t, result.Complete, result.Error)
	return result
}

// metric sums the daemon's series whose names and labels match.
func metric(t testing.TB, d *daemontest.Daemon, series string) (sum float64) {
	_, body, err := d.Get("/metrics")
	require.NoError(t, err)
	for _, match := range regexp.MustCompile(`(?m)^cachecanal_`+series+`.* (\S+)$`).FindAllStringSubmatch(body, -1) {
		n, _ := strconv.ParseFloat(match[1], 64)
		sum += n
	}
	return sum
}

const consistentChecks, allChecks = `audit_keys_total\{result="consistent"`, "audit_keys_total"

func awaitMetric(t testing.TB, d *daemontest.Daemon, series string, least float64) {
	servertest.Eventually(t, func() error {
		if n := metric(t, d, series); n < least {
			return fmt.Errorf("%s is %v, and not yet %v", series, n, least)
		}
		return nil
	})
}

func TestManyTables(t *testing.T) {
	const tables = 300
	s := newShards(t, tables)
	for _, layout := range layouts[:4] {
		t.Run("a report asks one table for each key/"+layout, func(t *testing.T) {
			d := s.cached(t, layout)
			load := s.loadOf(func() { require.EqualValues(t, tables, runReport(t, d).Consistent) })
			assert.Less(t, load.selects, 3.5*tables, "each table's description and sample, and a look-up for each key")
			assert.Less(t, load.bytes, 600.0*tables, "a look-up names only the keys that are likely to be there")
		})
	}

	t.Run("stale keys share their searches of every table", func(t *testing.T) {
		d := s.cached(t, "modulo")
		for table := range 50 {
			s.set(s.key("modulo", table), `{"name":"bob"}`)
		}
		// At this rate there are three batches, each with stale keys.
		load := s.loadOf(func() { require.EqualValues(t, 50, runReport(t, d, "--wait", "0s", "--rate", "1000").Stuck) })
		assert.Less(t, load.selects, 3.5*tables+3*(tables+50), "what a right cache takes, and three looks at the likely tables and at all")
	})

	// Neither a row that is where it should not be, nor its absence from where it should, may mislead.
	plant := func(t *testing.T, layout string) (d *daemontest.Daemon, stuck []report.Key) {
		d = s.cached(t, layout)
		s.exec("UPDATE shop.users_0001 SET name = 'bob' WHERE id = 99; DELETE FROM shop.users_0002 WHERE id = 99; " +
			"DELETE FROM shop.users_0003 WHERE id = 99; DELETE FROM shop.users_0004 WHERE id = 99; " +
			"UPDATE shop.users_0005 SET name = 'bob' WHERE id = 99; DELETE FROM shop.users_0006 WHERE id = 99; DELETE FROM shop.users_0200 WHERE id > 99")
		for _, table := range []int{3, 4, 5} {
			s.exec("INSERT INTO shop.users_0200 (id, %s, name) VALUES (%d, %d, 'ann')", layout, 100+table, s.last[table][layout])
		}
		s.set(s.key(layout, 4), "null")
		s.set(s.key(layout, 6), "null")
		for _, table := range []int{1, 2, 4} {
			stuck = append(stuck, report.Key(s.key(layout, table)))
		}
		return d, stuck
	}
	for _, layout := range []string{"modulo", "random"} {
		t.Run("a report asks every table before it calls a key stuck/"+layout, func(t *testing.T) {
			d, stuck := plant(t, layout)
			result := runReport(t, d, "--wait", "0s")
			assert.ElementsMatch(t, stuck, result.StaleKeys)
			assert.EqualValues(t, tables-len(stuck), result.Consistent)
		})
	}
	t.Run("so does the continuous audit", func(t *testing.T) {
		d, stuck := plant(t, "modulo")
		d.Set("audit", map[string]any{"rate": 2000, "wait": "100ms", "repair": true})
		d.Start("--from-now")
		awaitMetric(t, d, `deletes_total\{stage="repair"`, float64(len(stuck)))
		awaitMetric(t, d, consistentChecks, metric(t, d, consistentChecks)+2*tables)
		for _, key := range stuck {
			assert.Zero(t, s.cache.Client.Exists(t.Context(), string(key)).Val())
		}
		assert.EqualValues(t, len(stuck), metric(t, d, `deletes_total\{stage="repair"`))
	})

	t.Run("the continuous audit's queries follow its rate", func(t *testing.T) {
		d := s.cached(t, "crc")
		for i := range tables { // Each of these takes every table to confirm.
			s.set(fmt.Sprint("user:", -1-i), "null")
		}
		d.Start("--from-now")
		awaitMetric(t, d, consistentChecks, 1)
		began := time.Now()
		load := s.loadOf(func() { awaitMetric(t, d, consistentChecks, metric(t, d, consistentChecks)+30) })
		const defaultRate = 20
		assert.Less(t, load.selects, 3*defaultRate*(time.Since(began).Seconds()+1))
	})
	t.Run("a migration does not have every table sampled again", func(t *testing.T) {
		d := s.cached(t, "crc")
		d.Set("audit.wait", "1s")
		d.Start("--from-now")
		awaitMetric(t, d, consistentChecks, 1)
		load := s.loadOf(func() {
			_, err := s.database.Root.Exec("SET sql_log_bin = 1; ALTER TABLE shop.users_0007 ADD extra INT")
			require.NoError(t, err)
			awaitMetric(t, d, consistentChecks, metric(t, d, consistentChecks)+50)
		})
		assert.Less(t, load.selects, float64(tables))
	})
}

// childCPU returns the CPU time of the commands that have ended.
func childCPU(t testing.TB) time.Duration {
	var usage syscall.Rusage
	require.NoError(t, syscall.Getrusage(syscall.RUSAGE_CHILDREN, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func (l load) publish(b *testing.B, count float64, per string) {
	b.ReportMetric(l.selects/count, "selects/"+per)
	b.ReportMetric(l.bytes/count, "query-bytes/"+per)
	b.ReportMetric(l.rows/count, "rows-read/"+per)
	b.ReportMetric(1000*l.cpuSeconds/count, "server-cpu-ms/"+per)
}

func (s *shards) benchmarkReport(b *testing.B, layout string, stale int) {
	d, keys := s.cached(b, layout), len(s.last)
	for table := range stale {
		s.set(s.key(layout, table), `{"name":"bob"}`)
	}
	before := childCPU(b)
	s.loadOf(func() {
		for b.Loop() {
			result := runReport(b, d)
			require.EqualValues(b, []int{keys - stale, stale}, []int{int(result.Consistent), int(result.Stuck)})
		}
	}).publish(b, float64(b.N*keys), "key")
	b.ReportMetric(1000*b.Elapsed().Seconds()/float64(b.N*keys), "ms/key")
	b.ReportMetric(1000*(childCPU(b)-before).Seconds()/float64(b.N*keys), "cpu-ms/key")
}

func (s *shards) benchmarkAudit(b *testing.B, layout string) {
	d := s.cached(b, layout)
	d.Start("--from-now")
	awaitMetric(b, d, allChecks, 1)
	awaitMetric(b, d, allChecks, metric(b, d, allChecks)+1) // It rests after it has sampled the tables.
	before := metric(b, d, consistentChecks)
	s.loadOf(func() {
		for b.Loop() {
			time.Sleep(10 * time.Second)
		}
	}).publish(b, b.Elapsed().Seconds(), "s")
	b.ReportMetric((metric(b, d, consistentChecks)-before)/b.Elapsed().Seconds(), "checks/s")
}

// BenchmarkManyTables measures a report on one key for each table, and an idle daemon's audit once it has sampled them.
func BenchmarkManyTables(b *testing.B) {
	for _, tables := range []int{500, 5000} {
		b.Run(fmt.Sprint("tables=", tables), func(b *testing.B) {
			s := newShards(b, tables)
			b.Run("stale/report", func(b *testing.B) { s.benchmarkReport(b, "modulo", tables/100) })
			for _, layout := range layouts {
				b.Run(layout+"/report", func(b *testing.B) { s.benchmarkReport(b, layout, 0) })
				b.Run(layout+"/audit", func(b *testing.B) { s.benchmarkAudit(b, layout) })
			}
		})
	}
}
