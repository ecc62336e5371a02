package report

import (
	_ "embed"
	"html/template"
	"io"

	"github.com/cachecanal/cachecanal/internal/theme"
)

//go:embed page.html
var pageText string

var page = template.Must(template.New("page").Funcs(theme.Functions).Parse(pageText))

// WriteHTML writes one page that needs no script and no other file.
func (r *Result) WriteHTML(out io.Writer) error {
	tone := "good"
	if r.Stuck > 0 {
		tone = "bad"
	} else if r.Checked == 0 || !r.Complete || len(r.Problems) > 0 || r.Unverifiable > r.Checked {
		tone = "unsure"
	}
	return page.Execute(out, struct {
		*Result
		Tone       string
		ShowValues bool
	}{r, tone, r.showValues})
}
