package main

import (
	"fmt"
	"math"
	"slices"

	"github.com/cachecanal/cachecanal/internal/text"
)

// series is the measurements of one thing.
type series []float64

func (s series) quantile(q float64) float64 {
	return slices.Sorted(slices.Values(s))[int(math.Round(q*float64(len(s)-1)))]
}

func (s series) median() float64 { return s.quantile(0.5) }

func number(value float64) string {
	if value >= 100 {
		return text.Number(int64(value))
	}
	return fmt.Sprintf("%.2f", value)
}

func (s series) print(name, unit string) {
	fmt.Printf("  %-34s %10s %-10s (%s to %s)\n", name, number(s.median()), unit, number(s.quantile(0)), number(s.quantile(1)))
}

type contender struct {
	name string
	run  func() float64
}

// compare runs the contenders in turn, round after round, so that they share the machine's moods.
func compare(title, unit string, contenders ...contender) map[string]float64 {
	fmt.Printf("\n%s\n", title)
	results := make([]series, len(contenders))
	for range *rounds {
		for i, c := range contenders {
			results[i] = append(results[i], c.run())
		}
	}
	medians := map[string]float64{}
	for i, c := range contenders {
		results[i].print(c.name, unit)
		medians[c.name] = results[i].median()
	}
	return medians
}

func atLeast(what string, got, target float64) { verdict(what, got, "at least", target, got >= target) }
func atMost(what string, got, target float64)  { verdict(what, got, "at most", target, got <= target) }

func aimAtLeast(what string, got, target float64) { aim(what, got, "at least", target, got >= target) }
func aimAtMost(what string, got, target float64)  { aim(what, got, "at most", target, got <= target) }

// aim prints a goal that may be missed.
func aim(what string, got float64, relation string, target float64, holds bool) {
	fmt.Printf("  %-6s %s: %.2f, the aim is %s %g\n", map[bool]string{true: "ok", false: "short"}[holds], what, got, relation, target)
}

func verdict(what string, got float64, relation string, target float64, holds bool) {
	fmt.Printf("  %-6s %s: %.2f, must be %s %g\n", map[bool]string{true: "ok", false: "MISSED"}[holds], what, got, relation, target)
}
