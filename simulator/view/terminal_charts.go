package view

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/cachecanal/cachecanal/simulator"
)

// Load draws the table of strategies under seeded traffic.
func (t Terminal) Load(config simulator.LoadConfig, results []simulator.LoadResult) {
	t.line(t.paint(heading, "How stale is each strategy under load?"))
	t.paragraph(faint, describeTraffic(config))
	t.line()
	t.table(loadTable(results), 0)
	t.line()
	t.paragraph(faint, loadNote)
}

// Wait says how long the double delete should wait, and why.
func (t Terminal) Wait(wait simulator.Wait) {
	a := adviceOf(wait)
	t.line(t.paint(heading, "How long should the double delete wait?"))
	t.paragraph(heading, a.Answer)
	t.line()
	if a.Rule != nil {
		t.numbered(a.Rule)
		t.line()
		t.paragraph("", a.Risk)
		t.line()
	}
}

// Sweep follows [Terminal.Wait] with what each shorter delay risks.
func (t Terminal) Sweep(config simulator.LoadConfig, wait simulator.Wait, points []simulator.SweepPoint) {
	t.paragraph(faint, sweepLead(config))
	t.line()
	t.table(sweepTable(wait, points), 16)
	t.line()
	t.paragraph(faint, rangesNote)
	t.line()
	t.paragraph("", commandLead)
	for _, line := range commandLines(wait.Command, Width-2) {
		t.line("  ", line)
	}
}

// table draws figures in columns, and a bar of up to barWidth after each that has a size.
func (t Terminal) table(figures table, barWidth int) {
	top, bottom := tableRow{}, tableRow{Name: figures.Corner}
	for _, c := range figures.Columns {
		top.Figures = append(top.Figures, figure{Text: c.Top, Tone: heading})
		bottom.Figures = append(bottom.Figures, figure{Text: c.Bottom, Tone: heading})
	}
	rows := append([]tableRow{top, bottom}, figures.Rows...)
	widest := func(text func(tableRow) string) int {
		return int(largest(rows, func(row tableRow) float64 { return float64(width(text(row))) }))
	}
	for _, row := range rows {
		text := pad(row.Name, widest(func(r tableRow) string { return r.Name }))
		for i, f := range row.Figures {
			text += pad("", 2+widest(func(r tableRow) string { return r.Figures[i].Text })-width(f.Text)) + t.paint(f.Tone, f.Text)
			if barWidth > 0 && slices.ContainsFunc(rows, func(r tableRow) bool { return r.Figures[i].Size > 0 }) {
				text += " " + t.paint(unsure, bar(figures.Bar(row, i), barWidth))
			}
		}
		if row.Advised {
			text = strings.TrimRight(text, " ") + t.paint(heading, "  ← the answer")
		}
		t.line(text)
	}
}

// Guard draws database load over time, a chart for each variant on one scale.
func (t Terminal) Guard(result simulator.GuardResult) {
	t.line(t.paint(heading, result.Name+": database loads a second"))
	t.paragraph(faint, result.Story+" "+guardNote(result.Seed))
	const rows, bucketWidth = 4, 2
	top := largest(result.Series, func(s simulator.Series) float64 { return s.Peak })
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

// bar draws a share of columns. Anything above zero shows.
func bar(share float64, columns int) string {
	eighths := int(math.Ceil(share * float64(columns*8)))
	return pad(strings.Repeat("█", eighths/8)+[]string{"", "▏", "▎", "▍", "▌", "▋", "▊", "▉"}[eighths%8], columns)
}
