package main

import (
	"fmt"
	"os"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/internal/text"
)

// slowLimit is when a contender is stopped, and rated by the keys that it has deleted so far.
const slowLimit = 6 * time.Second

const otherBuild = ", other build"

// backlog is a stretch of the log that a stopped daemon has yet to read.
type backlog struct {
	*daemon
	// other is the build that -other names, stopped at the same place.
	other    *daemon
	from, to mysql.Position
	// rows were changed, and keys of them are watched.
	rows, keys int
	fillCache  func()
}

func (r *rig) backlog(rows, keys int, write func(), rules ...rule) *backlog {
	r.exec("FLUSH BINARY LOGS")
	b := &backlog{daemon: r.stoppedDaemon(*binary, rules...), from: r.logEnd(), rows: rows, keys: keys}
	if *other != "" {
		b.other = r.stoppedDaemon(*other, rules...)
	}
	write()
	b.to, b.fillCache = r.logEnd(), func() { r.fill("user", keys) }
	r.settle()
	return b
}

func updateRow(table string, id int) string {
	return fmt.Sprintf("UPDATE shop.%s SET n=n+1 WHERE id=%d", table, id)
}

func (r *rig) singleBacklog() *backlog {
	if rows := scaled(1_500_000); r.single == nil {
		r.needRows(rows)
		r.single = r.backlog(rows, rows, func() { r.write(rows, 200, func(i int) string { return updateRow("users", i) }) }, usersRule)
	}
	return r.single
}

func (r *rig) updateInBulk(rows int) {
	r.write((rows+999)/1000, 1, func(i int) string {
		return fmt.Sprintf("UPDATE shop.users SET n=n+1 WHERE id >= %d AND id < %d", i*1000, min(i*1000+1000, rows))
	})
}

func (r *rig) bulkBacklog() *backlog {
	if rows := scaled(3_000_000); r.bulk == nil {
		r.needRows(rows)
		r.bulk = r.backlog(rows, rows, func() { r.updateInBulk(rows) }, usersRule)
	}
	return r.bulk
}

// deleteRate returns keys a second, from the launch of a process until the last of them is gone.
func (r *rig) deleteRate(keys int, launch func() *servers.Process) float64 {
	began, p := time.Now(), launch()
	defer p.Kill()
	for {
		left, took := r.cached(), time.Since(began)
		if left <= 0 || took > slowLimit {
			return float64(keys-left) / took.Seconds()
		}
		alive(p)
		time.Sleep(5 * time.Millisecond)
	}
}

func (b *backlog) deleter(name string, launch func() *servers.Process) contender {
	return contender{name, func() float64 {
		b.emptyCache()
		b.fillCache()
		return b.deleteRate(b.keys, launch) * float64(b.rows) / float64(b.keys)
	}}
}

func (b *backlog) builds(name string) []contender {
	builds := []contender{b.deleter(name, b.resume)}
	if b.other != nil {
		builds = append(builds, b.deleter(name+otherBuild, b.other.resume))
	}
	return builds
}

func (b *backlog) peer(name string, keysPerDelete int) contender {
	return b.deleter(name, func() *servers.Process { return b.launchPeer(keysPerDelete, b.from, b.to) })
}

func (b *backlog) limit() contender {
	return contender{"limit", func() float64 {
		began, p := time.Now(), b.launchPeer(0, b.from, b.to)
		if p.Wait(patience) != 0 {
			alive(p)
		}
		return float64(b.rows) / time.Since(began).Seconds()
	}}
}

func (b *backlog) all() []contender {
	return append(b.builds("cachecanal"), b.peer("per-row", 1), b.peer("batched", 1000), b.limit())
}

func singleRows(r *rig) {
	b := r.singleBacklog()
	rates := compare("Catch-up, "+text.Count(b.rows, "single-row transaction"), "rows/s", b.all()...)
	atLeast("times per-row", rates["cachecanal"]/rates["per-row"], 10)
	atLeast("times batched", rates["cachecanal"]/rates["batched"], 3)
	fmt.Printf("         share of the limit: %.2f\n", rates["cachecanal"]/rates["limit"])
}

func bulkRows(r *rig) {
	b := r.bulkBacklog()
	unlink := contender{"UNLINK alone", func() float64 {
		r.emptyCache()
		b.fillCache()
		pipeline := r.redis.Client.WithTimeout(patience).Pipeline()
		for first := 0; first < b.keys; first += 1000 {
			var keys []string
			for id := first; id < min(first+1000, b.keys); id++ {
				keys = append(keys, "user:"+strconv.Itoa(id))
			}
			pipeline.Unlink(ctx, keys...)
		}
		runtime.GC()
		began := time.Now()
		must(pipeline.Exec(ctx))
		return float64(b.keys) / time.Since(began).Seconds()
	}}
	rates := compare("Catch-up, "+text.Count(b.rows, "row")+" in transactions of 1,000", "rows/s", append(b.all(), unlink)...)
	atLeast("times batched", rates["cachecanal"]/rates["batched"], 5)
	fmt.Printf("         share of UNLINK alone: %.2f\n", rates["cachecanal"]/rates["UNLINK alone"])
}

func (r *rig) unwatchedBacklog() *backlog {
	keys := scaled(30_000)
	r.needRows(keys)
	r.exec("CREATE TABLE shop.events " + columns)
	r.insert("events", 0, keys)
	return r.backlog(20*keys, keys, func() {
		r.write(20*keys, 200, func(i int) string {
			return updateRow(map[bool]string{true: "users", false: "events"}[i%20 == 19], i/20)
		})
	}, usersRule)
}

func mostlyUnwatched(r *rig) {
	b := r.unwatchedBacklog()
	rates := compare("Catch-up, single-row transactions of which 95% are on an unwatched table", "rows/s", append(b.builds("cachecanal"), b.limit())...)
	atLeast("share of the limit", rates["cachecanal"]/rates["limit"], 0.8)
}

func (r *rig) manyTablesBacklog(rows int) *backlog {
	tables := scaled(1000)
	each := rows / tables
	r.needRows(each)
	r.write(tables, 10, func(i int) string {
		return fmt.Sprintf("CREATE TABLE shop.t%d LIKE shop.users; INSERT INTO shop.t%[1]d SELECT * FROM shop.users WHERE id < %d", i, each)
	})
	var rules []rule
	for i := range tables {
		rules = append(rules, rule{fmt.Sprint("shop.t", i), []string{fmt.Sprintf("t%d:{id}", i)}})
	}
	many := r.backlog(tables*each, tables*each, func() {
		r.write(tables*each, 200, func(i int) string { return updateRow(fmt.Sprint("t", i%tables), i/tables) })
	}, rules...)
	many.fillCache = func() {
		for i := range tables {
			r.fill(fmt.Sprint("t", i), each)
		}
	}
	return many
}

func manyTables(r *rig) {
	one, tables := r.singleBacklog(), scaled(1000)
	many := r.manyTablesBacklog(one.rows)
	name := text.Count(tables, "table") + ", a rule each"
	rates := compare("Catch-up, single-row transactions by number of tables", "rows/s", append(one.builds("one table"), many.builds(name)...)...)
	atLeast("share of one table's rate", rates[name]/rates["one table"], 0.8)
	r.write(tables, 10, func(i int) string { return fmt.Sprint("DROP TABLE shop.t", i) })
}

var peakMemory = regexp.MustCompile(`VmHWM:\s*(\d+)`)

func memory(r *rig) {
	if runtime.GOOS != "linux" {
		fmt.Println("\nMemory is read from /proc, so it is measured on Linux only.")
		return
	}
	rows := scaled(1_000_000) // Fewer would not fill the buffers.
	r.needRows(rows + 1)
	// The backlogs end together, and the short one is the last tenth of the long one.
	long := r.stoppedDaemon(*binary, usersRule)
	for range 9 {
		r.updateInBulk(rows)
	}
	short := r.stoppedDaemon(*binary, usersRule)
	r.updateInBulk(rows)
	r.exec("%s", updateRow("users", rows))
	r.settle()
	peak := func(d *daemon) func() float64 {
		return func() float64 {
			r.emptyCache()
			r.fill("user", rows+1)
			p := d.resume()
			defer p.Kill()
			for r.cached() > 0 {
				alive(p)
				time.Sleep(20 * time.Millisecond)
			}
			status := must(os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID())))
			return must(strconv.ParseFloat(strings.TrimSpace(string(peakMemory.FindSubmatch(status)[1])), 64)) / 1000
		}
	}
	small, large := text.Count(rows, "row"), text.Count(10*rows, "row")
	peaks := compare("Peak resident memory while catching up", "MB", contender{small, peak(short)}, contender{large, peak(long)})
	atMost("MB with the larger backlog", peaks[large], 100)
	atMost("growth with ten times the backlog", peaks[large]/peaks[small], 1.25)
}
