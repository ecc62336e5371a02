package view

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/cachecanal/cachecanal/simulator"
)

func TestARangeKeepsItsUnits(t *testing.T) {
	for r, want := range map[simulator.Range]string{
		{Low: 1.8, High: 2}: "1.8–2ms", {Low: 900, High: 1200}: "900ms–1.2s", {Low: 1000, High: 2000}: "1–2s",
		{Low: 505, High: 505.2}: "505ms",
	} {
		assert.Equal(t, want, span(&r, duration).Text)
	}
	assert.Equal(t, "0–100%", span(&simulator.Range{High: 1}, percent).Text)
	assert.Equal(t, "?", span(nil, percent).Text)
}

func TestFrequency(t *testing.T) {
	for perDay, want := range map[float64]string{
		3e7: "350 a second", 995: "41 an hour", 0.84: "1 a day", 0.1: "37 a year", 0: "under 1 a year",
	} {
		assert.Equal(t, want, frequency(perDay))
	}
}

func TestNothingIsDrawnWhereNothingStuck(t *testing.T) {
	point := func(delayMS float64, stuck int, r simulator.Range) simulator.SweepPoint {
		return simulator.SweepPoint{DelayMS: delayMS, LoadResult: simulator.LoadResult{Stuck: stuck, Ranges: simulator.Ranges{StuckPerWrite: &r}}}
	}
	points := []simulator.SweepPoint{point(1, 2, simulator.Range{Low: 0.001, High: 0.03}), point(2, 0, simulator.Range{High: 0.02}), point(5, 0, simulator.Range{High: 0.02})}
	var out strings.Builder
	Terminal{Out: &out}.Sweep(simulator.DefaultLoad(), simulator.Wait{}, points)
	assert.Regexp(t, `1–30 █+ +\?\n2ms .* 0–20 +\?\n5ms .* 0–20 +\?\n`, out.String())

	assert.Equal(t, []float64{30, 0, 0}, sweepCharts(points)[0].Lines[0].values)
	assert.Empty(t, sweepCharts(points[1:]))
}
