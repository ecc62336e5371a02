package report

import (
	_ "embed"
	"html/template"
	"io"
	"strings"

	"github.com/cachecanal/cachecanal/internal/theme"
)

//go:embed page.html
var pageText string

var page = template.Must(template.New("page").Funcs(theme.Functions).Funcs(template.FuncMap{
	"lines": func(s string) []string { return strings.Split(s, "\n") },
}).Parse(pageText))

var tones = map[Outcome]string{Consistent: "good", Repaired: "good", Inconclusive: "unsure", Running: "unsure", Stuck: "bad", Failed: "bad"}

// WriteHTML writes one page that needs no script and no other file.
func (r *Result) WriteHTML(out io.Writer) error {
	return page.Execute(out, struct {
		*Result
		Tone       string
		ShowValues bool
	}{r, tones[r.Outcome], r.options.ShowValues})
}
