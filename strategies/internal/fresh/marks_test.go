package fresh

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/cachecanal/cachecanal/internal/mark"
)

func TestLag(t *testing.T) {
	const now = 100_000
	markOf := func(lag int64, edit func(*mark.Mark)) string {
		m := mark.Mark{
			Version: mark.Version, Master: "run/repl", WrittenAt: now - lag, FreshAsOf: now - lag, Covers: []string{"order:", "user:"},
		}
		if edit != nil {
			edit(&m)
		}
		text, _ := json.Marshal(m)
		return string(text)
	}
	behind := func(prefix string, asOf int64) func(*mark.Mark) {
		return func(m *mark.Mark) { m.Behind = map[string]int64{prefix: asOf} }
	}
	covers := func(prefixes ...string) func(*mark.Mark) { return func(m *mark.Mark) { m.Covers = prefixes } }
	forms := func(forms ...mark.Form) func(*mark.Mark) { return func(m *mark.Mark) { m.Forms = mark.Pack(forms) } }
	ids, emails := mark.Form{Prefix: "user:", Rest: `\d+`}, mark.Form{Prefix: "user:", Rest: `\w+:a`, Clue: ":a"}
	third := []string{markOf(300, func(m *mark.Mark) { m.Serial = 3 })}
	stamps := func(serials ...int64) (texts []string) {
		for _, serial := range serials {
			text, _ := json.Marshal(mark.Stamp{Serial: serial, Follows: serial - 1})
			texts = append(texts, string(text))
		}
		return texts
	}
	for name, c := range map[string]struct {
		marks   []string
		stamps  []string
		lag     time.Duration
		unknown string
	}{
		"one daemon":                  {marks: []string{markOf(300, nil)}, lag: 300},
		"the fresher of two":          {marks: []string{markOf(9000, nil), markOf(300, nil), markOf(700, nil)}, lag: 300},
		"its own sweep":               {marks: []string{markOf(300, behind("user:", now-5000))}, lag: 5000},
		"another template's sweep":    {marks: []string{markOf(300, behind("order:", 0))}, lag: 300},
		"a sweep that one has done":   {marks: []string{markOf(300, behind("user:", 0)), markOf(700, nil)}, lag: 700},
		"a rule that only one has":    {marks: []string{markOf(300, nil), markOf(9000, covers("user:email:"))}, lag: 9000},
		"a dead daemon's wider rule":  {marks: []string{markOf(300, nil), markOf(9000, covers("u"))}, lag: 300},
		"a first sweep":               {marks: []string{markOf(300, behind("user:", 0))}, unknown: "sweeping"},
		"a daemon not yet caught up":  {marks: []string{markOf(300, func(m *mark.Mark) { m.FreshAsOf = 0 })}, unknown: "catching up"},
		"another server's clock":      {marks: []string{markOf(300, func(m *mark.Mark) { m.Master = "run2/repl" })}, unknown: "down"},
		"a clock that was set back":   {marks: []string{markOf(-1, nil)}, unknown: "down"},
		"a form with its prefix":      {marks: []string{markOf(300, forms(ids))}, unknown: "no rule"},
		"a form that only one has":    {marks: []string{markOf(300, forms(ids)), markOf(9000, forms(ids, emails))}, lag: 9000},
		"a form that excludes it":     {marks: []string{markOf(300, forms(mark.Form{Prefix: "u", Rest: ".*", Exclude: []string{"user:*:?"}}))}, unknown: "no rule"},
		"a form that excepts it":      {marks: []string{markOf(300, forms(mark.Form{Prefix: "u", Rest: ".*", Except: []string{"ser.*"}}))}, unknown: "no rule"},
		"a form of tags":              {marks: []string{markOf(300, forms(mark.Form{Prefix: "user:", Rest: ".*", Tag: true}))}, unknown: "no rule"},
		"a form that cannot be read":  {marks: []string{markOf(300, forms(mark.Form{Prefix: "user:", Rest: "("}))}, unknown: "no rule"},
		"beside its stamp":            {marks: third, stamps: stamps(2, 3), lag: 300},
		"beside the next stamp":       {marks: third, stamps: stamps(4, 3), lag: 300},
		"a rollback before its stamp": {marks: third, stamps: stamps(3, 1), unknown: "catching up"},
		"a rollback after its stamp":  {marks: third, stamps: stamps(1, 2), unknown: "catching up"},
		"no rule":                     {marks: []string{markOf(300, covers("order:"))}, unknown: `no rule for "user:email:a"`},
		"no mark":                     {unknown: `no daemon named "shop"`},
		"marks that cannot be read":   {marks: []string{"{", markOf(300, func(m *mark.Mark) { m.Version++ })}, unknown: "no daemon"},
	} {
		lag, err := (&parser{pipeline: "shop"}).parse("run", now, c.marks, c.stamps).lag("user:email:a", false)
		if c.unknown != "" {
			assert.ErrorContains(t, err, c.unknown, name)
		} else if assert.NoError(t, err, name) {
			assert.Equal(t, c.lag*time.Millisecond, lag, name)
		}
	}
}

// BenchmarkLag has 5,000 templates, with a prefix each or with one between them.
func BenchmarkLag(b *testing.B) {
	const integer = `(?:0|-?[1-9]\d{0,19})`
	for name, c := range map[string]struct {
		form func(kind string) mark.Form
		key  string
	}{
		"prefixes": {func(kind string) mark.Form { return mark.Form{Prefix: kind + ":", Rest: integer} }, "kind4321:1234567"},
		"suffixes": {func(kind string) mark.Form {
			return mark.Form{Prefix: "u:", Rest: integer + ":" + kind, Clue: ":" + kind}
		}, "u:1234567:kind4321"},
	} {
		m := mark.Mark{Version: mark.Version, Master: "run/", FreshAsOf: 1}
		var forms []mark.Form
		for i := range 5000 {
			forms = append(forms, c.form(fmt.Sprint("kind", i)))
			m.Covers = append(m.Covers, forms[i].Prefix)
		}
		m.Covers, m.Forms = slices.Compact(m.Covers), mark.Pack(forms)
		text, _ := json.Marshal(m)
		var p parser
		parse := func() marks { return p.parse("run", 1, []string{string(text)}, nil) }
		parsed := parse()
		b.Run(name+"/each read", func(b *testing.B) {
			for b.Loop() {
				if _, err := parsed.lag(c.key, false); err != nil {
					b.Fatal(err)
				}
			}
		})
		b.Run(name+"/each probe", func(b *testing.B) {
			for b.Loop() {
				parse()
			}
			b.ReportMetric(float64(len(text)), "mark-bytes")
		})
	}
}
