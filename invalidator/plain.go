package invalidator

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/cachecanal/cachecanal/canal"
)

// Pattern returns a regular expression for keys that are plainly the template's. It leaves out any that might be
// someone else's.
func (t *Template) Pattern(catalog *canal.Catalog) string {
	pattern := `(?s)^` + regexp.QuoteMeta(t.Prefix)
	for _, p := range t.Placeholders {
		isInteger := !slices.ContainsFunc(catalog.Matching(t.Rule.Tables), func(table *canal.Table) bool {
			return table.Column(p.Column) == nil || table.Column(p.Column).Kind() != canal.KindInteger
		})
		switch {
		case isInteger && p.filters == nil:
			pattern += `(?:0|-?[1-9][0-9]*)`
		case p.anything:
			pattern += `.*`
		default:
			pattern += fmt.Sprintf(`[^\x%02x]*`, t.separator)
		}
		pattern += regexp.QuoteMeta(p.suffix)
	}
	return pattern + `$`
}
