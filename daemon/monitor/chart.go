package monitor

import (
	"fmt"
	"math"
	"strings"
	"time"
)

// The plot's place in a chart of 300 by 104.
const plotLeft, plotWidth, plotTop, plotHeight = 44.0, 254.0, 8.0, 76.0

// chart is one figure over time, ready for SVG.
type chart struct {
	Title, Figure, Caption, Tone string
	Line, Area                   string
	Top, Middle, Start, End      string
}

// plot draws from zero up to a round number that is at least least. Time runs up to the last sample.
func (c chart) plot(samples []sample, least float64, value func(i int) float64, label func(float64) string) chart {
	highest := least
	for i := range samples {
		highest = max(highest, value(i))
	}
	top := math.Pow10(int(math.Floor(math.Log10(highest))))
	for _, factor := range []float64{1, 2, 4, 6, 10} {
		if top*factor >= highest {
			top *= factor
			break
		}
	}
	c.Top, c.Middle = label(top), label(top/2)
	if len(samples) == 0 {
		return c
	}
	end := samples[len(samples)-1].at
	span := max(end.Sub(samples[0].at), 10*time.Second)
	x := func(i int) float64 { return plotLeft + plotWidth*(1-float64(end.Sub(samples[i].at))/float64(span)) }
	var line strings.Builder
	for i := range samples {
		fmt.Fprintf(&line, "%.1f,%.1f ", x(i), plotTop+plotHeight*(1-value(i)/top))
	}
	c.Line, c.Start, c.End = line.String(), end.Add(-span).UTC().Format(time.TimeOnly), end.UTC().Format("15:04:05 UTC")
	c.Area = fmt.Sprintf("%.1f,%g %s%g,%[2]g", x(0), plotTop+plotHeight, c.Line, plotLeft+plotWidth)
	return c
}
