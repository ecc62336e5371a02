// Package simtest runs a cache strategy through the race simulator from a Go test. It needs no server.
//
// The strategy must take time, chance and concurrency from its [strategies.Runtime], and keep no state of its own
// between runs. One that is seen not to repeat itself is an error.
package simtest

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/cachecanal/cachecanal/simulator"
	"github.com/cachecanal/cachecanal/simulator/view"
	"github.com/cachecanal/cachecanal/strategies"
)

type (
	// Scenario is a cast of writers and readers around one row. Fill one in to make your own.
	Scenario = simulator.Scenario
	// Result is what a scenario's schedules came to, with the shortest of the worst as its Example.
	Result = simulator.Result
)

// The verdicts of a Result.
const (
	Stuck   = simulator.Stuck   // some schedule leaves a stale value until its TTL
	Heals   = simulator.Heals   // every stale window closes
	Fresh   = simulator.Fresh   // there is no stale window
	Unknown = simulator.Unknown // the search found nothing stuck, and did not finish
)

// The faults of a Scenario.
const (
	Crash     = simulator.Crash     // a writer dies
	Drop      = simulator.Drop      // a cache write never arrives
	LoseReply = simulator.LoseReply // a write happens and reports failure
)

// The places that a Scenario's loaders can read from.
const (
	Primary  = simulator.Primary
	Replica  = simulator.Replica  // it may lag for any time
	Snapshot = simulator.Snapshot // a transaction that may have begun before the write
)

// Scenarios returns the named scenarios of `cachecanal sim`, or all of them. An unknown name ends the test.
func Scenarios(t testing.TB, names ...string) []Scenario {
	t.Helper()
	all := simulator.Scenarios()
	if len(names) == 0 {
		return all
	}
	var known []string
	for _, scenario := range all {
		known = append(known, scenario.Name)
	}
	var named []Scenario
	for _, name := range names {
		i := slices.Index(known, name)
		if i < 0 {
			t.Fatalf("there is no scenario %q: choose from %s", name, strings.Join(known, ", "))
		}
		named = append(named, all[i])
	}
	return named
}

// Explore runs the strategy through every schedule of the scenario, or the first 100,000.
func Explore(ctx context.Context, strategy strategies.Strategy, scenario Scenario) (Result, error) {
	return simulator.Explore(ctx, strategy, scenario, simulator.DefaultLimit)
}

// Timeline draws the result's example as text.
func Timeline(result Result, scenario Scenario) string {
	var text strings.Builder
	view.Terminal{Out: &text}.Timeline(result, scenario)
	return text.String()
}

// NeverStuck fails the test, with a timeline, for each scenario in which a stale value can get stuck or the search
// cannot finish. With no scenarios it uses the five races and crashes that head the matrix.
func NeverStuck(t testing.TB, strategy strategies.Strategy, scenarios ...Scenario) {
	t.Helper()
	if len(scenarios) == 0 {
		all := simulator.Scenarios()
		group := all[0].Group
		scenarios = slices.DeleteFunc(all, func(s Scenario) bool { return s.Group != group })
	}
	for _, scenario := range scenarios {
		result, err := Explore(t.Context(), strategy, scenario)
		if err != nil {
			t.Fatal(err)
		}
		if result.Verdict == Stuck || result.Verdict == Unknown {
			t.Errorf("\n%s", Timeline(result, scenario))
		}
	}
}
