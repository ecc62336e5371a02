package discover

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/config"
	"github.com/cachecanal/cachecanal/internal/text"
)

// propose puts a fit into words. rival, if there is one, fits just as well.
func propose(f, rival *fit) *Proposal {
	p := &Proposal{Tables: f.family.patterns, Template: f.template(), Keys: len(f.group), Doubt: f.doubt(rival), Verify: f.verify(), fit: f}
	rows, holds := "their row", "the row's "+listOf(f.columns)
	if !f.family.Identifies(f.keyColumns()) {
		rows, holds = "their rows", "the rows' "+listOf(f.columns)
	}
	if len(f.columns) == 0 {
		holds = "the number of rows"
	}
	verb := "hold"
	if len(f.copies) == 1 {
		verb = "holds"
	}
	p.Evidence = []string{fmt.Sprintf("Of %d compared with %s by %s, %d %s %s.",
		f.probed, rows, listOf(f.keyColumns()), len(f.copies), verb, holds)}
	if len(f.family.shards) > 1 {
		p.Evidence = append(p.Evidence, fmt.Sprintf("The table has %d shards.", len(f.family.shards)))
	}
	if len(f.extras) > 0 && p.Doubt == "" {
		p.Evidence = append(p.Evidence, fmt.Sprintf("No column accounts for %s: if that comes from another table, "+
			"give that table a rule for these keys too.", listOf(f.extras)))
	}
	for _, position := range f.group.slots() {
		if !slices.ContainsFunc(f.bound, func(b binding) bool { return b.position == position }) {
			p.Evidence = append(p.Evidence, fmt.Sprintf("The %s is in every key; if it can change, so must the rule.", f.group[0].parts[position].text))
		}
	}
	return p
}

func (f *fit) verify() config.Verify {
	if slices.ContainsFunc(f.bound, binding.hashed) {
		return config.Verify{} // The report cannot find such a key's row.
	}
	if f.family.Identifies(f.keyColumns()) {
		return config.Verify{Column: f.layout.column, Path: f.layout.path}
	}
	if f.layout.selects == "" || len(f.family.shards) > 1 {
		return config.Verify{}
	}
	var terms []string
	for _, column := range f.keyColumns() {
		terms = append(terms, canal.QuoteName(column)+" = {"+column+"}")
	}
	return config.Verify{Query: fmt.Sprintf("SELECT %s FROM %s WHERE %s", f.layout.selects, canal.QuoteName(f.family.Name.Table), strings.Join(terms, " AND "))}
}

// doubt says why keys that hold a row may still be the only copy of something.
func (f *fit) doubt(rival *fit) string {
	// The auth of auth_user says nothing of the keys. The session of user_sessions does.
	tableWords := wordsOf(f.family.Name.Table)
	qualifiers := tableWords[:max(len(tableWords)-1, 0)]
	keyWord := ownerWord(slices.DeleteFunc(f.group.words(), func(word string) bool { return hasWord(qualifiers, word) }))
	fieldWord := ownerWord(wordsOf(strings.Join(f.extras, " ")))
	switch {
	case keyWord != "":
		return fmt.Sprintf("Keys with %q in their name are often kept nowhere else.", keyWord)
	case fieldWord != "":
		return fmt.Sprintf("The values hold a %q that is not in the row, as sessions do.", fieldWord)
	case f.counts:
		return "These may be counters that Redis keeps ahead of the database."
	case len(f.extras) > 0 && f.copies[0].redisType == "hash":
		return fmt.Sprintf("The hashes also hold %s, which may be kept nowhere else.", listOf(f.extras))
	case !f.strong():
		return f.weakness()
	case rival != nil && rival.family != f.family:
		return fmt.Sprintf("%s fits just as well: make sure of the table.", rival.family)
	case rival != nil:
		return fmt.Sprintf("%s fits just as well: make sure of the column.", rival.template())
	}
	return ""
}

func listOf(names []string) string {
	const most = 6
	shown := make([]string, min(len(names), most))
	for i := range shown {
		shown[i] = text.Key(names[i])
	}
	if len(names) > most {
		shown = append(shown, fmt.Sprint(len(names)-most, " more"))
	}
	if last := len(shown) - 1; last > 0 {
		return strings.Join(shown[:last], ", ") + " and " + shown[last]
	}
	return strings.Join(shown, "")
}
