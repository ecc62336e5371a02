package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"regexp"
	"strconv"

	"golang.org/x/sync/errgroup"

	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/strategies"
)

const sysbenchTables = 4

var transactionRate = regexp.MustCompile(`transactions: +\d+ +\(([\d.]+) per sec`)

func (r *rig) sysbench(verb string) []byte {
	output, err := exec.Command(must(servers.Program("SYSBENCH", "sysbench")), "oltp_write_only", verb,
		"--mysql-host="+servers.Host, "--mysql-port="+servers.Port(r.database.Addr), "--mysql-user=root", "--mysql-db=shop", "--threads=8",
		fmt.Sprint("--tables=", sysbenchTables), fmt.Sprint("--table-size=", scaled(25_000)), fmt.Sprint("--time=", scaled(5)),
	).CombinedOutput()
	if err != nil {
		check(fmt.Errorf("sysbench: %w\n%s", err, output))
	}
	return output
}

func sysbench(r *rig) {
	r.sysbench("prepare")
	r.emptyCache()
	var rules []rule
	for i := 1; i <= sysbenchTables; i++ {
		rules = append(rules, tableRule(fmt.Sprint("sbtest", i), fmt.Sprintf("sb%d:{id}", i)))
	}
	d := r.configure(nil, rules...)
	load := func() float64 {
		return must(strconv.ParseFloat(string(transactionRate.FindSubmatch(r.sysbench("run"))[1]), 64))
	}
	rates := compare("sysbench oltp_write_only, 8 threads; the daemon and Redis share the database's cores", "commits/s",
		contender{"alone", load},
		contender{"with per-row, watching nothing", func() float64 {
			defer r.launchPeer(1, r.logEnd(), r.logEnd()).Kill()
			r.awaitBinlogReader()
			return load()
		}},
		contender{"with cachecanal", func() float64 {
			defer d.start().Kill()
			return load()
		}})
	fmt.Printf("         share of the rate alone: %.2f\n", rates["with cachecanal"]/rates["alone"])

	defer d.start().Kill()
	reading, stop := context.WithCancel(ctx)
	var readers errgroup.Group
	for range 4 {
		readers.Go(func() error { return r.readSysbenchRows(reading) })
	}
	for range 3 {
		load()
	}
	stop()
	check(readers.Wait())
	var report struct{ Checked, Stale, Unverifiable int }
	output, _ := exec.Command(*binary, "report", "--json", "-c", d.path).Output() // A finding gives status 1.
	check(json.Unmarshal(output, &report))
	atLeast("keys that readers cached during that load, and the report checked", float64(report.Checked), 1)
	atMost("stuck or unverifiable keys", float64(report.Stale+report.Unverifiable), 0)
}

func (r *rig) readSysbenchRows(reading context.Context) error {
	type row struct {
		ID, K  int
		C, Pad string
	}
	cache := must(strategies.New[row](r.redis.Client, strategies.Options{}))
	pool := r.connect()
	defer pool.Close()
	for reading.Err() == nil {
		table, id := 1+rand.IntN(sysbenchTables), 1+rand.IntN(scaled(25_000))
		if rand.IntN(2) == 0 { // sysbench's writes crowd the middle.
			id = scaled(25_000)/2 + rand.IntN(200) - 100
		}
		_, err := cache.Get(ctx, fmt.Sprintf("sb%d:%d", table, id), func(context.Context) (found row, err error) {
			err = pool.QueryRow(fmt.Sprintf("SELECT id, k, c, pad FROM shop.sbtest%d WHERE id=%d", table, id)).Scan(&found.ID, &found.K, &found.C, &found.Pad)
			if errors.Is(err, sql.ErrNoRows) {
				err = strategies.ErrNotFound
			}
			return found, err
		})
		if err != nil && !errors.Is(err, strategies.ErrNotFound) {
			return err
		}
	}
	return nil
}
