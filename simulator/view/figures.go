package view

import (
	"fmt"
	"math"
	"strings"
	"unicode"

	"github.com/cachecanal/cachecanal/simulator"
)

// This file is what both views say of seeded runs.

// table is a row of figures for each strategy or delay.
type table struct {
	// Corner heads the rows' names.
	Corner  string
	Columns []column
	Rows    []tableRow
}

// column is a heading of two lines.
type column struct{ Top, Bottom string }

type tableRow struct {
	Name    string
	Figures []figure
	// Advised marks the row that the answer names.
	Advised bool
}

type figure struct {
	Text string
	Tone tone
	// Size is the middle of the range, for a bar.
	Size float64
}

// ifMet takes the bar away if the run met no case, since the range then shows only how short the run was.
func (f figure) ifMet(cases int) figure {
	if cases == 0 {
		f.Size = 0
	}
	return f
}

// Bar returns a figure's size as a share of the largest in its column.
func (t table) Bar(row tableRow, column int) float64 {
	return row.Figures[column].Size / largest(t.Rows, func(r tableRow) float64 { return r.Figures[column].Size })
}

var staleColumn, stuckColumn = column{"stale", "reads"}, column{"stuck per", "1,000 writes"}

const rangesNote = "Each range is a 95% confidence interval, since other seeds give other counts; a longer --duration " +
	"narrows it. Stuck means that only a later write or the TTL could end a stale window, and a range from 0 does " +
	"not mean never. A ? means that the run is too short to tell."

const loadNote = rangesNote + " Never comes from the search of every schedule, and not from this run. " +
	"Reloads are the reads that load a key that was cached before. Heals in is for the stale windows that were not stuck."

func loadTable(results []simulator.LoadResult) table {
	t := table{Columns: []column{
		staleColumn, stuckColumn, {"", "reloads"}, {"heals in,", "p50"}, {"heals in,", "p95"}, {"write", "p50"},
	}}
	for _, r := range results {
		t.Rows = append(t.Rows, tableRow{Name: r.Strategy, Figures: []figure{
			span(r.Ranges.StaleShare, percent).ifMet(r.StaleReads), stuckVerdict(r), span(r.Ranges.ReloadShare, percent),
			span(r.Ranges.WindowP50, duration), span(r.Ranges.WindowP95, duration), span(r.Ranges.WriteP50, duration),
		}})
	}
	return t
}

func sweepTable(wait simulator.Wait, points []simulator.SweepPoint) table {
	t := table{Corner: "wait", Columns: []column{{"slower fills,", "by the rule"}, stuckColumn, staleColumn}}
	for _, p := range points {
		t.Rows = append(t.Rows, tableRow{Name: duration(p.DelayMS), Advised: p.DelayMS == wait.DelayMS, Figures: []figure{
			{Text: frequency(p.SlowFillsPerDay)},
			span(p.Ranges.StuckPerWrite, perThousand).ifMet(p.Stuck), span(p.Ranges.StaleShare, percent).ifMet(p.StaleReads),
		}})
	}
	return t
}

// stuckVerdict is green only by the search: a run that met no stuck value does not show that there is none.
func stuckVerdict(r simulator.LoadResult) figure {
	if r.NeverStuck {
		return figure{Text: "never", Tone: good}
	}
	return figure{Text: span(r.Ranges.StuckPerWrite, perThousand).Text, Tone: bad}
}

func perThousand(part float64) string { return twoDigits(1000 * part) }

// span writes a range, with its unit once.
func span(r *simulator.Range, format func(float64) string) figure {
	if r == nil {
		return figure{Text: "?"}
	}
	low, high := format(r.Low), format(r.High)
	f := figure{Text: low, Size: (r.Low + r.High) / 2}
	if low == high {
		return f
	}
	unit := high[strings.LastIndexFunc(high, unicode.IsDigit)+1:]
	if !strings.HasSuffix(low, "m"+unit) {
		low = strings.TrimSuffix(low, unit)
	}
	f.Text = low + "–" + high
	return f
}

func frequency(perDay float64) string {
	for _, period := range []struct {
		name string
		days float64
	}{{"a second", 1.0 / 86400}, {"a minute", 1.0 / 1440}, {"an hour", 1.0 / 24}, {"a day", 1}, {"a year", 365}} {
		if count := perDay * period.days; count >= 1 || period.days >= 1 && count >= 0.5 {
			return twoDigits(math.Round(count)) + " " + period.name
		}
	}
	return "under 1 a year"
}

// advice answers the sweep's question.
type advice struct {
	Answer string
	// Rule is the reasoning, a step each.
	Rule []string
	Risk string
}

const commandLead = "The defaults are a service on a bad day. For your own, put in its traffic and its latencies as " +
	"p50:p99. A stall is a client's pause, as for garbage collection."

func sweepLead(c simulator.LoadConfig) string {
	return fmt.Sprintf("What shorter waits risk, by the rule and in one run of %s for each, with stalls and no other faults. "+
		"Nothing is drawn where a run met no case. A run is far too short to meet the slowest fills, so it cannot show "+
		"that a wait is safe.", c.Duration)
}

func adviceOf(w simulator.Wait) advice {
	if w.DelayMS == 0 {
		return advice{Answer: "No wait is needed: this traffic does not mix reads and writes."}
	}
	a := advice{
		Answer: fmt.Sprintf("Wait %s: longer than the slowest cache fill to expect in a day.", duration(w.DelayMS)),
		Rule: []string{
			"A value gets stuck when a reader loads the old row before the commit, and caches it after the second " +
				"delete. So the wait must outlast a fill: the reader's query, any stall, and its SET.",
			fmt.Sprintf("Each write makes readers fill the key again. With expiries, %s writes a day come to at most %s fills.",
				twoDigits(w.WritesPerDay), twoDigits(w.FillsPerDay)),
			fmt.Sprintf("Among that many, the latencies' tails reach %s for a query, %s for a stall and %s for a SET. "+
				"The wait is their sum, rounded up. Ten times the traffic needs %s.",
				duration(w.Slowest.QueryMS), duration(w.Slowest.StallMS), duration(w.Slowest.SetMS), duration(w.TenfoldDelayMS)),
		},
		Risk: "No wait is safe where latencies have no upper bound. Up to about one fill a day is slower still, or more " +
			"if your tails are heavier than these log-normal ones. It sticks if its row is written meanwhile, which is " +
			"rare, so the rule errs on the long side. And a writer that dies while it waits never deletes. Keep a TTL, " +
			"and set Background so that Write does not block. Better, choose lease, which needs no wait.",
	}
	if w.TooLong {
		a.Answer = fmt.Sprintf("Use leases: the wait would be %s, and second_delete allows at most %g minutes.",
			duration(w.DelayMS), simulator.LongestWait.Minutes())
		a.Risk = "A wait that long holds every pending delete in memory, and a writer that dies meanwhile never deletes. " +
			"The lease strategy needs no wait: it refuses an old fill, however slow."
	}
	return a
}

// commandLines breaks a command before a flag, as a shell takes it.
func commandLines(command string, columns int) []string {
	var lines []string
	for i, part := range strings.Split(command, " --") {
		switch last := len(lines) - 1; {
		case i == 0:
			lines = []string{part}
		case width(lines[last]+" --"+part+` \`) > columns:
			lines[last] += ` \`
			lines = append(lines, "  --"+part)
		default:
			lines[last] += " --" + part
		}
	}
	return lines
}

func guardNote(seed uint64) string {
	return fmt.Sprintf("One run, with seed %d. Over 30 seeds, counts differed by up to a fifth, and peaks up to twofold.", seed)
}

func describeSeries(s simulator.Series) string {
	about := func(count int, noun string) string {
		if count < 10 {
			return plural(count, noun)
		}
		return "about " + twoDigits(float64(count)) + " " + noun + "s"
	}
	return fmt.Sprintf("%s, peak near %s a second, %s over %s",
		about(s.Loads, "load"), twoDigits(s.Peak), about(s.SlowReads, "read"), simulator.SlowRead)
}

// twoDigits rounds to two significant digits, and to at most three decimals.
func twoDigits(value float64) string {
	switch {
	case value >= 999.5e6:
		return twoDigits(value/1e9) + " billion"
	case value >= 999.5e3:
		return twoDigits(value/1e6) + " million"
	case value >= 10:
		unit := math.Pow10(int(math.Log10(value)) - 1)
		return number(int(math.Round(value/unit) * unit))
	}
	return fmt.Sprintf("%.2g", math.Round(value*1000)/1000)
}

func percent(part float64) string { return twoDigits(math.Round(part*10_000)/100) + "%" }
