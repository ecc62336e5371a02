// Package theme has what the pages share: their colours and, for the report and the dashboard, their style and their
// way of writing figures.
package theme

import (
	_ "embed"
	"fmt"
	"html/template"
	"strings"
	"time"

	"github.com/cachecanal/cachecanal/internal/text"
)

//go:embed palette.css
var palette string

//go:embed theme.css
var style string

// Palette returns the colours and the font that a page's own style starts from.
func Palette() template.CSS { return template.CSS(palette) }

// Functions are for page templates.
var Functions = template.FuncMap{
	"style": func() template.CSS { return Palette() + template.CSS(style) }, "number": text.Number[int64], "count": text.Count[int64],
	"key": text.Key, "duration": Duration, "join": strings.Join, "ttl": TTL, "moment": Moment,
	"cause": func(message string) string { cause, _, _ := strings.Cut(message, "; fix: "); return cause },
	"fix":   func(message string) string { _, fix, _ := strings.Cut(message, "; fix: "); return fix },
}

// Duration writes a duration with two or three digits.
func Duration(d time.Duration) string {
	for _, unit := range []struct {
		size, from time.Duration
		name       string
	}{
		{24 * time.Hour, 48 * time.Hour, "d"}, {time.Hour, 2 * time.Hour, "h"}, {time.Minute, 2 * time.Minute, "min"},
		{time.Second, time.Second, "s"}, {time.Millisecond, 1, "ms"},
	} {
		if n := float64(d) / float64(unit.size); d >= unit.from && n >= 10 {
			return fmt.Sprintf("%.0f %s", n, unit.name)
		} else if d >= unit.from {
			return strings.TrimSuffix(fmt.Sprintf("%.1f", n), ".0") + " " + unit.name
		}
	}
	return "0 s"
}

// Moment writes a time to the second, in UTC.
func Moment(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") }

// TTL writes the time that a key has left, which is negative if it never expires.
func TTL(d time.Duration) string {
	if d < 0 {
		return "no TTL"
	}
	return "expires in " + Duration(d)
}
