package main

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"strconv"
	"time"

	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/internal/text"
)

var peakMemory = regexp.MustCompile(`VmHWM:\s*(\d+)`)

func canReadMemory() bool {
	if runtime.GOOS != "linux" {
		fmt.Println("\nMemory is read from /proc, so it is measured on Linux only.")
	}
	return runtime.GOOS == "linux"
}

func peakMB(p *servers.Process) float64 {
	status := must(os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID())))
	return must(strconv.ParseFloat(string(peakMemory.FindSubmatch(status)[1]), 64)) / 1000
}

func memory(r *rig) {
	if !canReadMemory() {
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
			return peakMB(p)
		}
	}
	small, large := text.Count(rows, "row"), text.Count(10*rows, "row")
	peaks := compare("Peak resident memory while catching up", "MB", contender{small, peak(short)}, contender{large, peak(long)})
	atMost("MB with the larger backlog", peaks[large], 100)
	atMost("growth with ten times the backlog", peaks[large]/peaks[small], 1.25)
}

// namesMemory measures the daemon while it holds the names of live keys, whether it found them or was told of them.
func namesMemory(r *rig) {
	if !canReadMemory() {
		return
	}
	keys := make([]string, scaled(1_000_000))
	r.needRows(1)
	fmt.Printf("\nPeak resident memory with %s (one round)\n", text.Count(len(keys), "live wildcard key"))
	for _, pages := range []int{5, 1} {
		for i := range keys {
			keys[i] = feedKey(i/pages, i%pages)
		}
		for _, when := range []string{"before", "after"} {
			r.emptyCache()
			if when == "before" {
				r.cache(keys)
			}
			d := r.configure(nil, tableRule("users", feedTemplate))
			p := d.start()
			if when == "after" {
				r.cache(keys)
			}
			r.exec("%s", updateRow("users", 0))
			r.awaitMark(p)
			if must(r.redis.Client.Exists(ctx, keys[:pages]...).Result()) > 0 {
				check(errors.New("the daemon left a changed row's wildcard keys"))
			}
			atMost(fmt.Sprintf("MB with %s an id, cached %s the start", text.Count(pages, "key"), when), peakMB(p), 150)
			p.Kill()
		}
	}
}
