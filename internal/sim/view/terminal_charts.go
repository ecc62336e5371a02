package view

import (
	"fmt"
	"math"
	"strings"

	"github.com/cachecanal/cachecanal/internal/sim"
)

// Load draws the table of strategies under seeded traffic.
func (t Terminal) Load(config sim.LoadConfig, results []sim.LoadResult) {
	t.line(t.paint(heading, "How stale is each strategy under load?"))
	t.paragraph(faint, describeTraffic(config))
	t.line()
	const figures = "%7s %7s%7s%8s %8s %8s%8s"
	t.line(t.paint(heading, fmt.Sprintf("%50s%22s %8s %16s", "", "stale window", "database", "write latency")))
	t.line(t.paint(heading, pad("", strategyWidth)+pad("stale reads", 21)+
		fmt.Sprintf(figures, "stuck", "p50", "p99", "max", "loads", "p50", "p99")))
	worst := largest(results, func(r sim.LoadResult) float64 { return r.StaleShare })
	for _, r := range results {
		t.line(pad(r.Strategy, strategyWidth), fmt.Sprintf("%7s ", percent(r.StaleShare)),
			t.paint(unsure, bar(r.StaleShare/worst, 13)),
			fmt.Sprintf(figures, number(r.Stuck), duration(r.Window.P50), duration(r.Window.P99), duration(r.Window.Max),
				number(r.Loads), duration(r.WriteLatency.P50), duration(r.WriteLatency.P99)))
	}
	t.line()
	t.paragraph(faint, "Stuck counts the stale windows that only a later write or the TTL could end.")
}

// Sweep draws the double delete's outcome against its delay.
func (t Terminal) Sweep(points []sim.SweepPoint) {
	t.line(t.paint(heading, "How long should the double delete wait?"))
	t.paragraph(faint, "The same traffic for each delay, with stalls and no other faults.")
	t.line()
	t.line(t.paint(heading, fmt.Sprintf("%6s   %-40s%s", "delay", "values stuck", "stale reads")))
	mostStuck := largest(points, func(p sim.SweepPoint) float64 { return float64(p.Stuck) })
	mostStale := largest(points, func(p sim.SweepPoint) float64 { return p.StaleShare })
	for _, p := range points {
		t.line(fmt.Sprintf("%6s   %5d ", duration(p.DelayMS), p.Stuck), t.paint(bad, bar(float64(p.Stuck)/mostStuck, 32)),
			fmt.Sprintf(" %7s ", percent(p.StaleShare)), t.paint(unsure, bar(p.StaleShare/mostStale, 32)))
	}
	t.line()
	t.paragraph("", advice(points))
}

// Guard draws database load over time, a chart for each variant on one scale.
func (t Terminal) Guard(result sim.GuardResult) {
	t.line(t.paint(heading, result.Name+": database loads a second"))
	t.paragraph(faint, result.Story)
	const rows, bucketWidth = 4, 2
	top := largest(result.Series, func(s sim.Series) float64 { return s.Peak })
	buckets := len(result.Series[0].LoadsPerSecond)
	for i, series := range result.Series {
		t.line()
		t.line(t.paint(heading, series.Name), ": ", describeSeries(series))
		tone := good
		if i == 0 {
			tone = bad
		}
		for row := rows - 1; row >= 0; row-- {
			var columns strings.Builder
			for _, value := range series.LoadsPerSecond {
				eighths := min(max(int(math.Ceil(value/top*rows*8))-8*row, 0), 8)
				columns.WriteString(strings.Repeat(string([]rune(" ▁▂▃▄▅▆▇█")[eighths]), bucketWidth))
			}
			label := map[int]string{0: "0", rows - 1: number(int(top))}[row]
			t.line(t.paint(faint, fmt.Sprintf("%6s │", label)), t.paint(tone, columns.String()))
		}
	}
	axis := "        "
	for bucket := 0; bucket <= buckets; bucket += 8 {
		axis += pad(fmt.Sprintf("%gs", result.FromSeconds+float64(bucket)*result.BucketSeconds), 8*bucketWidth)
	}
	t.line(t.paint(faint, "       └"+strings.Repeat("─", buckets*bucketWidth)))
	t.line(t.paint(faint, axis))
}

func describeSeries(s sim.Series) string {
	return fmt.Sprintf("%s, peak %s a second, %s over %s",
		plural(s.Loads, "load"), number(int(s.Peak)), plural(s.SlowReads, "read"), sim.SlowRead)
}

// bar draws a share of columns. Anything above zero shows.
func bar(share float64, columns int) string {
	eighths := int(math.Ceil(share * float64(columns*8)))
	return pad(strings.Repeat("█", eighths/8)+[]string{"", "▏", "▎", "▍", "▌", "▋", "▊", "▉"}[eighths%8], columns)
}
