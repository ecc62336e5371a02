package main

import (
	"fmt"
	"runtime"
	"strconv"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/internal/text"
)

// slowLimit is when a contender is stopped, and rated by the keys that it has deleted so far.
const slowLimit = 6 * time.Second

const (
	otherBuild = ", other build"
	twoHops    = "two-hop join"
)

// backlog is a stretch of the log that a stopped daemon has yet to read.
type backlog struct {
	*daemon
	// other is the build that -other names, stopped at the same place.
	other *daemon
	// join, if there is one, was stopped there with receiptsRule.
	join     *daemon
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

// usersBacklog changes so many users, each once.
func (r *rig) usersBacklog(rows int, write func()) *backlog {
	r.needReceipts(rows)
	join := r.stoppedDaemon(*binary, receiptsRule)
	b := r.backlog(rows, rows, write, usersRule)
	b.join = join
	return b
}

func updateRow(table string, id int) string {
	return fmt.Sprintf("UPDATE shop.%s SET n=n+1 WHERE id=%d", table, id)
}

func (r *rig) singleBacklog() *backlog {
	if rows := scaled(1_500_000); r.single == nil {
		r.single = r.usersBacklog(rows, func() { r.write(rows, 200, func(i int) string { return updateRow("users", i) }) })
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
		r.bulk = r.usersBacklog(rows, func() { r.updateInBulk(rows) })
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

// compareJoin has each changed user lead to one receipt's key.
func (b *backlog) compareJoin(shape string) {
	receipts := *b
	receipts.fillCache = func() { b.fill("receipt", b.keys) }
	rates := compare("Catch-up through a two-hop join, "+text.Count(b.rows, "row")+" "+shape, "rows/s",
		append(b.builds("row rule"), receipts.deleter(twoHops, b.join.resume), b.peer("per-row", 1))...)
	atLeast("times per-row", rates[twoHops]/rates["per-row"], 5)
	aimAtLeast("share of a row rule's rate", rates[twoHops]/rates["row rule"], 0.5)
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
		rules = append(rules, tableRule(fmt.Sprint("t", i), fmt.Sprintf("t%d:{id}", i)))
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
