package main

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/cachecanal/cachecanal/internal/servers"
)

// barrierCost counts all the daemon's queries, which are nearly all the barrier's.
func barrierCost(r *rig) {
	fmt.Printf("\nThe daemon's queries a second, idle and at %d transactions a second (one round)\n", commitsPerSecond)
	fmt.Printf("  %-6s %11s %6s %6s %18s\n", "GTIDs", "connections", "idle", "busy", "p50 to key gone")
	r.needRows(scaled(3 * commitsPerSecond))
	r.barrierRows(map[servers.Flavor]string{servers.MySQL: "off", servers.MariaDB: "on"}[r.database.Flavor])
	r.withGTIDs(func() { r.barrierRows("on") })
}

// withGTIDs turns them on for the time of measure, which it skips on MariaDB: that always has them.
func (r *rig) withGTIDs(measure func()) {
	if r.database.Flavor != servers.MySQL {
		return
	}
	modes := []string{"OFF", "OFF_PERMISSIVE", "ON_PERMISSIVE", "ON"}
	r.exec("SET GLOBAL enforce_gtid_consistency=ON")
	for _, mode := range modes {
		r.exec("SET GLOBAL gtid_mode=%s", mode)
	}
	measure()
	for _, mode := range slices.Backward(modes) {
		r.exec("SET GLOBAL gtid_mode=%s", mode)
	}
}

func (r *rig) barrierRows(gtids string) {
	// rate leaves out the queries that the load makes.
	rate := func(own int, load func()) float64 {
		questions := func() int { return must(strconv.Atoi(r.row("SHOW GLOBAL STATUS LIKE 'Questions'")[1])) }
		before, began := questions(), time.Now()
		load()
		return float64(questions()-before-own-1) / time.Since(began).Seconds()
	}
	for _, connections := range []int{10, 1000} {
		pool := r.connect()
		var closers []func() error
		for range scaled(connections) - writers {
			conn := must(pool.Conn(ctx))
			must(conn.ExecContext(ctx, "SELECT * FROM shop.users WHERE id=0")) // The server lists only those that have had a transaction.
			closers = append(closers, conn.Close)
		}
		r.emptyCache()
		p, commits := r.configure(nil, usersRule).start(), scaled(3*commitsPerSecond)
		idle := rate(0, func() { time.Sleep(time.Duration(commits) * time.Second / commitsPerSecond) })
		var windows series
		busy := rate(commits, func() { windows = r.staleWindows(0, commits, updateUser) })
		fmt.Printf("  %-6s %11d %6.0f %6.0f %15.2f ms\n", gtids, connections, idle, busy, windows.median())
		p.Kill()
		for _, closeConn := range closers {
			check(closeConn())
		}
		check(pool.Close())
	}
}
