package view

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/cachecanal/cachecanal/simulator"
)

// The plot's edges within a chart's view box, which is 420 wide, and the room below it for labels.
const plotLeft, plotRight, plotTop, labelRoom = 46.0, 404.0, 12.0, 26

type chart struct {
	Title, Story   string
	Height         int
	Lines          []line
	XTicks, YTicks []tick
}

type line struct {
	Name, Note, Class string
	// values is the line. With floor it is the top of a band instead.
	values, floor []float64
	Points, Area  string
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
	plotBottom := float64(c.Height - labelRoom)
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
		var points, floor []string
		for j, value := range l.values {
			points = append(points, fmt.Sprintf("%g,%g", x(j), y(value)))
		}
		for j, value := range slices.Backward(l.floor) {
			floor = append(floor, fmt.Sprintf("%g,%g", x(j), y(value)))
		}
		if floor == nil {
			c.Lines[i].Points = strings.Join(points, " ")
			floor = []string{fmt.Sprintf("%g,%g %g,%[2]g", plotRight, plotBottom, plotLeft)}
		}
		c.Lines[i].Area = strings.Join(append(points, floor...), " ")
	}
	return c
}

func wholeNumber(value float64) string { return number(int(value)) }

func sweepCharts(points []simulator.SweepPoint) (charts []chart) {
	band := func(title, class string, scale float64, unit string, of func(simulator.SweepPoint) (r *simulator.Range, cases int)) {
		l, delays := line{Class: class + " band"}, []string{}
		for _, point := range points {
			if r, cases := of(point); r != nil {
				if cases == 0 { // As for a bar.
					r = &simulator.Range{}
				}
				l.values, l.floor = append(l.values, scale*r.High), append(l.floor, scale*r.Low)
				delays = append(delays, duration(point.DelayMS))
			}
		}
		if len(delays) < 2 || slices.Max(l.values) == 0 {
			return
		}
		for i := len(delays) - 2; i >= 0; i -= 2 { // There is room for every other label.
			delays[i] = ""
		}
		charts = append(charts, chart{Title: title, Height: 340, Lines: []line{l}}.plot(
			func(i int) string { return delays[i] }, func(value float64) string { return twoDigits(value) + unit }))
	}
	band("Stuck per 1,000 writes, by wait", "first", 1000, "", func(p simulator.SweepPoint) (*simulator.Range, int) { return p.Ranges.StuckPerWrite, p.Stuck })
	band("Stale reads, by wait", "middle", 100, "%", func(p simulator.SweepPoint) (*simulator.Range, int) { return p.Ranges.StaleShare, p.StaleReads })
	return charts
}

func guardChart(result simulator.GuardResult) chart {
	c := chart{Height: 220, Title: result.Name, Story: result.Story}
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
