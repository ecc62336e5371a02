package simtest_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/cachecanal/cachecanal/strategies"
	"github.com/cachecanal/cachecanal/strategies/simtest"
)

func deleteTwiceAfter() strategies.Strategy {
	strategy := strategies.DBThenDelete()
	strategy.Name = "delete-twice-after"
	strategy.Write = func(ctx context.Context, update *strategies.Update) {
		update.Run(ctx)
		_ = update.Store.Delete(ctx, update.Keys())
		update.Later(time.Second, func() { _ = update.Store.Delete(ctx, update.Keys()) })
	}
	return strategy
}

func Example() {
	scenario := simtest.Scenario{Name: "stall", Story: "A reader stalls.", Writers: 1, Readers: 1, SlowReaders: true}
	result, err := simtest.Explore(context.Background(), deleteTwiceAfter(), scenario)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(simtest.Timeline(result, scenario))
	// Output:
	// delete-twice-after in stall
	// A reader stalls.
	// Stuck in 1 of 35 schedules. This is the shortest.
	//
	//     reader         writer      │  cache   database
	// ───────────────────────────────┼───────────────────
	//     ┆              ┆           │  -       100
	//  1  GET → miss     ┆           │  -       100
	//  2  SELECT → 100   ┆           │  -       100
	//  3  ┆              COMMIT 99   │  -       99
	//  4  ┆              DEL         │  -       99
	//  5  ┆              waits 1s    │  -       99
	//  6  ┆              DEL         │  -       99
	//  7  SET 100        ┆           │░ 100 ░░░ 99 ░░░░░░ stale
	//  8  returns 100    ┆           │░ 100 ░░░ 99 ░░░░░░ stale
	//
	// STUCK. The cache says 100 and the database says 99, until the TTL.
}
