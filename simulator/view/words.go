// Package view draws the simulator's reports, for a terminal and as a page. It judges nothing.
package view

import (
	"fmt"
	"strconv"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/cachecanal/cachecanal/simulator"
)

// This file is the wording that both views share.

// tone is how alarming something is: a CSS class on the page, and a colour in the terminal.
type tone string

const (
	bad     tone = "bad"
	good    tone = "good"
	unsure  tone = "unsure"
	faint   tone = "faint"
	heading tone = "heading"
)

// cell is a result in the matrix.
type cell struct {
	Word, Count string
	Tone        tone
}

func cellOf(r simulator.Result, scenario simulator.Scenario) cell {
	switch {
	case r.Verdict == simulator.Stuck && r.Complete:
		return cell{"STUCK", fmt.Sprintf("%d/%d", r.StuckSchedules, r.Schedules), bad}
	case r.Verdict == simulator.Stuck:
		return cell{"STUCK", fmt.Sprintf("%d+", r.StuckSchedules), bad}
	case r.Verdict == simulator.Unknown:
		return cell{"unknown", fmt.Sprintf("%d+", r.Schedules), unsure}
	case scenario.CountsLoads() && r.MaxLoads > 1:
		return cell{plural(r.MaxLoads, "load"), strconv.Itoa(r.Schedules), unsure}
	case scenario.CountsLoads():
		return cell{plural(r.MaxLoads, "load"), strconv.Itoa(r.Schedules), good}
	}
	return cell{string(r.Verdict), strconv.Itoa(r.Schedules), good}
}

// summary says what the search found, and which schedule is drawn.
func summary(r simulator.Result, scenario simulator.Scenario) string {
	schedules := plural(r.Schedules, "schedule")
	switch {
	case !r.Complete && r.Schedules == 1:
		return "This is one schedule. It says nothing about the others."
	case r.Verdict == simulator.Unknown:
		return fmt.Sprintf("The search gave up after %s. None was stuck, but others may be.", schedules)
	case r.Verdict == simulator.Stuck && !r.Complete:
		return fmt.Sprintf("Stuck in %s of the %s tried before the search gave up.", number(r.StuckSchedules), schedules)
	case r.Verdict == simulator.Stuck:
		return fmt.Sprintf("Stuck in %s of %s. This is the shortest.", number(r.StuckSchedules), schedules)
	case scenario.CountsLoads():
		return fmt.Sprintf("At most %s in %s. This is the shortest with that many in which %s missed.",
			plural(r.MaxLoads, "load"), schedules, plural(r.Example.Misses(), "reader"))
	case scenario.SlowReaders && r.Example.RefusesStaleFill():
		return fmt.Sprintf("Never stuck in %s. This is the shortest in which a stale fill is refused.", schedules)
	case r.Example.BypassesOldValue():
		return fmt.Sprintf("Never stuck in %s. This is the shortest in which a reader passes over an old value.", schedules)
	case r.StaleReadSchedules > 0:
		return fmt.Sprintf("Never stuck in %s. A read is stale in %s, and this is the shortest.",
			schedules, number(r.StaleReadSchedules))
	case r.Verdict == simulator.Heals:
		return fmt.Sprintf("Never stuck in %s. The cache is briefly stale in %s, and this is the shortest.",
			schedules, number(r.StaleSchedules))
	}
	return fmt.Sprintf("Never stale in %s. This is the shortest.", schedules)
}

// ending says how a schedule ends.
func ending(h simulator.History, scenario simulator.Scenario) string {
	switch last := h.Last(); {
	case h.CutShort:
		return "The schedule was cut short."
	case h.Stuck:
		return fmt.Sprintf("The cache says %s and the database says %d, until the TTL.", last.Cache, last.Database)
	case scenario.CountsLoads():
		return fmt.Sprintf("%s made %s.", plural(scenario.Readers, "reader"), plural(h.Loads, "database load"))
	case h.BypassesOldValue():
		return "The stale window closed at MaxStaleness. Reads go to the database until the daemon is back."
	case h.EverStale():
		return "The stale window closed."
	}
	return "The cache never held a stale value."
}

func agreement(live simulator.LiveResult) (string, tone) {
	if live.Agrees {
		return fmt.Sprintf("Real MySQL and Redis agree at all %d steps.", len(live.History.Steps)-1), good
	}
	if live.Divergence >= len(live.History.Steps) {
		return fmt.Sprintf("Real MySQL and Redis DISAGREE: they never reach step %d.", live.Divergence), bad
	}
	step := live.History.Steps[live.Divergence]
	return fmt.Sprintf("Real MySQL and Redis DISAGREE at step %d: %q, cache %q, database %d.",
		live.Divergence, step.Action, step.Cache, step.Database), bad
}

func describeTraffic(c simulator.LoadConfig) string {
	return fmt.Sprintf("%s requests a second for %s from %s, %s writes, %s with skew %g, seed %d. "+
		"Latency as p50:p99 is %s for Redis, %s for the database and %s for the binlog. "+
		"The chance per operation is %s of a stall (%s), %s of a writer's crash, %s of a dropped cache write "+
		"and %s of a lost reply.",
		number(int(c.Rate)), c.Duration, plural(c.Clients, "client"), share(c.WriteShare), plural(c.Keys, "key"),
		c.Skew, c.Seed, c.Cache, c.Database, c.Binlog,
		share(c.StallRate), c.Stall, share(c.CrashRate), share(c.DropRate), share(c.LostReplyRate))
}

// group is a run of scenarios under one heading.
type group struct {
	Name        string
	first, Size int
}

func groupsOf(scenarios []simulator.Scenario) (groups []group) {
	for i, scenario := range scenarios {
		if i == 0 || scenario.Group != scenarios[i-1].Group {
			groups = append(groups, group{Name: scenario.Group, first: i})
		}
		groups[len(groups)-1].Size++
	}
	return groups
}

// largest returns the largest measure of the items, or a small positive number, so that it can be divided by.
func largest[T any](items []T, measure func(T) float64) float64 {
	most := 1e-9
	for _, item := range items {
		most = max(most, measure(item))
	}
	return most
}

var english = message.NewPrinter(language.English)

func number(n int) string { return english.Sprint(n) }

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return number(n) + " " + noun + "s"
}

func share(part float64) string { return fmt.Sprintf("%.3g%%", 100*part) }

func duration(ms float64) string {
	switch {
	case ms >= 99_950:
		return fmt.Sprintf("%.0fs", ms/1000)
	case ms >= 999.5:
		return fmt.Sprintf("%.3gs", ms/1000)
	case ms >= 10:
		return fmt.Sprintf("%.0fms", ms)
	}
	return fmt.Sprintf("%.2gms", ms)
}
