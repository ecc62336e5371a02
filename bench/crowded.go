package main

import (
	"context"
	"fmt"
	"hash/crc64"
	"sync"
	"time"

	"github.com/cachecanal/cachecanal/internal/pause"
	"github.com/cachecanal/cachecanal/internal/text"
)

const feedTemplate = "feed:{id}:{*}"

var crcTable = crc64.MakeTable(crc64.ISO)

// feedKey has a page and a hash of the request, which no column gives.
func feedKey(id, page int) string {
	key := fmt.Sprintf("feed:%d:page:%d:", id, page)
	return fmt.Sprintf("%s%016x", key, crc64.Checksum([]byte(key), crcTable))
}

// crowdedLatency has one daemon serve each kind of rule in turn, in a Redis that is too full to scan.
func crowdedLatency(r *rig) {
	commits, others := scaled(4*commitsPerSecond), scaled(4_000_000)
	rows := commits * *rounds // Each round has its own, which the last one's second deletes do not touch.
	r.needReceipts(rows)
	for _, table := range []string{"accounts", "feeds", "lists"} {
		r.exec("CREATE TABLE shop.%s LIKE shop.users", table)
		r.insert(table, 0, rows)
	}
	r.exec(`CREATE TABLE shop.entries (id BIGINT PRIMARY KEY, list_id BIGINT, FOREIGN KEY (list_id) REFERENCES shop.lists (id) ON DELETE CASCADE);
		INSERT INTO shop.entries SELECT id, id FROM shop.lists`)
	kinds := []struct {
		name string
		change
		p50, p99 series
	}{
		{name: "row rule", change: func(id int) (string, string) { return updateRow("accounts", id), fmt.Sprint("account:", id) }},
		{name: twoHops, change: func(id int) (string, string) { return updateRow("users", id), fmt.Sprint("receipt:", id) }},
		{name: "wildcard", change: func(id int) (string, string) { return updateRow("feeds", id), feedKey(id, 1) }},
		{name: "cascade", change: func(id int) (string, string) {
			return fmt.Sprint("DELETE FROM shop.lists WHERE id=", id), fmt.Sprint("entry:", id)
		}},
	}
	r.emptyCache()
	r.fill("session", others)
	d := r.configure(nil, tableRule("accounts", "account:{id}"), receiptsRule, tableRule("feeds", feedTemplate), tableRule("entries", "entry:{id}"))
	p := d.start()
	defer p.Kill()
	r.awaitMark(p)

	fmt.Printf("\nCommit to key gone beside %s, at %d transactions a second\n", text.Count(others, "other key"), commitsPerSecond)
	sweeps, stopSampling := d.sweeps(), d.sampleReadiness()
	for round := range *rounds {
		for i := range kinds {
			k := &kinds[i]
			windows := r.staleWindows(round*commits, commits, k.change)
			k.p50, k.p99 = append(k.p50, windows.median()), append(k.p99, windows.quantile(0.99))
		}
	}
	samples, refusals := stopSampling()
	for _, k := range kinds {
		k.p50.print(k.name+", p50", "ms")
		k.p99.print(k.name+", p99", "ms")
	}
	for _, k := range kinds[1:] {
		atMost(k.name+", p50 in ms", k.p50.median(), 10)
		aimAtMost(k.name+", times a row rule's p50", k.p50.median()/kinds[0].p50.median(), 2)
	}
	atMost("sweeps", d.sweeps()-sweeps, 0)
	atMost("times not ready, of "+text.Count(samples, "sample"), float64(len(refusals)), 0)
	if len(refusals) > 0 {
		fmt.Println("         the first:", refusals[0])
	}
}

// sampleReadiness asks /readyz ten times a second, until stop is called.
func (d *daemon) sampleReadiness() (stop func() (samples int, refusals []error)) {
	sampling, cancel := context.WithCancel(ctx)
	var (
		samples  int
		refusals []error
		sampler  sync.WaitGroup
	)
	sampler.Go(func() {
		for ; pause.For(sampling, 100*time.Millisecond) == nil; samples++ {
			if _, err := d.get("/readyz"); err != nil {
				refusals = append(refusals, err)
			}
		}
	})
	return func() (int, []error) {
		cancel()
		sampler.Wait()
		return samples, refusals
	}
}
