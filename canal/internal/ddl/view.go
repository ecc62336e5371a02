package ddl

import (
	"regexp"

	"github.com/cachecanal/cachecanal/canal/internal/schema"
)

// classifyCode reads DDL on stored code from the word that starts its options, or says what it is. Only a view's has Tables.
func classifyCode(verb, word token, p *parser, database string) Statement {
	for !p.done() && !word.is("VIEW", "TRIGGER", "FUNCTION", "PROCEDURE", "PACKAGE", "EVENT") {
		word = p.next()
	}
	if !word.is("VIEW") {
		return Statement{Effect: ChangesCode}
	}
	if verb.is("DROP") {
		return Statement{Effect: ChangesCode, Tables: tableList(p, database).Tables}
	}
	p.accept("IF", "NOT", "EXISTS")
	return naming(ChangesCode, p, database)
}

const quotedName = "(?:`[^`]*`)+"

var shownView = regexp.MustCompile("(?s)^(?:" + quotedName + "|[^`])*? VIEW (?:" + quotedName + `\.)?` + quotedName +
	`(?: (\((?:` + quotedName + `|[, ])+\)))? AS (.*?)(?: WITH (?:CASCADED|LOCAL) CHECK OPTION)?$`)

// ViewSelect returns the SELECT in the result of SHOW CREATE VIEW, or nothing if it has another form.
func ViewSelect(shown string) string {
	parts := shownView.FindStringSubmatch(shown)
	if parts == nil {
		return ""
	}
	columns, query := parts[1], parts[2]
	if columns == "" {
		return query
	}
	// MySQL keeps the names that a view gives its columns apart from the SELECT.
	name := schema.QuoteName("view")
	return "with " + name + " " + columns + " as (" + query + ") select * from " + name
}
