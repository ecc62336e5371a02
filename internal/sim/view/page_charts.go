package view

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/cachecanal/cachecanal/internal/sim"
)

// The plot's edges within a chart's view box of 420 by 220.
const plotLeft, plotRight, plotTop, plotBottom = 46.0, 404.0, 12.0, 194.0

type chart struct {
	Title, Story   string
	Lines          []line
	XTicks, YTicks []tick
}

type line struct {
	Name, Note, Class string
	values            []float64
	Points, Area      string
}

type tick struct {
	At    float64
	Label string
}

// plot lays the lines out on one scale, at even steps along the x axis. An empty label draws no tick.
func (c chart) plot(xLabel func(i int) string, yLabel func(float64) string) chart {
	most := max(largest(c.Lines, func(l line) float64 { return slices.Max(l.values) }), 1)
	step := math.Pow(10, math.Floor(math.Log10(most)))
	if most/step < 2 && step >= 10 {
		step /= 2
	} else if most/step > 5 {
		step *= 2
	}
	steps, count := math.Ceil(most/step), len(c.Lines[0].values)
	round := func(at float64) float64 { return math.Round(at*10) / 10 }
	x := func(i int) float64 { return round(plotLeft + (plotRight-plotLeft)*float64(i)/float64(count-1)) }
	y := func(value float64) float64 { return round(plotBottom - (plotBottom-plotTop)*value/(steps*step)) }
	for i := range int(steps) + 1 {
		c.YTicks = append(c.YTicks, tick{y(float64(i) * step), yLabel(float64(i) * step)})
	}
	for i := range count {
		if label := xLabel(i); label != "" {
			c.XTicks = append(c.XTicks, tick{x(i), label})
		}
	}
	for i, l := range c.Lines {
		var points strings.Builder
		for j, value := range l.values {
			fmt.Fprintf(&points, "%g,%g ", x(j), y(value))
		}
		c.Lines[i].Points = points.String()
		c.Lines[i].Area = fmt.Sprintf("%s%g,%g %g,%[3]g", &points, plotRight, plotBottom, plotLeft)
	}
	return c
}

func wholeNumber(value float64) string { return number(int(value)) }

func sweepCharts(points []sim.SweepPoint) []chart {
	stuck, stale := line{Class: "first"}, line{Class: "middle"}
	for _, point := range points {
		stuck.values = append(stuck.values, float64(point.Stuck))
		stale.values = append(stale.values, 100*point.StaleShare)
	}
	delay := func(i int) string { return duration(points[i].DelayMS) }
	return []chart{
		chart{Title: "Values stuck, by delay", Lines: []line{stuck}}.plot(delay, wholeNumber),
		chart{Title: "Stale reads, by delay", Lines: []line{stale}}.plot(delay, func(v float64) string {
			return share(v / 100)
		}),
	}
}

func guardChart(result sim.GuardResult) chart {
	c := chart{Title: result.Name, Story: result.Story}
	for _, series := range result.Series {
		c.Lines = append(c.Lines, line{
			Name: series.Name, Note: describeSeries(series), Class: "middle", values: series.LoadsPerSecond,
		})
	}
	c.Lines[0].Class, c.Lines[len(c.Lines)-1].Class = "first", "last"
	return c.plot(func(i int) string {
		if i%8 != 0 {
			return ""
		}
		return fmt.Sprintf("%gs", result.FromSeconds+float64(i)*result.BucketSeconds)
	}, wholeNumber)
}
