package view

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/cachecanal/cachecanal/internal/sim"
)

func TestARangeKeepsItsUnits(t *testing.T) {
	for r, want := range map[sim.Range]string{
		{Low: 1.8, High: 2}: "1.8–2ms", {Low: 900, High: 1200}: "900ms–1.2s", {Low: 1000, High: 2000}: "1–2s",
		{Low: 505, High: 505.2}: "505ms",
	} {
		assert.Equal(t, want, span(&r, duration).Text)
	}
	assert.Equal(t, "0–100%", span(&sim.Range{High: 1}, percent).Text)
	assert.Equal(t, "?", span(nil, percent).Text)
}

func TestFrequency(t *testing.T) {
	for perDay, want := range map[float64]string{
		3e7: "350 a second", 995: "41 an hour", 0.84: "1 a day", 0.1: "37 a year", 0: "under 1 a year",
	} {
		assert.Equal(t, want, frequency(perDay))
	}
}
